"""The rate of scheduled sources, through the whole engine, on a fake clock."""

import itertools
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.accuracy.schedules import BATCH, SCHEDULES, Schedule, chain, forever, items
from feedrate.agent.timeline.marks import Length
from tests.timing.fakes import codes, measure_schedule


def holds(result, truth):
    return result.rate.low <= truth <= result.rate.high


@pytest.mark.parametrize("trap", SCHEDULES)
def test_each_trap_gives_the_true_rate_inside_its_interval(trap):
    result = measure_schedule(SCHEDULES[trap])
    assert result.rate.value == pytest.approx(SCHEDULES[trap].rate, rel=0.002)
    assert holds(result, SCHEDULES[trap].rate)
    assert "not-steady" not in codes(result)


def test_intervals_cover_the_truth_under_planted_noise():
    schedules = itertools.islice(itertools.cycle(SCHEDULES.values()), 100)
    covered = [
        holds(measure_schedule(schedule, noise=0.04, seed=seed), schedule.rate)
        for seed, schedule in enumerate(schedules)
    ]
    assert sum(covered) >= 90


gaps = st.floats(0.003, 0.05)


@given(gap=gaps, slowness=st.floats(0, 8), warmup_seconds=st.floats(0.05, 2))
def test_a_slow_or_fast_start_of_any_length_is_cut(gap, slowness, warmup_seconds):
    count = min(int(warmup_seconds / (gap * slowness + 1e-4)), 3000)
    schedule = Schedule(lambda _: chain(items(gap * slowness, count), items(gap)), BATCH / gap)
    assert measure_schedule(schedule).rate.value == pytest.approx(schedule.rate, rel=0.01)


@given(gap=gaps, stall=st.floats(0.02, 0.8), between_seconds=st.floats(0, 1.5))
def test_a_stall_of_any_period_counts_in_full(gap, stall, between_seconds):
    count = int(between_seconds / gap)
    rate = (count + 1) * BATCH / (count * gap + stall)
    schedule = Schedule(lambda _: forever(items(gap, count), items(stall, 1)), rate)
    assert measure_schedule(schedule).rate.value == pytest.approx(rate, rel=0.02)


@given(
    gap=gaps,
    restart=st.floats(0, 1),
    epoch_seconds=st.floats(0.01, 30),
    last=st.integers(1, BATCH),
)
def test_restarts_and_a_short_last_batch_count_for_epochs_of_any_length(
    gap, restart, epoch_seconds, last
):
    count = int(epoch_seconds / gap)
    epoch = [(restart + gap, BATCH), *items(gap, count), (gap, last)]
    rate = ((count + 1) * BATCH + last) / (restart + (count + 2) * gap)
    result = measure_schedule(Schedule(lambda _: epoch, rate, length=len(epoch)))
    assert result.rate.value == pytest.approx(rate, rel=0.015)
    assert result.epoch_restart_seconds == pytest.approx(restart + gap, rel=0.001)


def test_a_stall_seen_only_once_is_not_taken_for_a_warm_up():
    schedule = Schedule(lambda _: forever(items(0.005, 499), items(0.505, 1)), 500 * BATCH / 3)
    result = measure_schedule(schedule)
    assert result.rate.value == pytest.approx(schedule.rate, rel=0.02)
    assert result.wait_seconds.max == pytest.approx(0.505, rel=0.001)


def test_a_buffer_that_runs_out_late_in_the_first_trial_is_not_timed():
    schedule = Schedule(lambda _: chain(items(0.001, 3500), items(0.01)), BATCH / 0.01)
    assert measure_schedule(schedule).rate.value == pytest.approx(schedule.rate, rel=0.002)


def test_a_trial_that_drains_its_buffer_slowly_does_not_count_the_rest_of_it():
    drains = iter([1e-6, 1e-6, 1e-6, 1e-6, 1e-6, 1e-4])

    def epoch(_):
        return chain(items(next(drains, 1e-6), 1200), items(0.005))

    trials = measure_schedule(Schedule(epoch, 0)).trials
    assert [trial.rate for trial in trials] == pytest.approx([BATCH / 0.005] * 5, rel=0.002)


@pytest.mark.parametrize(
    ("fast", "slow"),
    [((0.01, 180), (0.05, 20)), ((0.005, 100), (0.015, 100)), ((0.005, 200), (0.015, 200))],
)
def test_slow_phases_that_recur_are_not_taken_for_a_warm_up(fast, slow):
    rate = (fast[1] + slow[1]) * BATCH / (fast[0] * fast[1] + slow[0] * slow[1])
    result = measure_schedule(Schedule(lambda _: forever(items(*fast), items(*slow)), rate))
    assert holds(result, rate)
    assert result.rate.value == pytest.approx(rate, rel=0.03)


@pytest.mark.parametrize("steps", [17, 20])
def test_a_stall_that_fills_half_a_short_trial_is_not_the_whole_window(steps):
    schedule = Schedule(lambda _: forever(items(1, 1), items(0.001, 15)), 16 * BATCH / 1.015)
    result = measure_schedule(schedule, length=Length(items=steps))
    assert holds(result, schedule.rate)
    assert {"rare-stalls", "not-steady"} & set(codes(result))


