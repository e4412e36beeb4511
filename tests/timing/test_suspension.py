"""When a comparison suspends its sides and what it then claims, with planted figures."""

import contextlib
import math
import random
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedrate.agent.loaders.loader import Layout
from feedrate.agent.timeline.marks import Length
from feedrate.runners.resources import Readings
from feedrate.runners.runner import OutOfTimeError
from feedrate.timing import slices, suspension
from feedrate.timing.pair_goal import PairGoal
from feedrate.timing.suspension import running_seconds, stretches_between_rests
from feedrate.timing.trial_plan import Plan
from tests.timing.fakes import codes
from tests.timing.test_pairing import Bench

GOAL = {"budget": 60, "last_look_share": 0.5, "may_suspend": True}


@given(st.lists(st.floats(0.001, 0.1), min_size=3, max_size=21).filter(lambda each: len(each) % 2))
def test_a_trials_clock_runs_only_in_its_turns(lengths):
    edges = np.cumsum([0.0, *lengths])
    own = running_seconds(edges, edges)
    assert np.diff(own)[::2] == pytest.approx(lengths[::2])
    assert np.diff(own)[1::2] == pytest.approx(0)
    assert running_seconds(edges, edges[-1] + 1) == pytest.approx(sum(lengths[::2]))


def busy(recording, cores):
    recording.usage.cpu_seconds = Readings([0.0, 1e6], [0.0, cores * 1e6])
    recording.usage.peak_memory_bytes = 10**6


class Workers(Bench):
    """Whole trials differ by `spread`, and keep two cores busy. Suspended ones are as planted."""

    def __init__(
        self,
        monkeypatch,
        speedup=1.0,
        cores=(2.0, 2.0),
        speed=1.0,
        by_cpu=1.0,
        first=1.0,
        ending=None,
    ):
        super().__init__()
        bench, self.suspended_pairs, chance = self, 0, random.Random(0)

        class Planted:
            spent_seconds = 2.0

            def __init__(self, *_):
                bench.suspended_pairs += 1

            def run(self, plans, _):
                trials = {}
                if ending and bench.suspended_pairs == 3:
                    return ending()
                for side in plans:
                    is_new = side.case.name == "new"
                    recording = replace(side.pilot, usage=replace(side.pilot.usage))
                    busy(recording, cores[is_new] * chance.gauss(1, 0.002))
                    rate = 100 * speed * (speedup if is_new else 1) * chance.gauss(1, 0.005)
                    rate *= 1 if trials else first
                    window = side.pilot.window
                    end = window.end.copy()
                    end[0] = window.start[0] + window.seconds * window.rate / rate
                    found = recording.sustained_over(replace(window, end=end))
                    trials[side] = recording, replace(found, missed_share=is_new * (1 - by_cpu))
                return trials

        monkeypatch.setattr(suspension, "SuspendedPair", Planted)

    def start(self, case, allowance_seconds):
        starting = super().start(case, allowance_seconds)

        class Counted:
            def __enter__(self):
                busy(trial := starting.__enter__(), 2.0)
                return trial

            def __exit__(self, *error):
                return starting.__exit__(*error)

        return Counted()

    def noisy(self, gap=0.01, spread=0.08, **goal):
        return self.compare(self.paced(0.01, spread), self.paced(gap + 1e-9, spread), **GOAL | goal)


def test_noisy_whole_trials_give_way_to_suspended_ones(monkeypatch):
    bench = Workers(monkeypatch)
    found = bench.noisy()
    assert (found.verdict, found.design, found.pairs) == ("same", "slices", bench.suspended_pairs)


@pytest.mark.parametrize(
    "options", [{"spread": 0.001}, {"gap": 0.002}, {"may_suspend": False}, {"budget": 7}]
)
def test_whole_trials_stay_if_they_will_do_or_nothing_else_may_run(monkeypatch, options):
    bench = Workers(monkeypatch)
    assert (bench.noisy(**options).design, bench.suspended_pairs) == ("trials", 0)


