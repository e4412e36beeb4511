"""The hook's accounting and its reduction, on times that are made up."""

import dataclasses
import sys
from itertools import chain, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedrate
from feedrate.agent import surroundings
from feedrate.agent.hook import watched_loader, windows
from feedrate.agent.timeline import ring
from feedrate.agent.timeline.marks import Length
from feedrate.agent.timeline.watched_loop import Lane, Loop
from feedrate.diagnosis.job_diagnosis import run_of
from feedrate.jobs.track import RECENT_ROWS, Facts, Track
from feedrate.runners.resources import Usage
from feedrate.timing.timeline import MOST_MARKS, MOST_WAITS
from tests.timing.fakes import FakeTime, measure


class Script:
    def __init__(self):
        self.now, self.lane, self.tracks, self.loops = 100.0, Lane(), [], {}

    def loader(self, line, **facts):
        memory = ring.Ring.create(None)
        facts = {"kind": "loader", "lines": (line,), "pid": 1, "began_at": self.now} | facts
        self.tracks.append(Track(line, memory, Facts(**facts)))
        self.loops[self.tracks[-1]] = Loop(memory, self.lane)
        return self.loops[self.tracks[-1]]

    def change(self, line, **facts):
        (track,) = [each for each in self.tracks if each.name == line]
        track.facts = dataclasses.replace(track.facts, **facts)

    def spend(self, seconds):
        self.now += seconds
        return self.now - seconds, self.now

    def over(self, loop, waits, opening=0.0, ends=True):
        loop.open(*self.spend(opening))
        for index, wait in enumerate(waits):
            loop.deliver(*self.spend(wait), 8)
            yield index
        if ends:
            loop.end(*self.spend(0))

    def epoch(self, loop, waits, step, **options):
        for _ in self.over(loop, waits, **options):
            self.spend(step)

    def run(self):
        for track in self.tracks:
            track.read()
            track.read_at = self.now
        return run_of(["feedrate", "watch"], "", self.tracks, lambda _: Usage(), [])


@pytest.fixture
def script():
    return Script()


@pytest.mark.parametrize("length", [Length(epochs=1), Length(items=75), Length(epochs=4)], ids=str)
def test_watch_and_measure_give_the_same_figures(length, monkeypatch):
    time = FakeTime()

    class Loader:
        def __iter__(self):
            time.sleep(0.5)
            for number in range(40):
                time.sleep(0.05 if number % 4 == 0 else 0.01)
                yield np.empty(3 if number == 39 else 8)

    measured = measure(Loader, time, length=length, step_seconds=0.02, most_trials=1)
    loader = feedrate.watch(Loader(), quiet=True)
    for name, module in list(sys.modules.items()):
        if name.startswith("feedrate.agent.hook.") and hasattr(module, "perf_counter"):
            monkeypatch.setattr(module, "perf_counter", time.now)
    for _ in islice((item for _ in range(length.epochs or 2) for item in loader), length.items):
        time.sleep(0.02)
    (watched,) = loader.run.results

    def figures(result):
        waits, restart_seconds = result.wait_seconds, result.epoch_restart_seconds or 0.0
        return [result.rate.value, result.stall_share, waits.p50, waits.max, restart_seconds]

    assert figures(watched) == pytest.approx(figures(measured), rel=1e-3)
    assert watched.epoch_records == measured.epoch_records == 315


@pytest.mark.parametrize("ends", [True, False], ids=["to its end", "broken off"])
@pytest.mark.parametrize("epochs", [2, 3, 5])
def test_restarts_count_and_start_up_and_the_time_between_epochs_do_not(script, epochs, ends):
    train = script.loader("train.py:1")
    for opening in (5.0, *[1.0] * (epochs - 1)):
        script.epoch(train, [0.03] * 50, 0.01, opening=opening, ends=ends)
        script.spend(60)
    (result,) = script.run().results
    assert result.stall_share == pytest.approx(2.5 / 3)
    assert dataclasses.astuple(result.rate) == pytest.approx([400 / 3] * 3)
    assert result.step_seconds == pytest.approx(0.01)
    assert result.epoch_restart_seconds == pytest.approx(1.03)
    assert result.loop.restart_share == pytest.approx(1 / 3)
    assert (result.loop.items, result.loop.epochs, result.warnings) == (50 * epochs, epochs, [])
    assert result.trials[0].seconds == pytest.approx(script.now - 160, abs=0.02)


