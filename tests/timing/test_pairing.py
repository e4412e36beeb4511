"""The paired experiment, on a fake clock."""

import contextlib
import itertools
import random
import time
from unittest.mock import Mock

import pytest

from benchmarks.accuracy.schedules import SCHEDULES, scheduled
from feedrate.agent.case import Case
from feedrate.agent.loaders import pipeline
from feedrate.agent.timeline.emulated_step import Clock
from feedrate.agent.trial.sources import LiveSource
from feedrate.comparison.live import _Pairings
from feedrate.runners.inline import InlineRunner
from feedrate.runners.runner import OutOfTimeError
from feedrate.timing.goal import Goal
from feedrate.timing.observer import Observer
from feedrate.timing.pair_goal import PairGoal
from feedrate.timing.pairing import Pairing
from feedrate.timing.repetition import Repetition
from feedrate.timing.timeline import EPOCHS
from tests.timing.fakes import FakeTime

TOO_RARE_FOR_A_PILOT = ("rare-stalls", "shard-pauses")


class Bench:
    """Two sources on one fake clock. With `busy`, the counters show a thread that never waits."""

    def __init__(self, busy=False, **case):
        self.time, self.busy, self.started = FakeTime(), busy, []
        self.cases = [Case(name, LiveSource(None, (name,)), **case) for name in ("old", "new")]
        self.makers = {}
        self.inline = InlineRunner(
            lambda case: pipeline.build(self.makers[case.name], {}, case), self.time.clock
        )

    @contextlib.contextmanager
    def start(self, case, allowance_seconds):
        self.started.append(case.name)
        with self.inline.start(case, allowance_seconds) as trial:
            for at in (0, 1e6) if self.busy else ():
                trial.usage.cpu_seconds.add(at, at)
                trial.usage.loop_cpu_seconds.add(at, at)
                trial.usage.loop_sleeps.add(at, 1)
            yield trial

    def paced(self, gap, spread=0.0, load=lambda: 1.0):
        chance = random.Random(gap)

        def make():
            slowness = chance.lognormvariate(0, spread)
            for number in itertools.count():
                self.time.sleep(gap * slowness * load())
                yield number

        return make

    def scheduled(self, name):
        return lambda: scheduled(SCHEDULES[name], now=self.time.now, sleep=self.time.sleep)

    def pairing(self, old, new, budget=30.0, piloted=(), **goal):
        self.makers.update(old=old, new=new)
        pairing = Pairing(*self.cases, PairGoal(budget, **goal), self, Observer(), piloted)
        pairing._order.seed(0)
        return pairing

    def compare(self, old, new, **goal):
        pairing = self.pairing(old, new, **goal)
        pairing.run()
        return pairing.comparison()

    @property
    def seconds(self):
        return self.time.seconds - 1000


@pytest.mark.parametrize(("gap", "said"), [(0.005, "faster"), (0.01, "same"), (0.011, "slower")])
def test_quiet_sources_are_decided_in_three_short_pairs(gap, said):
    bench = Bench()
    found = bench.compare(bench.paced(0.01), bench.paced(gap))
    assert (found.verdict, found.pairs, found.design) == (said, 3, "trials")
    assert found.speedup.low < 0.01 / gap < found.speedup.high
    assert bench.seconds < 5.5
    assert (found.more_seconds, found.reason) == (None, None)


@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.parametrize("name", [name for name in SCHEDULES if name not in TOO_RARE_FOR_A_PILOT])
def test_no_warm_up_buffer_burst_or_restart_looks_like_speed(name, busy):
    bench = Bench(busy)
    found = bench.compare(bench.scheduled("constant"), bench.scheduled(name), budget=60)
    true = SCHEDULES[name].rate / SCHEDULES["constant"].rate
    assert found.speedup.value == pytest.approx(true, rel=0.015)
    # These keep to absolute deadlines, so a pause is a gift to them.
    assert found.design == "trials"


def test_the_sides_run_in_pairs_and_in_both_orders():
    bench = Bench()
    bench.compare(bench.paced(0.01, 0.2), bench.paced(0.0101, 0.2), budget=10)
    pairs = set(zip(bench.started[2::2], bench.started[3::2], strict=False))
    assert pairs == {("old", "new"), ("new", "old")}


def test_an_open_question_ends_with_the_budget_and_says_what_more_it_needs():
    bench = Bench()
    found = bench.compare(bench.paced(0.01, 0.1), bench.paced(0.0103, 0.1), budget=10)
    assert found.verdict == "inconclusive"
    assert 9 < bench.seconds <= 10
    assert found.more_seconds > 1


def test_a_gate_goes_on_after_the_verdict_until_the_interval_is_clear_of_it():
    def compare(**goal):
        bench = Bench()
        return bench.compare(bench.paced(0.01, 0.05), bench.paced(0.013, 0.05), **goal)

    free, gated, narrow = compare(), compare(max_slowdown=0.2), compare(half_width_share=0.06)
    assert (free.verdict, free.gate, gated.gate) == ("slower", None, "failed")
    assert gated.speedup.high < 1 / 1.2 < free.speedup.high
    assert narrow.speedup.high - narrow.speedup.low <= 0.12 * narrow.speedup.value
    assert narrow.pairs > free.pairs