@pytest.mark.parametrize(
    "planted",
    [
        pytest.param({"cores": (2.3, 2.3)}, id="waits go on"),
        pytest.param({"cores": (1.6, 1.6)}, id="they hold each other up"),
        pytest.param({"cores": (2.05, 1.95)}, id="one waits more"),
        pytest.param({"speed": 1.6}, id="both spin"),
        pytest.param({"speedup": 1.4}, id="one spins"),
        pytest.param({"first": 0.92}, id="the first fills a cache for the second"),
        pytest.param({"ending": lambda: None}, id="a pair has no rate"),
    ],
)
def test_suspended_pairs_are_dropped_if_they_ran_unlike_whole_trials(monkeypatch, planted):
    bench = Workers(monkeypatch, **planted)
    found = bench.noisy()
    assert found.design == "trials"
    assert 3 <= bench.suspended_pairs <= 5
    assert found.speedup.low < 1 < found.speedup.high
    assert found.baseline_rate.value == pytest.approx(100, rel=0.06)


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OutOfTimeError(50.0, "")])
def test_suspended_pairs_that_end_before_their_check_are_not_reported(monkeypatch, error):
    bench = Workers(monkeypatch, speed=2.0, ending=Mock(side_effect=error))
    pairing = bench.pairing(bench.paced(0.01, 0.08), bench.paced(0.01001, 0.08), **GOAL)
    with contextlib.suppress(KeyboardInterrupt):
        pairing.run()
    found = pairing.comparison()
    assert (found.design, bench.suspended_pairs) == ("trials", 3)
    assert found.speedup.low < 1 < found.speedup.high
    assert found.baseline_rate.value == pytest.approx(100, rel=0.15)
    assert "possible-hang" not in [code for each in pairing.results() for code in codes(each)]


def test_a_sides_interval_holds_its_unbroken_rate(monkeypatch):
    found = Workers(monkeypatch, speed=1.08).noisy(spread=0.03, margin=0.015)
    assert found.design == "slices"
    assert found.baseline_rate.low < 104 < 107 < found.baseline_rate.value


def test_the_interval_holds_twice_the_waiting_that_showed(monkeypatch):
    found = Workers(monkeypatch, speedup=0.975, cores=(2.0, 1.95)).noisy()
    assert (found.design, found.verdict) == ("slices", "slower")
    assert found.speedup.low < 0.975**2 < 0.975 < found.speedup.high


def test_the_interval_holds_the_speed_up_by_the_clock_where_cpu_time_says_otherwise(monkeypatch):
    found = Workers(monkeypatch, by_cpu=1.1).noisy()
    assert (found.design, found.verdict) == ("slices", "inconclusive")
    assert found.speedup.low < 1 < 1.1 < found.speedup.high


def piloted(gaps, items=math.inf, cores=2.0, seconds=0.75):
    bench = Bench()

    def make():
        for number in range(int(min(items, 1e9))):
            bench.time.sleep(gaps[number % len(gaps)])
            yield number

    pairing = bench.pairing(make, make, budget=20, most_pairs=0)
    pairing.run()
    for side in pairing._sides:
        busy(side.pilot, cores)
    return {side: Plan(Length(seconds=seconds), seconds) for side in pairing._sides}


def stretch_items(plans):
    return {(each.warmup_items, each.items) for each in stretches_between_rests(plans).values()}


def test_a_stretch_between_rests_holds_whole_bursts():
    assert stretch_items(piloted([0.1, 0, 0, 0])) == {(1, 32)}


def test_a_stretch_that_would_hold_too_few_bursts_is_made_longer():
    assert stretch_items(piloted([0.1, 0, 0, 0], seconds=0.3)) == {(1, 28)}


def test_prefetched_items_take_none_of_a_stretchs_planned_time():
    plans = piloted([0.1, 0, 0, 0])
    pilot = next(iter(plans)).pilot
    pilot.ready = replace(pilot.ready, layout=Layout(prefetched_items=32))
    assert stretch_items(plans) == {(1, 64)}