@pytest.mark.parametrize("passes", [1, 2])
def test_brief_passes_before_training_are_not_taken_for_its_epochs(script, passes):
    train = script.loader("train.py:1")
    for _ in range(passes):
        script.epoch(train, [0.01] * 5, 0.0, opening=0.1, ends=False)
    for step in script.over(train, [0.01] * 1000, opening=0.1, ends=False):
        script.spend(20 if step == 0 else 0.03)
    assert script.run().diagnosis.stall_share == pytest.approx(0.25, abs=0.005)


@pytest.mark.parametrize("look", [1, 2, 5])
@pytest.mark.parametrize("ends", [True, False], ids=["one epoch", "part of one"])
def test_after_a_look_the_first_epoch_still_has_the_start_up(script, look, ends):
    train = script.loader("train.py:1")
    script.epoch(train, [0.01] * look, 0.0, opening=1.0, ends=False)
    for step in script.over(train, [0.01] * 50, opening=1.0, ends=ends):
        script.spend(20 if step == 0 else 0.03)
    (result,) = script.run().results
    assert (result.stall_share, result.step_seconds) == pytest.approx((0.25, 0.03))
    assert (result.epoch_restart_seconds, result.epoch_records) == (None, 400 if ends else None)
    assert (result.loop.items, result.loop.epochs, result.warnings) == (50 + look, 1, [])
    assert result.trials[0].seconds == pytest.approx(script.now - 100, abs=0.04)


@pytest.mark.parametrize("look", [1, 2, 5])
def test_a_look_before_each_epoch_is_neither_step_nor_wait(script, look):
    train = script.loader("train.py:1")
    for _ in range(3):
        script.epoch(train, [0.01] * look, 0.0, opening=3.0, ends=False)
        script.epoch(train, [0.01] * 50, 0.03, opening=1.0)
    (result,) = script.run().results
    assert (result.stall_share, result.rate.value) == pytest.approx((0.5, 400 / 3))
    assert result.epoch_restart_seconds == pytest.approx(1.01)
    assert (result.epoch_records, result.loop.epochs) == (400, 3)


def test_an_evaluation_on_the_training_loader_is_left_out(monkeypatch):
    time, evaluating = FakeTime(), [False]
    monkeypatch.setattr(watched_loader, "perf_counter", time.now)
    monkeypatch.setattr(surroundings, "is_evaluating", lambda: evaluating[0])

    class Loader:
        def __iter__(self):
            return (time.sleep(0.01) for _ in range(50))

    loader = feedrate.watch(Loader(), quiet=True)
    for evaluating[0] in (True, False, True):
        for _ in loader:
            time.sleep(0.001 if evaluating[0] else 0.03)
    (result,) = loader.run.results
    assert (result.stall_share, result.loop.epochs) == (pytest.approx(0.25, abs=0.001), 1)


def test_an_evaluation_does_not_make_up_for_too_few_steps_of_training(script):
    train = script.loader("train.py:1", evaluating_passes=(1,))
    for items in (2, 50):
        script.epoch(train, [0.01] * items, 0.03)
    assert script.run().results[0].unobserved == "too-few-items"


def test_a_checkpoint_before_the_loader_has_said_that_it_is_done_is_no_step(script):
    train = script.loader("train.py:1")
    for _ in range(3):
        for step in script.over(train, [0.01] * 50):
            script.spend(10 if step == 49 else 0.03)
    (result,) = script.run().results
    assert (result.stall_share, result.step_seconds) == pytest.approx((0.25, 0.03))


def test_passes_that_are_all_broken_off_after_two_items_have_two_steps(script):
    train = script.loader("train.py:1")
    for _ in range(30):
        script.epoch(train, [0.01] * 2, 0.03, ends=False)
    assert script.run().diagnosis.stall_share == pytest.approx(0.25, abs=0.005)


