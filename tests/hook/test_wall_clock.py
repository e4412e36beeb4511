"""The account of a whole job, on times that are made up."""

import contextlib
import sys
from collections import Counter
from dataclasses import replace
from types import ModuleType, SimpleNamespace

import pytest

import feedrate
from feedrate.agent.hook import watched_loader
from feedrate.api import watch_loop
from feedrate.api.report import render
from feedrate.jobs.job_time import account
from tests.hook.test_timing import Script
from tests.timing.fakes import FakeTime


@pytest.fixture
def script():
    return Script()


def job_of(script, began=None):
    script.run()
    return account(script.tracks, began)


def seconds_of(job):
    found = Counter()
    for part in job.parts:
        found[part.kind, part.loader and part.loader.split()[1]] += part.seconds
    return {key: seconds for key, seconds in found.items() if seconds > 1e-9}


def screen(script):
    return render(script.run(), "text").decode()


def test_the_parts_add_up_to_the_wall_clock_and_a_slow_validation_is_the_main_loader(script):
    script.spend(7)
    train, validation = script.loader("train"), script.loader("val", evaluating=True)
    script.epoch(validation, [0.03] * 5, 0.005)  # a sanity check
    for _ in range(3):
        script.epoch(train, [0.001] * 30, 0.02, opening=0.5)
        script.epoch(validation, [0.03] * 30, 0.005)
        script.spend(1)
    script.change("val", ended_at=script.now)
    job = job_of(script, began=100)
    assert seconds_of(job) == pytest.approx(
        {
            ("start-up", None): 7 + 5 * 0.035 + 0.501 + 0.021,
            ("steps", "train"): 89 * 0.02,
            ("waits", "train"): 86 * 0.001,
            ("restarts", "train"): 2 * 0.501,
            ("evaluation", "val"): 90 * 0.005,
            ("waits", "val"): 87 * 0.03,
            ("restarts", "val"): 3 * 0.03,
            ("other", None): 3,
        }
    )
    assert sum(seconds_of(job).values()) == pytest.approx(script.now - 100)
    assert job.stall_share == pytest.approx(3.788 / 9.018)
    assert [each.name for each in (job.main, *job.together)] == ["val", "val"]
    assert (job.startup, job.ranks, job.upper_bound) == ([], None, None)
    assert screen(script).startswith("Input-bound: training loses 42% of its time to data.")
    assert script.run().results[0].loop.evaluating


def test_two_epochs_have_one_restart(script):
    train = script.loader("train")
    for _ in range(2):
        script.epoch(train, [0.0] * 51, 0.01, opening=1.0)
    assert job_of(script).stall_share == pytest.approx(1 / 2.01)


def test_zipped_loaders_add_their_waits_and_share_a_step_that_compiles_once(script):
    loops = [script.loader(name) for name in "abcd"]
    waits = [[0.002] * 100, [0.002] * 100, [0.0021] * 100, [0.002] * 100]
    for step, *_ in zip(*map(script.over, loops, waits), strict=True):
        script.spend(0.045 if step else 20)
    job = job_of(script)
    assert job.stall_share == pytest.approx(8.1 / 53.1, abs=0.002)
    assert (job.main.name, [each.name for each in job.together]) == ("c", list("abcd"))
    assert sum(part.seconds for part in job.parts) == pytest.approx(script.now - 100, abs=0.06)


def test_loaders_that_take_turns_each_have_their_own_steps(script):
    passes = [script.over(script.loader(name), [0.01] * 200) for name in "abc"]
    for _ in range(200):
        for each in passes:
            next(each)
            script.spend(0.01)
    job = job_of(script)
    assert job.stall_share == pytest.approx(0.5, abs=0.005)
    assert [each.name for each in job.together] == list("abc")


def test_a_validation_within_the_epoch_is_not_read_together_with_training(script):
    train, validation = script.loader("train"), script.loader("val")
    for step in script.over(train, [0.02] * 200):
        script.spend(0.02)
        if step % 20 == 10:
            script.epoch(validation, [0.01] * 5, 0.03)
    job = job_of(script)
    assert job.stall_share == pytest.approx(4.5 / 10, abs=0.005)
    assert [each.name for each in job.together] == ["train"]


