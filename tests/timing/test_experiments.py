"""When trials stop, in what order they run, and what a step sees. On a fake clock."""

import itertools

import pytest

from benchmarks.accuracy.schedules import SCHEDULES
from feedrate.agent.errors import DataError
from feedrate.agent.timeline.marks import Length
from feedrate.runners.inline import _InlineTrial
from feedrate.runners.runner import OutOfTimeError
from feedrate.timing.observer import Observer
from tests.timing.fakes import FakeTime, codes, measure, measure_schedule, sweep


def paced(time, count=None):
    def make(gap=0.01):
        for number in itertools.count() if count is None else range(count):
            time.sleep(gap)
            yield number

    return make


def test_a_quiet_source_stops_after_five_trials():
    assert len(measure_schedule(SCHEDULES["constant"]).trials) == 5


def test_a_noisy_source_goes_on_until_the_budget_is_spent_and_no_longer():
    time, gaps = FakeTime(), itertools.cycle([0.01, 0.013])
    result = measure(lambda: paced(time)(next(gaps)), time, budget=10)
    assert 8.5 < time.seconds - 1000 <= 10
    assert "wide-interval" in codes(result)


def test_steps_fix_the_items_of_every_trial_exactly():
    time = FakeTime()
    result = measure(paced(time), time, length=Length(items=50))
    assert [trial.items for trial in result.trials] == [50] * 5
    assert result.rate.value == pytest.approx(100, rel=1e-4)
    assert result.epoch_restart_seconds is None
    assert "epoch_restart_seconds" in result.unmeasured


@pytest.mark.parametrize("epochs", [1, 2, 3])
def test_epochs_fix_the_items_of_every_trial_exactly(epochs):
    time = FakeTime()
    result = measure(paced(time, 40), time, length=Length(epochs=epochs))
    assert {trial.items for trial in result.trials} == {40 * epochs}
    assert result.rate.value == pytest.approx(100, rel=1e-4)


def test_one_epoch_of_one_item_is_timed_whole():
    time = FakeTime()
    result = measure(paced(time, 1), time, length=Length(epochs=1))
    assert result.rate.value == pytest.approx(100, rel=1e-3)
    assert result.wait_seconds is None


def test_a_few_steps_of_a_full_buffer_carry_a_warning():
    result = measure_schedule(SCHEDULES["full-buffer"], length=Length(items=100))
    assert "short-trials" in codes(result)


def test_a_length_that_exceeds_the_budget_reports_what_is_known_without_an_interval():
    time = FakeTime()
    result = measure(paced(time), time, length=Length(items=10**6), budget=5)
    assert (result.rate.low, result.rate.high) == (None, None)
    assert {"cut-short", "one-trial"} <= set(codes(result))


def test_a_step_that_takes_turns_with_loading_waits_for_its_share():
    time = FakeTime()
    result = measure(lambda: paced(time, 30)(0.03), time, step_seconds=0.02)
    assert result.stall_share == pytest.approx(0.6, abs=1e-3)
    assert result.utilisation == pytest.approx(0.4, abs=1e-3)
    assert result.rate.value == pytest.approx(20, rel=1e-3)


def test_a_folded_restart_is_time_that_the_step_waits():
    time = FakeTime()

    class SlowToStart:
        def __len__(self):
            return 900

        def __iter__(self):
            time.sleep(1)
            return iter(range(900))

    result = measure(SlowToStart, time, step_seconds=0.01)
    assert result.stall_share == pytest.approx(0.1, abs=1e-3)
    assert result.rate.value == pytest.approx(90, rel=1e-3)


def test_late_wake_ups_are_not_counted_against_a_source_that_costs_nothing():
    time = FakeTime(oversleep=80e-6)
    result = measure(lambda: itertools.count(), time, step_seconds=400e-6, budget=2)
    assert result.rate.value == pytest.approx(2500, rel=0.002)
    assert result.stall_share < 0.001


def test_without_a_step_the_stall_share_is_null_with_a_reason():
    result = measure_schedule(SCHEDULES["constant"])
    assert result.stall_share is None
    assert "--step-time" in result.unmeasured["stall_share"]


