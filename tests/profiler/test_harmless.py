import gc
import json
import multiprocessing.process
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import feedrate.agent
from feedrate.agent.case import Case
from feedrate.agent.errors import DataError
from feedrate.agent.import_hooks import when_imported
from feedrate.agent.loaders.pipeline import build
from feedrate.agent.profiler.profile_builder import to_profile
from feedrate.agent.profiler.profile_task import ProfileTask, profile
from feedrate.agent.profiler.tally import Tally
from feedrate.agent.trial.sources import LiveSource

SCRIPTS = Path(__file__).with_name("scripts")


def inline(source):
    case = Case("live", LiveSource(None))
    return profile(case, ProfileTask(0.2), lambda case: build(source, {}, case))


def interpreter_state():
    starts = threading.Thread.start, multiprocessing.process.BaseProcess.start
    return starts, list(sys.meta_path), sys.gettrace(), sys.getswitchinterval(), gc.isenabled()


def failing():
    for _ in range(20):
        time.sleep(0.005)
        yield 1
    raise KeyError("mine")


def test_a_profile_leaves_the_interpreter_as_it_was_however_it_ends():
    before = interpreter_state()
    assert inline(range(100)).records > 0
    assert interpreter_state() == before
    with pytest.raises(KeyError, match="mine"):
        inline(lambda: failing())
    assert interpreter_state() == before
    with pytest.raises(DataError, match="empty"):
        inline([])


def test_a_stream_that_ends_with_its_first_item_has_no_costs_and_says_why():
    found = inline(iter([1]))
    assert found.stages == []
    assert found.blind_spots == ["No item arrived while the stages were timed."]


def test_an_action_runs_once_its_module_has_and_cannot_fail_the_import(tmp_path, monkeypatch):
    (tmp_path / "late_module.py").write_text("VALUE = 3")
    monkeypatch.syspath_prepend(tmp_path)
    seen = []
    when_imported("late_module", lambda module: seen.append(module.VALUE))
    when_imported("late_module", lambda module: 1 / 0)
    when_imported("late_module", seen.append)()
    import late_module

    del sys.modules["late_module"]
    assert seen == [3]
    assert type(late_module.__loader__).__name__ == "SourceFileLoader"


def test_an_action_that_is_asked_for_during_an_import_waits_for_its_end(tmp_path, monkeypatch):
    (tmp_path / "outer_module.py").write_text("import inner_module\nVALUE = 3")
    (tmp_path / "inner_module.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    seen = []

    def note(module):
        seen.append(module.VALUE)

    when_imported("outer_module", note)
    when_imported("inner_module", lambda _: when_imported("outer_module", note))
    import outer_module  # noqa: F401

    del sys.modules["outer_module"], sys.modules["inner_module"]
    assert seen == [3, 3]


def run(script, *arguments):
    """Without site-packages, so that the profiler has only the standard library."""
    command = [sys.executable, "-S", SCRIPTS / script, feedrate.agent.__file__, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_loaded_by_path_it_opens_a_window_in_workers_that_are_already_running(method):
    found = to_profile(json.loads(run("by_path.py", method)), "iterable")
    costliest = max(found.stages, key=lambda stage: stage.cpu_seconds)
    assert (costliest.name, costliest.runs_in) == ("work", "processes")
    assert found.items == 30


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_between_windows_the_profiler_sleeps_in_a_worker_and_wakes_for_the_next(method):
    woke, raw = json.loads(run("sleeping.py", method))
    assert woke < 20  # looking every 20 ms would make it 50
    tally = Tally()
    tally.merge(raw)
    assert tally.sums["workers",]["watched"] > 0
    assert "fault" not in tally.facts


def test_without_a_clock_for_each_thread_waiting_is_still_told_from_work():
    found = to_profile(json.loads(run("clockless.py")), "iterable")
    stages = {stage.name: stage for stage in found.stages}
    assert stages["nap"].blocked_seconds > 3 * stages["nap"].cpu_seconds
    assert max(found.stages, key=lambda stage: stage.cpu_seconds).name == "work"
    assert stages["work"].core_wait_seconds is stages["work"].gil_share is None
    assert any("no CPU clock" in spot for spot in found.blind_spots)


def test_a_stack_that_cannot_be_read_is_an_opaque_stage(monkeypatch):
    monkeypatch.setattr("feedrate.agent.profiler.sampler.locate", lambda *_: None.moved)
    stages = inline(lambda: (time.sleep(0.005) or 1 for _ in range(1000))).stages
    stage = max(stages, key=lambda each: each.seconds)
    assert stage.opaque
    assert stage.seconds > 0.002


def test_a_collection_during_a_sample_does_not_crash_the_pipeline():
    assert run("collecting.py") == "survived\n"
