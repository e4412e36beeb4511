"""A pause that comes later than a short trial lasts, in every command. On a fake clock."""

import itertools
import random

import pytest

from benchmarks.accuracy.schedules import BATCH, Schedule, chain, forever, items, shards
from feedrate.api import report
from feedrate.model.run import Run
from feedrate.runners.inline import _InlineTrial
from feedrate.runners.runner import OutOfTimeError
from feedrate.timing.pairing import SIDE_COVER_SHARE
from tests.diagnosis.test_investigation import investigate
from tests.timing.fakes import FakeTime, codes, measure_schedule, sweep
from tests.timing.test_pairing import Bench

GAP = 0.02
FULL_RATE = BATCH / GAP


def holds(estimate, truth):
    return estimate.low <= truth <= estimate.high


def sharded(time, after=10.0, pause=5.0, gap=GAP):
    """An item takes `gap`, and a shard holds as many as take `after` at the usual gap."""

    def make(pause=pause):
        for number in itertools.count(1):
            time.sleep(gap)
            yield number
            if number % round(after / GAP) == 0:
                time.sleep(pause)

    return make


@pytest.mark.parametrize("pause", [0.06, 0.3, 1, 2.5, 5])
@pytest.mark.parametrize("after", [0.7, 2, 3.5, 4.5, 5.8, 7, 10, 11.9])
def test_a_pause_that_begins_within_the_covered_stretch_counts_in_full(after, pause):
    schedule = shards(after, pause, GAP)
    result = measure_schedule(schedule)
    assert result.rate.value == pytest.approx(schedule.rate, rel=0.01)
    assert holds(result.rate, schedule.rate)
    assert result.wait_seconds.max == pytest.approx(pause + GAP, rel=0.001)
    assert result.covered_seconds >= 12


def test_the_interval_holds_the_truth_wherever_a_trial_starts_in_a_noisy_shard():
    draws, held = random.Random(0), []
    for seed in range(40):
        first, pause = draws.uniform(1, 10), draws.uniform(0.2, 3.5)
        whole = shards(draws.uniform(first, 30), pause, GAP)
        start = [*items(GAP, round(first / GAP)), *items(pause + GAP, 1)]
        schedule = Schedule(lambda n, start=start, w=whole: chain(start, w.epoch(n)), whole.rate)
        held.append(holds(measure_schedule(schedule, noise=0.03, seed=seed).rate, whole.rate))
    assert sum(held) >= 38


def test_a_pause_that_was_seen_once_may_never_come_again():
    once = Schedule(lambda _: chain(items(GAP, 200), items(3, 1), items(GAP)), FULL_RATE)
    result = measure_schedule(once)
    assert result.rate.value == pytest.approx(0.75 * FULL_RATE, rel=0.02)
    assert holds(result.rate, FULL_RATE)
    assert "paused for 3 s after 3.98 s, once" in result.warnings[0].message


def test_a_mild_warm_up_gives_the_first_pause_no_more_weight():
    whole = shards(10, 5, GAP)
    start = [*items(1.03 * GAP, 200), *items(GAP, 299), *items(5 + GAP, 1)]
    result = measure_schedule(Schedule(lambda n: chain(start, whole.epoch(n)), whole.rate))
    assert result.rate.value == pytest.approx(whole.rate, rel=0.01)


def test_a_pause_among_the_first_items_is_a_warm_up():
    compiling = Schedule(lambda _: chain(items(GAP, 3), items(3, 1), items(GAP)), FULL_RATE)
    result = measure_schedule(compiling)
    assert (result.rate.value, codes(result)) == (pytest.approx(FULL_RATE, rel=0.002), [])


@pytest.mark.parametrize(
    "shard",
    [
        pytest.param([*items(GAP, 400), *[*items(1, 1), *items(GAP, 2)] * 4], id="four workers"),
        pytest.param([*[*items(0, 19), *items(0.4, 1)] * 12, *items(3, 1)], id="row groups"),
        pytest.param([*items(GAP, 350), *items(5 * GAP, 30)], id="a slow phase"),
    ],
)
def test_a_pause_of_another_shape_counts_too(shard):
    truth = len(shard) * BATCH / sum(seconds for seconds, _ in shard)
    rate = measure_schedule(Schedule(lambda _: forever(shard), truth)).rate
    assert holds(rate, truth)
    assert rate.value == pytest.approx(truth, rel=0.04)