def test_a_sweep_interleaves_its_trials_and_marks_a_clear_winner():
    class Order(Observer):
        def __init__(self):
            self.numbers = []

        def trial_started(self, case, number, estimate):
            self.numbers.append(number)

    time, order = FakeTime(), Order()
    results = sweep(paced(time), time, [{"gap": 0.02}, {"gap": 0.01}, {"gap": 0.03}], order)
    assert order.numbers == [1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5, 5, 5]
    assert [result.best for result in results] == [False, True, False]


def test_a_sweep_marks_no_winner_among_equals():
    time = FakeTime()
    results = sweep(paced(time), time, [{"gap": 0.01}, {"gap": 0.01001}])
    assert [result.best for result in results] == [False, False]


def test_one_case_failing_leaves_the_others():
    time = FakeTime()
    good, bad = sweep(paced(time), time, [{"gap": 0.01}, {"gap": "soon"}])
    assert (good.status, bad.status, bad.rate) == ("ok", "failed", None)
    assert "TypeError" in bad.reason


def test_an_iterable_that_is_empty_the_second_time_is_rebuilt():
    time = FakeTime()

    class Wrapper:
        def __init__(self):
            self.items = paced(time, 10)()

        def __iter__(self):
            return self.items

    result = measure(Wrapper, time)
    assert result.rate.value == pytest.approx(100, rel=1e-3)
    assert result.trials[0].items > 100


@pytest.mark.parametrize(("count", "ending"), [(100, 0.5), (300, 0.5), (500, 1.0)])
def test_the_time_that_it_takes_to_end_an_epoch_is_counted(count, ending):
    time = FakeTime()

    class Flushing:
        def __len__(self):
            return count

        def __iter__(self):
            yield from paced(time, count)()
            time.sleep(ending)

    result = measure(Flushing, time)
    assert result.rate.value == pytest.approx(count / (count * 0.01 + ending), rel=0.002)
    assert result.epoch_restart_seconds == pytest.approx(ending + 0.01, rel=0.001)


def test_a_source_that_minds_being_broken_off_keeps_its_rate():
    time, closings = FakeTime(), itertools.count()

    def make():
        try:
            yield from paced(time)()
        finally:
            if next(closings) == 0:
                raise RuntimeError("not finished")

    result = measure(make, time)
    assert result.rate.value == pytest.approx(100, rel=1e-3)
    assert codes(result) == ["restart-not-timed"]


@pytest.mark.parametrize(("silent_seconds", "shown"), [(0.01, False), (5.0, True)])
def test_a_restart_that_outlasts_the_budget_shows_stacks_only_after_a_long_silence(
    monkeypatch, silent_seconds, shown
):
    run = _InlineTrial.run

    def late_at_a_restart(trial, order):
        if order.restart:
            raise OutOfTimeError(silent_seconds, "the stacks")
        return run(trial, order)

    monkeypatch.setattr(_InlineTrial, "run", late_at_a_restart)
    time = FakeTime()
    result = measure(paced(time), time)
    (message,) = [each.message for each in result.warnings if each.code == "restart-not-timed"]
    assert message.endswith("\n\nthe stacks" if shown else "A longer one may help.")


def test_an_iterator_that_ends_before_the_length_asked_for_says_so():
    time = FakeTime()
    cases = sweep(paced(time, 50)(), time, length=Length(epochs=3), most_trials=1)
    assert "cut-short" in codes(cases[0])


def test_an_empty_source_is_an_error():
    with pytest.raises(DataError, match="empty"):
        measure(list, FakeTime())


def test_items_too_slow_for_the_budget_fail_the_case_and_say_what_to_do():
    time = FakeTime()
    result = measure(lambda: paced(time)(3), time, budget=2)
    assert result.status == "failed"
    assert "longer --budget" in result.reason


@pytest.mark.parametrize("has_epochs_option", [True, False])
def test_a_warning_advises_no_option_that_its_command_lacks(has_epochs_option):
    time = FakeTime()

    def make():
        time.sleep(1.0)
        for number in range(10**6):
            time.sleep(0.1 if number < 10 else 0.01)
            yield number

    result = measure(make, time, length=Length(items=300), has_epochs_option=has_epochs_option)
    assert codes(result) == ["large-warm-up", "restart-not-counted"]
    for warning in result.warnings:
        assert ("--epochs 2" in warning.message) == has_epochs_option
        assert warning.message.endswith("A longer --budget may help.") != has_epochs_option
