"""Pairing with a reference: the real timing loop and statistics, on a machine with a fake clock."""

import contextlib
import itertools
import math
import random
from dataclasses import replace

import pytest

from feedrate.agent.case import Case
from feedrate.agent.errors import CaseSkippedError
from feedrate.agent.items.meter import Meter
from feedrate.agent.loaders.loader import Layout
from feedrate.agent.messages import Ready
from feedrate.agent.timeline.marks import Length
from feedrate.agent.timeline.timing_loop import TimingLoop
from feedrate.agent.trial.sources import LiveSource
from feedrate.agent.workload import Workload
from feedrate.microbench.paired_rounds import Group, PairedRounds, Schedule
from feedrate.runners.resources import Usage
from feedrate.runners.runner import OutOfTimeError, TrialFailedError
from feedrate.timing.goal import Goal
from feedrate.timing.intervals import half_width_share
from feedrate.timing.observer import Observer
from tests.timing.fakes import FakeTime, codes

GOAL = Goal(60.0, Length(seconds=0.12), fewest_trials=5, most_trials=5)
SET_UP_SECONDS = 0.3


class Machine:
    """A runner. Each case is a function that gives the seconds of one process's calls."""

    def __init__(self, **cases):
        self.time, self.alive, self._calls = FakeTime(), [], cases
        self.cases = {name: Case(name, LiveSource(None)) for name in cases}

    @contextlib.contextmanager
    def start(self, case, allowance_seconds):
        self.alive.append(case.name)
        try:
            yield Process(self, self._calls[case.name])
        finally:
            self.alive.remove(case.name)

    def rounds(self, goal=GOAL, **schedule):
        """The first case is the reference, and each other is a group."""
        reference, *others = self.cases.values()
        groups = [Group([case], reference) for case in others]
        plan = Schedule(lambda *_: goal, 0.03, Length(items=1), **schedule)
        return PairedRounds(groups, plan, self, Observer())

    def run(self, goal=GOAL, **schedule):
        rounds = self.rounds(goal, **schedule)
        rounds.run()
        return rounds, *map(rounds.result, self.cases.values())


class Process:
    def __init__(self, machine, calls):
        self._machine, self._calls, self._time = machine, calls, machine.time
        self._began, self.usage = machine.time.seconds, Usage()

    @property
    def spent_seconds(self):
        return self._time.seconds - self._began

    def excuse(self, seconds):
        self._began += seconds

    def resume(self):
        pass

    def prepare(self):
        self._time.sleep(SET_UP_SECONDS)
        calls = map(self._time.sleep, self._calls(self._machine))
        meter, layout = Meter("option", 1, size_bytes=lambda _: 0), Layout(endless=True)
        workload = Workload("calls", lambda: calls, lambda _: meter, layout)
        self._loop = TimingLoop(workload, None, self._time.clock)
        return Ready("calls", layout, True, SET_UP_SECONDS, "node")

    def run(self, order, reads_memory):
        for chunk in self._loop.run(order):
            yield chunk
            self._time.sleep(0.002)  # the message


def steady(seconds):
    return lambda _: itertools.repeat(seconds)


def test_a_rate_counts_neither_the_first_call_nor_the_pauses_nor_the_messages():
    def slow_at_first(_):
        return itertools.chain([1.0], itertools.repeat(0.004))

    rounds, reference, case = (machine := Machine(a=steady(0.01), b=slow_at_first)).run()
    assert (reference.rate.value, case.rate.value) == pytest.approx((100, 250), rel=1e-3)
    assert rounds.ratio(machine.cases["b"]).value == pytest.approx(2.5, rel=1e-3)
    assert (len(reference.trials), len(case.trials), machine.alive) == (5, 5, [])


def test_the_slow_calls_that_follow_a_pause_are_left_out():
    def waking(machine):
        yield 0.1
        ended = 0.0
        while True:
            seconds = 0.01 if machine.time.seconds - ended > 0.02 else 0.005
            ended = machine.time.seconds + seconds
            yield seconds

    *_, case = Machine(a=steady(0.01), b=waking).run()
    assert case.rate.value == pytest.approx(200, rel=1e-3)


def test_the_machines_swings_cancel_in_the_ratio_and_stay_in_the_rate():
    def swinging(seconds):
        def calls(machine):
            while True:
                yield seconds * math.exp(0.4 * math.sin(machine.time.seconds))

        return calls

    machine = Machine(a=swinging(0.004), b=swinging(0.002))
    rounds, _, case = machine.run()
    ratio = rounds.ratio(machine.cases["b"])
    assert ratio.low < 2 < ratio.high
    assert half_width_share(ratio) < 0.06 < 0.2 < half_width_share(case.rate)