@pytest.mark.parametrize("is_declared", [False, True])
@pytest.mark.parametrize("place", [0.3, 0.8, 1.0])
@pytest.mark.parametrize("seconds", [5, 9, 11.5])
def test_a_pause_in_an_epoch_that_ends_late_counts(seconds, place, is_declared):
    epoch = list(items(GAP, round(seconds / GAP)))
    epoch[round(place * len(epoch)) - 1] = (1 + GAP, BATCH)
    truth = len(epoch) * BATCH / (seconds + 1)
    rate = measure_schedule(Schedule(lambda _: epoch, truth, len(epoch) * is_declared)).rate
    assert holds(rate, truth)
    assert rate.value == pytest.approx(truth, rel=0.02)


def test_a_buffer_that_outlasts_the_short_trials_is_not_timed():
    schedule = Schedule(lambda _: chain(items(GAP / 5, 1200), items(GAP)), FULL_RATE)
    assert measure_schedule(schedule).rate.value == pytest.approx(FULL_RATE, rel=0.002)


def test_a_source_whose_epoch_ends_early_is_not_run_on():
    result = measure_schedule(Schedule(lambda _: items(GAP, 25), FULL_RATE))
    assert sum(trial.seconds for trial in result.trials) < 11


def test_each_case_of_a_sweep_meets_its_own_pause_and_its_step_waits_for_it():
    time = FakeTime()
    paused, even = sweep(sharded(time, gap=0), time, [{"pause": 5}, {"pause": 0}], step_seconds=GAP)
    assert [paused.stall_share, even.stall_share] == pytest.approx([1 / 3, 0], abs=0.003)
    assert time.seconds - 1000 <= 40


@pytest.mark.parametrize("format_name", ["text", "markdown", "html"])
@pytest.mark.parametrize(("cases", "said"), [(1, "15.0 s unbroken"), (2, "the first 15.0 s")])
def test_every_report_says_how_long_a_stretch_it_covers(format_name, cases, said):
    results = [measure_schedule(shards(10, 5, 0.025))] * cases
    run = Run(command=["feedrate", "measure"], results=results)
    assert said in " ".join(report.render(run, format_name).decode().split())


def test_the_interval_allows_for_the_restarts_of_an_epoch_whose_end_is_out_of_reach():
    epoch = [*items(2 + GAP, 1), *items(GAP, 799)]
    rate = measure_schedule(Schedule(lambda _: epoch, 0)).rate
    assert holds(rate, FULL_RATE)
    assert holds(rate, 800 * BATCH / 18)


def test_the_interval_allows_for_a_warm_up_of_a_source_that_cannot_be_started_again():
    time = FakeTime()

    def once():
        for gap in [3 * GAP] * 20 + [GAP] * 150:
            time.sleep(gap)
            yield gap

    (result,) = sweep(once, time, restartable=False)
    assert holds(result.rate, 1 / GAP)
    assert holds(result.rate, 169 / (207 * GAP))


def falling_silent(monkeypatch, trial_number, after_chunks, seconds):
    """As a process does whose budget ends in a wait. An inline trial would sit the wait out."""
    run, numbers = _InlineTrial.run, itertools.count(1)

    def silent(trial, order):
        if order.restart or next(numbers) != trial_number:
            yield from run(trial, order)
            return
        yield from itertools.islice(run(trial, order), after_chunks)
        raise OutOfTimeError(seconds, "")

    monkeypatch.setattr(_InlineTrial, "run", silent)
    return measure_schedule(Schedule(lambda _: items(GAP), FULL_RATE))


def test_a_pause_that_outlasts_the_budget_gives_no_rate(monkeypatch):
    result = falling_silent(monkeypatch, 1, 44, 8.5)
    assert (result.status, result.rate) == ("failed", None)
    assert "longer --budget" in result.reason