def test_start_up_is_left_out_also_where_uneven_epochs_hide_it(script):
    train = script.loader("train.py:1")
    for epoch in range(8):
        waits = [0.0] * 50 + [2.0 * (epoch % 2)] + [0.0] * 49
        script.epoch(train, waits, 0.016, opening=1.0 * (epoch == 0))
    assert script.run().results[0].stall_share == pytest.approx(8 / (8 + 7 * 1.6))


def test_a_stall_after_the_last_whole_epoch_counts(script):
    train = script.loader("train.py:1")
    for waits in ([0.0] * 50, [0.0] * 50, [0.0] * 20 + [10.0] + [0.0] * 5):
        script.epoch(train, waits, 0.01, ends=len(waits) == 50)
    assert script.run().diagnosis.stall_share > 0.85


def test_what_came_after_a_limit_is_forgotten(script):
    train = script.loader("train.py:1")
    for opening, wait in ((0.0, 0.01), (9.0, 0.5), (9.0, 0.5)):
        script.epoch(train, [wait] * 30, 0.01, opening=opening)
    (track,) = script.tracks
    track.read()
    track.cut(25)
    (result,) = script.run().results
    assert (result.loop.items, result.loop.epochs, result.epoch_restart_seconds) == (25, 1, None)
    assert (result.stall_share, result.wait_seconds.max) == pytest.approx((0.5, 0.01))


@pytest.mark.parametrize("reopened", [True, False])
def test_a_validation_inside_the_loop_is_not_step_time_for_either_loader(script, reopened):
    train, validation = script.loader("train.py:1"), script.loader("train.py:2")
    endless = script.over(validation, [0.01] * 1000)
    for step in script.over(train, [0.02] * 200):
        script.spend(0.02)
        if step % 20 == 10:
            items = script.over(validation, [0.01] * 5, ends=False) if reopened else endless
            for _ in zip(range(5), items, strict=False):
                script.spend(0.03)
    run = script.run()
    assert [each.name for each in run.results] == ["loader train.py:1", "loader train.py:2"]
    assert run.results[0].stall_share == pytest.approx(0.5)
    assert run.results[1].stall_share == pytest.approx(0.25)


def test_two_zipped_loaders_share_one_step(script):
    first, second = script.loader("train.py:1"), script.loader("train.py:2")
    for _ in zip(script.over(first, [0.01] * 99), script.over(second, [0.02] * 99), strict=True):
        script.spend(0.07)
    shares = {each.name: each.stall_share for each in script.run().results}
    assert shares == pytest.approx({"loader train.py:1": 0.1, "loader train.py:2": 0.2})


def test_a_step_that_compiles_and_the_buffer_that_it_fills_are_cut(script):
    train = script.loader("train.py:1")
    for step in script.over(train, [0.0] * 10 + [0.03] * 90):
        script.spend(20 if step == 0 else 0.01)
    assert script.run().results[0].stall_share == pytest.approx(0.75, abs=0.01)


def test_one_long_stall_in_the_run_is_not_taken_for_a_warm_up(script):
    script.epoch(script.loader("train.py:1"), [0.0] * 80 + [2.0] + [0.0] * 119, 0.01)
    assert script.run().diagnosis.stall_share > 0.45


def test_a_look_at_the_first_batch_is_no_epoch(script):
    train = script.loader("train.py:1")
    next(script.over(train, [3.0]))
    script.epoch(train, [3.0] + [0.01] * 30, 0.01)
    (result,) = script.run().results
    assert (result.loop.epochs, result.epoch_restart_seconds) == (1, None)


def test_a_run_that_was_saved_without_the_kind_of_its_reason_still_tells_it(script):
    script.epoch(script.loader("t.py:1"), [0.05] * 2, 0.01)
    (result,) = script.run().results
    older = dataclasses.replace(result, loop=dataclasses.replace(result.loop, unobserved=None))
    assert older.unobserved == result.unobserved == "too-few-items"