def test_earlier_trials_spare_the_pilot_trials_and_stay_out_of_the_proof():
    bench = Bench()
    bench.makers.update(old=bench.paced(0.01), new=bench.paced(0.001))
    earlier = [Repetition(case, Goal(5), bench, Observer()) for case in bench.cases]
    for each in earlier:
        each.run_trial()
    pairing = bench.pairing(bench.paced(0.01), bench.paced(0.005), piloted=earlier)
    pairing.run()
    assert len(bench.started) == 2 + 6
    assert pairing.comparison().speedup.value == pytest.approx(2, rel=1e-3)
    assert [each.rate.value for each in pairing.results()] == pytest.approx([100, 200], rel=1e-3)
    assert pairing.spent_seconds < 2


def test_a_step_gives_each_side_its_stall_share():
    bench = Bench(busy=True, step_seconds=0.01)
    pairing = bench.pairing(bench.paced(0.03), bench.paced(0.01))
    pairing.run()
    assert [each.stall_share for each in pairing.results()] == pytest.approx([0.75, 0.5], abs=0.01)
    assert pairing.comparison().design == "trials"


def test_slices_find_a_tenth_on_a_machine_whose_speed_doubles_and_halves():
    def compare(busy):
        bench = Bench(busy)

        def load():
            return 1 + random.Random(int(bench.seconds / 0.3)).random()

        return bench.compare(bench.paced(0.001, 0, load), bench.paced(0.0011, 0, load), budget=20)

    sliced, whole = compare(busy=True), compare(busy=False)
    assert (sliced.design, sliced.verdict) == ("slices", "slower")
    assert sliced.speedup.value == pytest.approx(1 / 1.1, rel=0.02)
    assert whole.verdict == "inconclusive" or whole.pairs > 2 * sliced.pairs


def test_the_observer_is_told_each_sides_rate_in_slices():
    bench, observer = Bench(busy=True), Mock(Observer)
    bench.makers.update(old=bench.paced(0.002), new=bench.paced(0.001))
    pairing = Pairing(*bench.cases, PairGoal(20), bench, observer)
    pairing.run()
    rates = [call.args[2] for call in observer.interval.call_args_list[-4:]]
    assert (pairing.comparison().design, rates) == ("slices", pytest.approx([500, 1000] * 2, 0.01))


def test_slices_count_whole_epochs_where_an_epoch_is_uneven():
    bench = Bench(busy=True)

    def uneven():
        for gap in [0.001] * 100 + [0.003] * 100:
            bench.time.sleep(gap)
            yield gap

    found = bench.compare(bench.paced(0.002), uneven)
    assert (found.design, found.verdict) == ("slices", "same")


def test_a_side_that_fails_ends_the_experiment_without_a_speed_up():
    bench, calls = Bench(), itertools.count()

    def flaky():
        if next(calls) == 2:
            raise ValueError("no such shard")
        return bench.paced(0.001)()

    pairing = bench.pairing(bench.paced(0.01), flaky)
    pairing.run()
    found = pairing.comparison()
    assert (found.speedup, found.verdict, found.reason) == (None, "inconclusive", "new failed.")
    assert [each.status for each in pairing.results()] == ["ok", "failed"]


def test_a_candidate_is_not_run_after_the_baseline_has_failed():
    bench = Bench()
    pairing = bench.pairing(lambda: 1 / 0, bench.paced(0.01))
    pairing.run()
    assert pairing.results()[1].reason == "It was not run, as the other side had failed."


@pytest.mark.parametrize(("baseline_gap", "status"), [(3, "skipped"), (0.01, "failed")])
def test_a_candidate_without_a_rate_fails_only_if_it_had_half_the_budget(baseline_gap, status):
    class Late(Bench):
        @contextlib.contextmanager
        def start(self, case, allowance_seconds):
            with super().start(case, allowance_seconds) as trial:
                if case.name == "new":
                    trial.prepare = Mock(side_effect=OutOfTimeError(1.0, ""))
                yield trial

    bench = Late()
    pairing = bench.pairing(bench.paced(baseline_gap), bench.paced(0.01), budget=10)
    pairing.run()
    assert [each.status for each in pairing.results()] == ["ok", status]
    assert ("too little time" in pairing.comparison().reason) == (status == "skipped")


def test_time_that_one_function_does_not_need_goes_to_an_earlier_one():
    bench = Bench()
    bench.makers.update(old=bench.paced(0.01, 0.1), new=bench.paced(0.0103, 0.1))
    bench.makers.update(a=bench.paced(0.01), b=bench.paced(0.001))
    easy = [Case(name, LiveSource(None, (name,))) for name in "ab"]
    sides = Mock(of_functions=True, may_repeat=False, pairs=lambda _: [bench.cases, easy])
    pairings = _Pairings(sides, PairGoal(20, margin=0, max_slowdown=0.03), bench, Observer(), True)
    pairings.run()
    assert pairings.started[1].comparison().verdict == "faster"
    assert pairings.started[0].spent_seconds > 14
    assert 19 < bench.seconds <= 20


