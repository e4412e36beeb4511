"""Work on a library's own threads is charged to the line that called it."""

import importlib.util
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from feedrate.agent.profiler.kernel import kernel
from feedrate.agent.profiler.profile_builder import to_profile
from feedrate.agent.profiler.profiler import Profiler
from feedrate.agent.profiler.stage import Stage
from feedrate.agent.profiler.state import OFF, TIMING
from feedrate.agent.profiler.tally import Tally

on_linux = pytest.mark.skipif(kernel() is None, reason="only Linux shows what a thread waits for")
READ = Stage("read", "read", 10)


def costliest(profile):
    return max(profile.stages, key=lambda stage: stage.seconds)


def opaque_cpu_share(profile):
    opaque = [each for each in profile.stages if each.opaque and each.runs_in != "consumer"]
    return sum(e.cpu_seconds for e in opaque) / sum(e.cpu_seconds for e in profile.stages)


@on_linux
@pytest.mark.parametrize(
    ("library", "source", "comment"),
    [("tokenizers", "tokenized", "encode"), ("zarr", "cropped", "crop")],
)
def test_cpu_on_a_librarys_threads_is_the_calling_lines(profile_of, line, library, source, comment):
    pytest.importorskip(library)
    profile = profile_of(f"libraries.py:{source}")
    stage = costliest(profile)
    assert stage.where == line("libraries.py", comment)
    assert (stage.runs_in, stage.parallelism) == ("consumer", 1)
    assert stage.blocked_seconds < 0.3 * stage.seconds
    assert stage.cpu_seconds > 0.6 * sum(each.cpu_seconds for each in profile.stages)
    assert opaque_cpu_share(profile) < 0.25


@on_linux
@pytest.mark.parametrize(
    ("library", "source", "comment"),
    [("fsspec", "requested", "request"), ("tqdm", "pool_of_requests", "requests")],
)
def test_a_wait_on_a_librarys_threads_is_the_calling_lines(
    profile_of, line, library, source, comment
):
    pytest.importorskip(library)
    profile = profile_of(f"libraries.py:{source}")
    stage = costliest(profile)
    assert stage.where == line("libraries.py", comment)
    assert stage.blocked_seconds > 2 * stage.cpu_seconds
    assert stage.blocked_seconds > 0.7 * sum(each.blocked_seconds for each in profile.stages)


def test_the_users_function_in_a_librarys_pool_stays_a_stage(profile_of, line):
    pytest.importorskip("tqdm")
    stages = profile_of("libraries.py:own_function_in_a_librarys_pool").stages
    stage = max(stages, key=lambda each: each.cpu_seconds)
    assert (stage.where, stage.runs_in) == (line("libraries.py", "squeeze"), "threads")


def test_the_users_pool_of_a_librarys_function_stays_a_stage(profile_of):
    stage = max(profile_of("libraries.py:own_pool").stages, key=lambda each: each.cpu_seconds)
    assert (stage.name, stage.runs_in) == ("compress", "threads")


def watched(fetch, step, items):
    """As under `watch`, where the process also runs the step."""
    profiler = Profiler()
    try:
        profiler.switch(TIMING)
        for _ in range(items):
            profiler.enter("train")
            fetch()
            profiler.leave(items=1, records=1)
            step()
        profiler.switch(OFF)
        return to_profile(profiler.collect("train"), "iterable")
    finally:
        profiler.close()


@on_linux
def test_in_a_job_a_tokenizers_threads_are_cpu_and_no_wait(monkeypatch):
    pytest.importorskip("tokenizers")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "true")
    spec = importlib.util.spec_from_file_location("texts", Path(__file__).with_name("libraries.py"))
    spec.loader.exec_module(libraries := importlib.util.module_from_spec(spec))
    words = libraries.tokenizer()
    words.encode_batch(libraries.TEXTS)
    profile = watched(lambda: words.encode_batch(libraries.TEXTS), lambda: time.sleep(0.02), 25)
    stage = costliest(profile)
    assert stage.blocked_seconds < 0.5 * stage.cpu_seconds
    assert profile.library_threads is None


@on_linux
def test_in_a_job_the_steps_threads_are_not_billed_to_a_loader_that_waits():
    pa = pytest.importorskip("pyarrow")
    table, lock = pa.table({"x": np.random.default_rng(0).random(400_000)}), threading.Lock()
    is_over = threading.Event()
    lock.acquire()

    def compute():
        """Runs on, as a step does that is dispatched and not awaited."""
        while not is_over.is_set():
            table.group_by("x").aggregate([])

    step = threading.Thread(target=compute)
    step.start()
    try:
        profile = watched(lambda: lock.acquire(timeout=0.02), lambda: time.sleep(0.02), 25)
    finally:
        is_over.set()
        step.join()
    # On a busy machine, much of the wait counts as one for a core and not as blocked.
    stage = costliest(profile)
    assert stage.cpu_seconds < min(0.3 * 0.02, stage.blocked_seconds)


def tally_of(waited, served_run, other_run):
    """A call waits for 10 s or less, while native threads use 16 s of CPU."""
    tally = Tally()
    tally.facts = {"kernel": True, "cpu_clocks": True}
    tally.add(("window",), {"seconds": 10, "items": 10, "records": 100})
    tally.add(("group", "consumer"), {"seconds": waited, "served": waited})
    tally.add(("site", "consumer", READ, "a.py:1", "f"), {"served": waited})
    tally.add(("libraries", ""), {"cpu": 16, "core": 4})
    tally.add(("pool", "native threads"), {"cpu": 16, "run": served_run + other_run})
    tally.add(("served", "native threads", READ, "a.py:1", "f"), {"run": served_run})
    return to_profile(tally.export(), "iterable")


def test_threads_that_work_side_by_side_add_cpu_and_no_time():
    profile = tally_of(waited=10, served_run=9, other_run=1)
    (stage,) = profile.stages
    assert (stage.cpu_seconds, stage.seconds) == pytest.approx((0.16, 0.1))
    assert (stage.blocked_seconds, stage.gil_share, stage.lines[0].share) == (0, 0, 1)
    assert profile.runnable_threads == 2


def test_what_they_do_for_no_call_is_listed_once_by_itself():
    stages = tally_of(waited=5, served_run=1, other_run=3).stages
    assert {each.name: each.cpu_seconds for each in stages} == pytest.approx(
        {"read": 0.04, "library threads": 0.12}
    )
    assert next(each for each in stages if each.name == "read").seconds == pytest.approx(0.05)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="instructions have no positions")
@pytest.mark.parametrize(
    ("library", "source", "call"),
    [("tokenizers", "vocabulary", "words.get_vocab()"), ("zarr", "cropped", "array[...]")],
    ids=["keeps the GIL", "indexing"],
)
def test_the_costly_call_among_several_on_a_line_is_named(profile_of, library, source, call):
    pytest.importorskip(library)
    assert costliest(profile_of(f"libraries.py:{source}")).lines[0].call == call