def test_a_later_trials_silence_is_in_the_rate(monkeypatch):
    result = falling_silent(monkeypatch, 4, 2, 5.0)
    assert result.rate.value == pytest.approx(0.75 * FULL_RATE, rel=0.02)
    assert holds(result.rate, FULL_RATE)
    assert "possible-hang" in codes(result)


def compared(old, new, busy=False):
    bench = Bench(busy)
    sides = sharded(bench.time, **old), sharded(bench.time, **new)
    pairing = bench.pairing(*sides, budget=60, cover_share=SIDE_COVER_SHARE, max_slowdown=0.05)
    pairing.run()
    assert bench.seconds <= 60
    return pairing


@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.parametrize(("after", "pause"), [(2, 1), (3.2, 0.5), (6, 2), (10, 5), (11.5, 2)])
def test_a_candidate_that_adds_a_pause_fails_the_gate(after, pause, busy):
    pairing = compared({"pause": 0}, {"after": after, "pause": pause}, busy)
    found, truth = pairing.comparison(), after / (after + pause)
    assert (found.verdict, found.gate) == ("slower", "failed")
    assert found.speedup.value == pytest.approx(truth, rel=0.02)
    assert found.candidate_rate.value == pytest.approx(truth / GAP, rel=0.02)


def test_a_pause_too_long_to_see_twice_leaves_the_gate_undecided():
    found = compared({"pause": 0}, {"after": 11, "pause": 12}).comparison()
    assert (found.gate, found.more_seconds) == ("undecided", 60)
    assert holds(found.speedup, 11 / 23)


def test_a_candidate_that_pays_a_little_to_be_rid_of_a_pause_is_faster():
    found = compared({}, {"pause": 0, "gap": 1.1 * GAP}).comparison()
    assert (found.verdict, found.gate) == ("faster", "passed")


def test_a_pause_that_both_sides_have_is_no_difference():
    found = compared({}, {}).comparison()
    assert (found.verdict, found.gate) == ("same", "passed")


def test_a_slower_side_is_not_credited_for_a_pause_that_it_has_yet_to_reach():
    found = compared({}, {"gap": 1.25 * GAP}).comparison()
    assert holds(found.speedup, 15 / 17.5)
    assert found.gate != "passed"


def test_a_candidate_that_adds_a_costly_restart_to_a_long_epoch_does_not_pass():
    bench = Bench()

    def restarting():
        bench.time.sleep(2)
        yield from bench.paced(GAP)()

    goal = {"budget": 60, "cover_share": SIDE_COVER_SHARE, "max_slowdown": 0.05}
    assert bench.compare(bench.paced(GAP), restarting, **goal).gate == "undecided"


@pytest.mark.parametrize("is_real", [False, True])
@pytest.mark.parametrize(("after", "pause"), [(10, 5), (25, 5), (10, 0)])
def test_a_diagnosis_waits_for_a_pause_before_it_finds_nothing_to_fix(after, pause, is_real):
    time = FakeTime()
    step = {"step": lambda _: time.sleep(GAP)} if is_real else {"step_seconds": GAP}
    diagnosis = investigate(time, sharded(time, after, pause, gap=1e-5), **step).diagnosis()
    assert diagnosis.verdict == ("input-bound" if pause else "not-input-bound")
    assert diagnosis.stall_share == pytest.approx(pause / (after + pause), abs=0.04)
    assert not any(finding.proof for finding in diagnosis.findings)
    assert time.seconds - 1000 <= 55


@pytest.mark.parametrize(("spread", "is_flagged"), [(0.0, True), (0.06, False)])
def test_one_trials_small_trend_is_the_machines_where_all_trials_differ_by_more(spread, is_flagged):
    time, slowness = FakeTime(), itertools.cycle([1, 1 + spread, 1 - spread])

    def make():
        began, gap = time.now(), GAP * next(slowness)
        for number in itertools.count():
            seconds = time.now() - began
            time.sleep(gap * (1 if seconds < 6.2 else 1.2 if seconds < 9 else 1.17))
            yield number

    assert ("not-steady" in codes(sweep(make, time)[0])) == is_flagged