@pytest.mark.parametrize(
    "options",
    [{"gaps": [0.001]}, {"gaps": [0.2, *[0] * 19]}, {"cores": 0.3}, {"items": 40}],
    ids=["many items", "row groups", "little CPU time", "short epochs"],
)
def test_rests_are_not_used_where_they_would_mislead_or_not_help(options):
    assert stretches_between_rests(piloted(**{"gaps": [0.02]} | options)) is None


@pytest.mark.parametrize(("pace", "is_real"), [(1.0, False), (1.5, True)])
def test_a_warm_up_is_cut_only_if_the_trials_agree_on_it(pace, is_real):
    bench, chance = Bench(), random.Random(1)

    def make():
        opening = pace * chance.choice([0.85, 1.15])
        for number in range(10**9):
            bench.time.sleep(0.01 * (opening if number < 30 else 1))
            yield number

    pairing = bench.pairing(make, make, budget=30, margin=0.0, most_pairs=8)
    pairing.run()
    trials = pairing._sides[0].recordings
    assert len(trials) > 4
    assert slices.warmup_items(trials) == pytest.approx(30 * is_real, abs=3)


def outcome(chance, spread, pairs):
    goal = PairGoal(60, last_look_share=0.5, bias_share=0.0, margin=0.0)
    for count in (4, pairs):  # whole trials, and then suspended ones
        ratios = []
        while len(ratios) < count:
            ratios.append(chance.gauss(0, spread))
            if goal.is_answered_by(goal.speedup(ratios)):
                return True
    return goal.is_answered_by(goal.speedup(ratios, None, is_last_look=True))


def test_all_the_looks_together_raise_few_false_alarms():
    chance = random.Random(0)
    assert 0.02 < np.mean([outcome(chance, 0.05, 20) for _ in range(1500)]) < 0.05


@pytest.mark.parametrize(
    ("speedup", "verdict", "pairs"),
    [(1.03, "faster", 8), (0.97, "slower", 8), (1.2, "faster", 3), (1.001, "same", 3)],
)
def test_only_a_change_that_may_be_within_the_margin_waits_for_more_pairs(speedup, verdict, pairs):
    bench = Bench()
    found = bench.compare(bench.paced(0.01), bench.paced(0.01 / speedup), small_change_pairs=8)
    assert (found.verdict, found.pairs) == (verdict, pairs)


def test_the_last_look_is_narrower_and_is_not_taken_after_ctrl_c():
    def half_width(stop_seconds):
        bench = Bench()

        def load():
            if bench.seconds > stop_seconds:
                raise KeyboardInterrupt
            return 1

        makers = bench.paced(0.01, 0.1, load), bench.paced(0.01001, 0.1, load)
        pairing = bench.pairing(*makers, budget=20, last_look_share=0.5)
        try:
            pairing.run()
        except KeyboardInterrupt:
            assert stop_seconds < 20
        speedup = pairing.comparison().speedup
        return math.log(speedup.high / speedup.value)

    assert half_width(math.inf) < 0.7 * half_width(19)


def test_alike_sides_get_trials_of_one_length():
    bench = Bench()

    def bursts(items):
        def make():
            for number in range(10**9):
                bench.time.sleep(0.01 * items * (number % items == 0))
                yield number

        return make

    pairing = bench.pairing(bench.paced(0.01), bursts(12))
    pairing.run()
    old, new = (side.plan("trials").seconds for side in pairing._sides)
    assert old < new
    assert {plan.length.seconds for plan in pairing._plans("trials").values()} == {new}


def test_alike_sides_are_both_timed_in_whole_epochs_if_one_has_to_be():
    bench = Bench()

    def restarting(seconds):
        def make():
            bench.time.sleep(seconds)
            for number in range(150):
                bench.time.sleep(0.01)
                yield number

        return make

    pairing = bench.pairing(restarting(0.0), restarting(0.1), budget=60)
    pairing.run()
    assert [side.plan("trials").length.epochs for side in pairing._sides] == [None, 2]
    assert [plan.length.epochs for plan in pairing._plans("trials").values()] == [2, 2]