def test_a_new_iterator_for_each_step_still_has_a_verdict(script):
    train = script.loader("train")
    for _ in range(100):
        script.epoch(train, [0.01], 0.02, ends=False)
    assert script.run().diagnosis.stall_share == pytest.approx(1 / 3)


@pytest.mark.parametrize("own_loader", [True, False])
@pytest.mark.parametrize(("step", "has_sign"), [(0.0, False), (0.01, False), (0.2, True)])
def test_a_pass_for_statistics_is_start_up(script, own_loader, step, has_sign):
    first = script.loader("statistics" if own_loader else "train")
    script.epoch(first, [0.016] * 200, step)
    script.spend(5)
    began = script.now
    script.epoch(script.loader("train") if own_loader else first, [0.002] * 200, 0.05)
    script.change("train", trained_at=began + 0.052 if has_sign else None)
    job = job_of(script)
    assert job.stall_share == pytest.approx(2 / 52, abs=0.001)
    assert [each.name for each in job.startup] == ["statistics"] * own_loader
    assert (job.main.name, job.has_trained) == ("train", has_sign or None)
    assert script.run().results[0].stall_share == pytest.approx(2 / 52, abs=0.001)


@pytest.mark.parametrize(("step", "device"), [(0.03, None), (0.0001, "JAX")])
def test_one_epoch_before_a_long_validation_is_not_start_up(script, step, device):
    script.epoch(script.loader("train", device=device), [0.03] * 20, step)
    script.epoch(script.loader("val", device=device), [0.0] * 400, 0.01)
    assert seconds_of(job_of(script))["waits", "train"] == pytest.approx(18 * 0.03)


def test_a_step_that_compiles_after_several_fetches_is_start_up(script):
    for step in script.over(script.loader("train", trained_at=1.0), [0.01] * 400):
        script.spend(30 if step == 7 else 0.08 * (step % 8 == 7))
    job = job_of(script)
    assert (job.stall_share, job.upper_bound) == (pytest.approx(0.5, abs=0.005), None)


def test_a_loop_that_builds_no_graph_beside_one_that_does_is_evaluation(script):
    train, validation = script.loader("train", trained_at=100.01), script.loader("val")
    for loop in (train, validation, train):
        script.epoch(loop, [0.0] * 20, 0.01)
    assert seconds_of(job_of(script))["evaluation", "val"] == pytest.approx(0.2)


def test_a_job_that_only_evaluates_has_not_trained(script):
    script.epoch(script.loader("val", evaluating=True), [0.01] * 200, 0.01)
    assert job_of(script).has_trained is False
    assert screen(script).startswith("Input-bound: evaluation loses 50%")


def test_a_background_threads_waits_are_not_added_to_those_of_its_wrapper(script):
    outer = script.loader("outer")
    thread = Script()
    thread.epoch(thread.loader("inner", background=True), [0.02] * 200, 0.02)
    script.epoch(outer, [0.01] * 200, 0.01)
    script.tracks += thread.tracks
    job = job_of(script)
    assert job.stall_share == pytest.approx(0.5, abs=0.005)
    assert (job.main.name, job.upper_bound) == ("outer", None)


def test_a_limit_ends_the_account_for_every_loader(script):
    train, validation = script.loader("train"), script.loader("val", evaluating=True)
    script.epoch(train, [0.01] * 50, 0.03)
    script.epoch(validation, [1.0] * 50, 0.01)
    script.run()
    script.tracks[0].cut(40)
    assert job_of(script).stall_share == pytest.approx(0.25)


def test_time_outside_the_loops_does_not_hide_that_they_wait(script):
    train = script.loader("train")
    for _ in range(2):
        script.epoch(train, [0.01] * 100, 0.01)
        script.spend(600)
    assert screen(script).startswith("Not input-bound")
    assert "Inside, they wait 50%." in screen(script)


def test_the_rank_that_holds_the_others_up_is_named_first(script):
    for rank, wait in enumerate([0.01, 0.03, 0.02]):
        process = Script()
        process.epoch(process.loader("train", rank=rank, pid=rank), [wait] * 900, 0.04 - wait)
        script.tracks += process.tracks
    found = script.run().diagnosis
    assert [(each.rank, each.stall_share, each.rate) for each in found.ranks] == [
        pytest.approx((rank, share, 200), rel=0.002) for rank, share in enumerate([0.25, 0.75, 0.5])
    ]
    assert found.stall_share == found.ranks[1].stall_share
    assert screen(script).splitlines()[1].startswith("Rank 1 holds the others up")