@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.parametrize("seconds", [0.5, 2, 3.4])
def test_ctrl_c_leaves_what_had_ended(seconds, busy):
    bench = Bench(busy)

    def load():
        if bench.seconds > seconds:
            raise KeyboardInterrupt
        return 1

    pairing = bench.pairing(bench.paced(0.01, 0, load), bench.paced(0.005, 0, load))
    with pytest.raises(KeyboardInterrupt):
        pairing.run()
    assert pairing.comparison().verdict == "inconclusive"
    done = [each.status == "ok" for each in pairing.results()]
    assert done == [seconds > 1.5, seconds > 3]


def test_time_on_a_core_is_given_only_for_a_thread_that_has_not_slept():
    time.sleep(0.001)
    slept = Clock().core_watch()
    time.sleep(0.01)
    assert slept() is None
    # Another thread may want the GIL at any moment, so there are several tries.
    assert any(Clock().core_watch()() is not None for _ in range(100))
    assert FakeTime().clock.core_watch()() is None


def test_a_source_that_minds_a_second_copy_of_itself_gets_whole_trials():
    bench, locks = Bench(busy=True), []

    def locking():
        if locks:
            raise OSError("the lock is taken")
        locks.append(1)
        try:
            yield from bench.paced(0.001)()
        finally:
            locks.clear()

    found = bench.compare(locking, locking)
    assert (found.design, found.verdict) == ("trials", "same")


@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.parametrize("pace", [0.1, 0.5, 2])
def test_a_warm_up_is_outlasted_on_a_noisy_machine_too(pace, busy):
    bench = Bench(busy)

    def warming(items):
        for number in itertools.count():
            load = 1 + 0.2 * random.Random(int(bench.seconds / 0.05)).random()
            bench.time.sleep(0.004 * load * (pace if number < items else 1))
            yield number

    found = bench.compare(lambda: warming(0), lambda: warming(0.5 / 0.004 / pace), budget=25)
    assert found.verdict in ("same", "inconclusive")
    assert found.speedup.value == pytest.approx(1, abs=0.05)


def test_a_stall_that_comes_in_every_short_epoch_is_in_every_trial():
    bench = Bench()

    def stalling(seconds):
        def make():
            for number in range(80):
                bench.time.sleep(0.01 + seconds * (number % 25 == 15))
                yield number

        return make

    earlier = []
    bench.makers.update(old=stalling(0.21), new=stalling(0.13))
    for case in bench.cases:
        earlier.append(Repetition(case, Goal(20.0), bench, Observer()))
        earlier[-1].run_trial()
    pairing = bench.pairing(*bench.makers.values(), piloted=earlier)
    pairing.run()
    rates = [each.rate.value for each in pairing.results()]
    assert rates == pytest.approx([80 / 1.43, 80 / 1.19], rel=0.02)


def test_cached_epochs_too_quick_to_keep_their_marks_can_be_paired():
    bench = Bench()

    class Cached:
        epochs = 0

        def __iter__(self):
            self.epochs += 1
            for number in range(10):
                bench.time.sleep(0.1 if self.epochs == 1 else 4e-5)
                yield number

    bench.makers.update(new=Cached)
    earlier = Repetition(bench.cases[1], Goal(8.0), bench, Observer())
    earlier.run_trial()
    # Thinning may leave an epoch none.
    timeline = earlier.recordings[0].timeline
    timeline.marks = timeline.marks[timeline.marks[:, EPOCHS] != 1]
    found = bench.compare(bench.paced(0.01), Cached, budget=60, piloted=[earlier])
    assert found.speedup.value == pytest.approx(250, rel=0.02)


@pytest.mark.parametrize(
    ("items", "pause_seconds", "epochs"),
    [(200, 0.0, None), (201, 0.0, 2), (200, 0.1, 2)],
    ids=["nothing is lost", "three of four workers idle at the end", "a pause between epochs"],
)
def test_kept_workers_are_timed_in_whole_epochs_only_if_an_epochs_end_loses_time(
    items, pause_seconds, epochs
):
    bench = Bench()

    def four_workers():
        bench.time.sleep(pause_seconds)
        for number in range(items):
            bench.time.sleep(0.0 if number % 4 else 0.04)
            yield number

    pairing = bench.pairing(bench.paced(0.01), four_workers, budget=60)
    pairing.run()
    plan = pairing._sides[1].plan("trials")
    assert (plan.length.epochs, plan.restarted) == (epochs, None)
    true = items / (0.04 * -(-items // 4) + pause_seconds) / 100
    assert pairing.comparison().speedup.value == pytest.approx(true, rel=0.003)