def test_stages_are_sampled_at_the_start_and_then_ever_more_rarely(script, monkeypatch):
    opened = []
    monkeypatch.setattr(windows, "perf_counter", lambda: script.now)
    monkeypatch.setattr(windows, "SHARED", windows._Shared())
    monkeypatch.setattr(windows.SampledStages, "_pause_if_left", lambda *_: None)
    windows.SHARED.switch = lambda _, is_open: opened.extend([script.now - 100] * is_open)
    sampled = windows.SampledStages("loader")
    for _ in range(4000):
        sampled.asked(is_evaluating=False)
        script.spend(0.25)
        sampled.delivered(8, script.now)
    assert opened == [0.5, 35.5, 130.5, 405.5, 710.5]


def test_the_verdict_is_about_training_on_the_rank_that_waits_most(script):
    script.epoch(script.loader("train.py:2", evaluating=True), [0.5] * 200, 0.1)
    script.epoch(script.loader("train.py:1", rank=0), [0.001] * 50, 0.039)
    script.epoch(script.loader("train.py:1", rank=1, pid=2), [0.03] * 50, 0.01)
    run = script.run()
    assert run.results[0].name == "loader train.py:1 rank 1"
    assert [each.loop.main for each in run.results] == [True, False, False]
    assert run.diagnosis.stall_share == pytest.approx(0.75, abs=0.005)


def test_a_timed_validation_does_not_stand_in_for_training_that_was_not_observed(script):
    script.loader("train.py:1", unobserved="it is read in a graph")
    script.spend(10)
    script.epoch(script.loader("train.py:2"), [0.0] * 50, 0.01)
    run = script.run()
    assert (run.diagnosis.verdict, run.diagnosis.stall_share) == ("unknown", None)
    assert run.results[0].reason == "not observed: it is read in a graph."
    assert (run.results[0].stall_share, run.results[0].unobserved) == (None, "untimed")


def test_a_brief_read_in_a_graph_does_not_undo_the_verdict_on_training(script):
    script.epoch(script.loader("train.py:1"), [0.01] * 500, 0.01)
    script.loader("train.py:2", unobserved="it is read in a graph")
    script.spend(1)
    assert script.run().diagnosis.stall_share == pytest.approx(0.5, abs=0.001)


@pytest.mark.parametrize("facts", [{"device": "CUDA"}, {"background": True}])
def test_a_wait_that_the_step_may_overlap_is_an_upper_bound(script, facts):
    script.epoch(script.loader("train.py:1", **facts), [0.01] * 50, 0.01)
    assert [each.code for each in script.run().results[0].warnings] == ["upper-bound"]


def test_a_long_run_with_a_slow_reader_keeps_its_totals_in_bounded_memory(script):
    train = script.loader("train.py:1")
    (track,) = script.tracks
    epochs = (script.over(train, [0.001, 0.005] * 5050, opening=2.0) for _ in range(6))
    for step, _ in enumerate(chain.from_iterable(epochs)):
        script.spend(0.001)
        if step % (ring.ROWS + 900) == 0:
            track.read()
    (result,) = script.run().results
    assert result.loop.items == 60_600
    assert result.stall_share == pytest.approx(32.3 / 42.4)
    assert result.epoch_restart_seconds == pytest.approx(2.001)
    assert len(track.timeline.marks) <= MOST_MARKS
    assert len(track.left_out) <= 3 * MOST_MARKS
    assert len(track.timeline.waits) <= MOST_WAITS
    assert len(track.recent) <= RECENT_ROWS


@given(st.lists(st.integers(0, 2 * ring.ROWS), max_size=3))
def test_a_ring_gives_its_latest_rows_once_and_in_order(bursts):
    rows, written = ring.Ring.create(None).marks, 0
    for burst in bursts:
        for number in range(written, written + burst):
            rows.write(*[number] * ring.COLUMNS)
        written += burst
        data = rows.read()
        kept = min(burst, ring.ROWS - 1)
        assert np.frombuffer(data)[:: ring.COLUMNS].tolist() == list(range(written - kept, written))