@pytest.mark.parametrize("facts", [{"device": "JAX"}, {"background": True}])
@pytest.mark.parametrize(
    ("wait", "verdict", "words"),
    [(0.1, "unknown", "May be input-bound"), (0.001, "not-input-bound", "Not input-bound")],
)
def test_an_upper_bound_can_only_clear_a_job(script, facts, wait, verdict, words):
    script.epoch(script.loader("train", **facts), [wait] * 50, 0.1)
    found = script.run().diagnosis
    assert (found.verdict, bool(found.upper_bound)) == (verdict, True)
    assert screen(script).startswith(f"{words}: training loses at most")


@pytest.mark.parametrize(
    ("usual", "period", "is_bound"), [(0.0001, 10, True), (0.005, 8, False), (0.0, 2, False)]
)
def test_steps_that_return_at_once_may_be_feeding_a_device(script, usual, period, is_bound):
    for step in script.over(script.loader("train"), [0.012] * 200):
        script.spend(0.09 if step % period == period - 1 else usual)
    assert bool(job_of(script).upper_bound) == is_bound


@pytest.mark.parametrize("read_every", [10, 400], ids=["every start is read", "some are lost"])
def test_thousands_of_epochs_are_not_start_up(script, read_every):
    train = script.loader("train", trained_at=100.02)
    for epoch in range(2000):
        script.epoch(train, [0.03 if epoch < 1000 else 0.01] * 4, 0.02)
        if epoch % read_every == 0:
            script.tracks[0].read()
    job = job_of(script)
    assert seconds_of(job)["start-up", None] < 1
    assert job.stall_share == pytest.approx(0.5, abs=0.005)


def test_one_fix_serves_all_the_loaders_that_a_line_has_made(script):
    loops = [script.loader(name, lines=(name[0],)) for name in ("a1", "a2", "b")]
    for _ in zip(*map(script.over, loops, [[0.02] * 99] * 2 + [[0.01] * 99]), strict=True):
        script.spend(0.05)
    assert job_of(script).main_share == pytest.approx(0.4, abs=0.01)


@pytest.mark.parametrize("loader", [["--loader", "t.py:read"], ["--loader=t.py:read"]])
def test_the_next_step_names_the_same_loader(script, loader):
    script.epoch(script.loader("train"), [0.01] * 50, 0.01)
    run = replace(script.run(), command=["feedrate", "watch", "--stop", *loader, "--", "./t.py"])
    assert f"feedrate diagnose {' '.join(loader)} -- ./t.py" in render(run, "text").decode()


@pytest.fixture
def time(monkeypatch):
    found = FakeTime()
    monkeypatch.setattr(watched_loader, "perf_counter", found.now)
    monkeypatch.setattr(watch_loop, "time", SimpleNamespace(perf_counter=found.now))
    return found


class Slow:
    """Each of its 50 items takes 10 ms."""

    def __init__(self, time):
        self.time = time

    def __iter__(self):
        return (self.time.sleep(0.01) for _ in range(50))


def test_the_pauses_between_a_notebooks_cells_are_not_the_jobs_time(time, monkeypatch):
    notebook = ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    monkeypatch.setattr(sys, "ps1", "In : ", raising=False)
    notebook.loader, notebook.time = feedrate.watch(Slow(time), quiet=True), time
    train = "for _ in range(2):\n for _ in loader: time.sleep(0.01)\n time.sleep(1)"
    look = "next(iter(loader))"
    for cell in (look, train, look, train, train):
        exec(cell, vars(notebook))
        time.sleep(600)
    # Of the six checkpoints, those within a cell count.
    assert notebook.loader.run.diagnosis.stall_share == pytest.approx(3 / 9, abs=0.01)


def test_the_wait_for_a_fetch_that_ends_a_pass_with_nothing_is_a_restart(time):
    class Failing(Slow):
        def __iter__(self):
            yield from super().__iter__()
            time.sleep(1)
            raise OSError

    loader = feedrate.watch(Failing(time), quiet=True)
    for _ in range(3):
        with contextlib.suppress(OSError):
            for _ in loader:
                time.sleep(0.01)
    assert loader.run.diagnosis.stall_share == pytest.approx(3.5 / 5, abs=0.01)