def test_one_epoch_whose_first_half_was_cut_gives_its_whole_rate_too():
    schedule = Schedule(lambda _: [*items(0.003, 30), *items(0.012, 30)], 0)
    (warning,) = measure_schedule(schedule, length=Length(epochs=1)).warnings
    assert warning.code == "large-warm-up"
    assert f"{59 * BATCH / 0.447:,.1f}" in warning.message


def test_a_full_buffer_before_very_slow_items_is_cut():
    schedule = Schedule(lambda _: chain(items(0.05, 20), items(0.45)), BATCH / 0.45)
    assert measure_schedule(schedule).rate.value == pytest.approx(schedule.rate, rel=0.002)


def test_a_mild_stall_that_short_trials_would_all_miss_makes_them_longer():
    schedule = Schedule(lambda _: forever(items(0.004, 600), items(0.055, 1)), 601 * BATCH / 2.455)
    assert holds(measure_schedule(schedule), schedule.rate)


def test_restarts_of_several_seconds_still_leave_room_for_an_interval():
    schedule = Schedule(lambda _: [*items(3.52, 1), *items(0.02, 24)], 25 * BATCH / 4)
    assert holds(measure_schedule(schedule), schedule.rate)


@pytest.mark.parametrize("seconds", [0.8, 1.5, 2, 2.5])
def test_a_trial_that_ends_just_after_a_row_group_is_not_that_one_wait(seconds):
    schedule = Schedule(lambda _: forever(items(1, 1), items(5e-6, 4999)), 5000 * BATCH / 1.025)
    result = measure_schedule(schedule, length=Length(seconds=seconds))
    assert holds(result, schedule.rate)
    assert result.rate.value == pytest.approx(schedule.rate, rel=0.5)


def test_a_costly_restart_makes_the_first_trial_look_for_the_end_of_an_undeclared_epoch():
    schedule = Schedule(lambda _: [*items(1.005, 1), *items(0.005, 1199)], 1200 * BATCH / 7)
    result = measure_schedule(schedule)
    assert result.rate.value == pytest.approx(schedule.rate, rel=0.002)
    assert result.epoch_records == 1200 * BATCH


def test_a_restart_that_cannot_be_folded_in_is_reported():
    result = measure_schedule(Schedule(lambda _: chain(items(1.0, 1), items(0.005)), 0))
    assert "restart-not-counted" in codes(result)
    assert result.epoch_restart_seconds == pytest.approx(1.0, rel=0.001)


def test_an_endless_generator_has_no_epoch_restart():
    result = measure_schedule(Schedule(lambda _: items(0.005), 0))
    assert {each.epoch_restart_seconds for each in (result, *result.trials)} == {None}
    assert result.unmeasured["epoch_restart_seconds"] == "no epoch was seen to end"


def test_the_clump_that_workers_deliver_after_a_restart_is_credited():
    clumps = [*items(0.1, 1), *items(0, 3)] * 119
    epoch = [*items(0.6, 1), *items(0, 3), *clumps]
    schedule = Schedule(lambda _: epoch, 480 * BATCH / 12.5, length=480)
    assert measure_schedule(schedule).rate.value == pytest.approx(schedule.rate, rel=0.001)


def test_random_stalls_are_not_dropped_and_widen_the_interval():
    def schedule(seed):
        draws = random.Random(seed)

        def epoch(_):
            return ((0.005 + 0.3 * (draws.random() < 0.005), BATCH) for _ in itertools.count())

        return Schedule(epoch, BATCH / 0.0065)

    results = [measure_schedule(schedule(seed)) for seed in range(20)]
    mean = sum(result.rate.value for result in results) / len(results)
    assert mean == pytest.approx(BATCH / 0.0065, rel=0.04)
    assert sum(result.rate.low is None or holds(result, BATCH / 0.0065) for result in results) >= 17


@pytest.mark.parametrize("step", [1e-5, -4e-6])
def test_a_rate_that_never_settles_is_reported_as_such(step):
    def epoch(_):
        return ((max(0.012 + n * step, 1e-4), BATCH) for n in itertools.count())

    assert "not-steady" in codes(measure_schedule(Schedule(epoch, 0)))


def test_the_warm_up_first_item_and_waits_are_each_reported_apart():
    result = measure_schedule(SCHEDULES["slow-start"])
    assert result.first_item_seconds == pytest.approx(0.03, rel=0.001)
    assert result.warmup_seconds == pytest.approx(29 * 0.03, rel=0.01)
    assert result.wait_seconds.max == pytest.approx(0.005, rel=0.001)


def test_waits_keep_the_slow_half_of_a_bursty_source():
    waits = measure_schedule(SCHEDULES["bursts"]).wait_seconds
    assert waits.p99 == pytest.approx(0.035, rel=0.001)
    assert waits.p50 in (pytest.approx(0.005, rel=0.001), pytest.approx(0.035, rel=0.001))


def test_a_restart_is_in_the_rate_and_not_among_the_waits():
    result = measure_schedule(SCHEDULES["epoch-restarts"])
    assert result.epoch_restart_seconds == pytest.approx(0.32, rel=0.001)
    assert result.wait_seconds.max == pytest.approx(0.02, rel=0.001)
    assert result.items_per_second == pytest.approx(20, rel=0.001)
    assert result.bytes_per_second == pytest.approx(result.rate.value * 16)