def test_the_intervals_hold_the_truth_where_processes_differ_and_calls_do_not():
    luck = random.Random(0)

    def differing(seconds):
        return lambda _: itertools.repeat(seconds * luck.lognormvariate(0, 0.1))

    held = []
    for _ in range(100):
        machine = Machine(a=differing(0.02), b=differing(0.01))
        rounds, _, case = machine.run(replace(GOAL, fewest_trials=3))
        ratio = rounds.ratio(machine.cases["b"])
        held.append((ratio.low < 2 < ratio.high, case.rate.low < 100 < case.rate.high))
    assert all(sum(each) >= 90 for each in zip(*held, strict=True))


def uneven(_):
    return itertools.repeat(random.uniform(0.002, 0.02))


@pytest.mark.parametrize(
    ("calls", "goal", "schedule", "trials"),
    [
        (steady(0.01), {}, {}, 3),
        (uneven, {"half_width_share": 0}, {}, 20),
        (uneven, {"half_width_share": 0}, {"run_seconds": 0}, 3),
        # A trial is its set-up, and 0.19 s of slices on each side.
        (steady(0.01), {"half_width_share": 0, "enough_seconds": 3.1}, {}, 5),
        (steady(0.01), {"budget_seconds": 1.7}, {}, 2),
    ],
)
def test_trials_go_on_until_the_interval_is_narrow_or_the_time_is_up(calls, goal, schedule, trials):
    goal = replace(GOAL, fewest_trials=3, most_trials=20, **goal)
    *_, case = Machine(a=steady(0.01), b=calls).run(goal, **schedule)
    assert len(case.trials) == trials


@pytest.mark.parametrize(("length", "items"), [(Length(items=7), 7), (Length(seconds=0.09), 1)])
def test_slow_calls_end_a_trial_early_unless_their_number_was_given(length, items):
    *_, case = Machine(a=steady(0.01), b=steady(0.5)).run(replace(GOAL, length=length))
    assert {trial.window_records for trial in case.trials} == {items}


def raising(error, only_beside_another=False):
    def calls(machine):
        if len(machine.alive) > only_beside_another:
            raise error
        return itertools.repeat(0.005)

    return calls


def test_a_case_that_minds_a_second_process_runs_alone_and_has_no_paired_ratio():
    machine = Machine(a=steady(0.01), b=raising(TrialFailedError("port in use"), True))
    rounds, reference, case = machine.run()
    assert (reference.rate.value, case.rate.value) == pytest.approx((100, 200), rel=1e-3)
    assert (rounds.ratio(machine.cases["b"]), codes(case)) == (None, ["not-paired"])
    assert "port in use" in case.warnings[0].message


@pytest.mark.parametrize(
    ("error", "status", "words"),
    [
        (TrialFailedError("broken"), "failed", "broken"),
        (OutOfTimeError(59.0, "its stacks"), "failed", "Unless it hangs"),
        (CaseSkippedError("no device"), "skipped", "no device"),
    ],
)
@pytest.mark.parametrize("bad", ["a", "b"])
def test_a_case_or_a_reference_that_cannot_run_leaves_the_others_their_rates(
    bad, error, status, words
):
    machine = Machine(**dict.fromkeys("abc", steady(0.01)) | {bad: raising(error)})
    rounds, *results = machine.run()
    for result in results:
        if result.name == bad:
            assert (result.status, result.rate, words in result.reason) == (status, None, True)
        else:
            assert (result.rate.value, len(result.trials)) == (pytest.approx(100, rel=1e-3), 5)
    assert (rounds.ratio(machine.cases["c"]) is None, machine.alive) == (bad == "a", [])


@pytest.mark.parametrize(("silent_seconds", "status"), [(1.0, "ok"), (59.0, "failed")])
def test_a_later_trial_that_runs_out_of_time_fails_its_case_only_if_it_hangs(
    silent_seconds, status
):
    started = itertools.count()

    def late(_):
        if next(started) >= 2:
            raise OutOfTimeError(silent_seconds, "")
        return itertools.repeat(0.01)

    *_, case = Machine(a=steady(0.01), b=late).run()
    assert (case.status, len(case.trials)) == (status, 2)


def test_an_interrupt_keeps_the_trials_that_had_ended_with_their_references():
    machine = Machine(a=steady(0.01), b=steady(0.01), c=raising(KeyboardInterrupt()))
    rounds = machine.rounds()
    with pytest.raises(KeyboardInterrupt):
        rounds.run()
    results = list(map(rounds.result, machine.cases.values()))
    assert ([len(each.trials) for each in results], machine.alive) == ([1, 1, 0], [])


def test_calls_that_keep_slowing_are_not_steady():
    def growing(_):
        return (0.001 * 1.02**number for number in itertools.count())

    _, reference, case = Machine(a=steady(0.01), b=growing).run()
    assert (codes(reference), codes(case)) == ([], ["not-steady"])
