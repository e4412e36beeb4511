"""The rounds' logic and its report, with a fake clock for each rank."""

import contextlib
import io
import itertools
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedrate.agent.case import Case, Process, Rank
from feedrate.agent.errors import UsageError
from feedrate.agent.loaders import pipeline
from feedrate.agent.messages import Answer
from feedrate.agent.timeline.marks import Length
from feedrate.agent.trial.sources import LiveSource
from feedrate.cluster.cluster_runner import NodeLostError, RemoteClock, RemoteTrial
from feedrate.cluster.protocol import RankReport
from feedrate.cluster.rank_groups import RankGroup
from feedrate.cluster.rounds import Rounds, run_interleaved
from feedrate.cluster.totals import curve
from feedrate.model.cluster import Cluster, Node
from feedrate.model.run import Run
from feedrate.report import text
from feedrate.runners.inline import InlineRunner
from feedrate.runners.machine import describe_machine
from feedrate.runners.resources import Readings, Usage
from feedrate.runners.runner import OutOfTimeError
from feedrate.timing.goal import Goal
from feedrate.timing.observer import Observer
from tests.timing.fakes import FakeTime, codes


class FakeCluster:
    """`make(time, rank, world_size)` gives a rank's source. Every round starts at 1,000 s."""

    def __init__(self, make, starts=float("inf")):
        self.make, self.starts = make, starts

    @contextlib.contextmanager
    def start(self, case, allowance_seconds):
        self.starts -= 1
        if self.starts < 0:
            raise NodeLostError(1, "The node n1 was lost.")
        time = FakeTime()

        def source(rank, world_size):
            return self.make(time, rank, world_size)

        runner = InlineRunner(lambda case: pipeline.build(source, {}, case), time.clock)
        with runner.start(case, allowance_seconds) as trial:
            prepare = trial.prepare
            trial.prepare = lambda: replace(prepare(), node=f"n{case.rank.node}")
            yield trial


def outcomes(make, sizes, length=None, runner=None, **options):
    runner = runner or FakeCluster(make)
    groups = [
        RankGroup(Case(f"case {number}", LiveSource(None), **options), size, size)
        for number, size in enumerate(sizes)
    ]
    goal = Goal(20.0, length, most_trials=5, has_epochs_option=True)
    cases = [Rounds(group, goal, runner, Observer()) for group in groups]
    run_interleaved(cases)
    return [each.outcome() for each in cases]


def paced(time, rate, items=None):
    """`rate` is given the seconds since the round began."""
    for number in itertools.islice(itertools.count(), items):
        time.sleep(1 / rate(time.seconds - 1000))
        yield number


def drawn(measured):
    cluster = Cluster(
        address="auto",
        nodes=[],
        clock_error_seconds=0.001,
        spreads=[spread for _, spread in measured],
        curves=[curve("", measured)],
    )
    results = [result for result, _ in measured]
    run = Run(command=[], started="", machine=describe_machine(None), results=results)
    text.draw(replace(run, cluster=cluster), file := io.StringIO())
    return " ".join(file.getvalue().split())


def test_the_total_is_the_sum_and_the_slowest_rank_sets_the_synchronous_rate():
    rates = [100, 100, 40]
    measured = outcomes(lambda time, rank, _: paced(time, lambda _: rates[rank]), [3])
    ((result, spread),) = measured
    assert result.rate.value == pytest.approx(240, rel=1e-3)
    assert [each.rate.value for each in spread.nodes] == pytest.approx(rates, rel=1e-3)
    assert [each.straggler for each in spread.ranks] == [False, False, True]
    assert spread.synchronous_rate.value == pytest.approx(120, rel=1e-3)
    assert "Stragglers: rank 2 on n2 (40.0/s)." in drawn(measured)


def test_the_time_in_which_a_rank_has_the_storage_to_itself_is_left_out():
    def make(time, rank, _):
        time_alone = 3.0

        def source():
            time.sleep(time_alone * rank)
            yield from paced(time, lambda at: 100 if at < time_alone else 50)

        return source()

    ((result, _),) = outcomes(make, [2])
    assert result.rate.value == pytest.approx(100, rel=0.01)


def test_the_time_after_the_first_rank_has_ended_is_left_out():
    def make(time, rank, _):
        return paced(time, lambda at: 300 if at > 1 else (200, 100)[rank])

    ((result, _),) = outcomes(make, [2], Length(items=200))
    assert result.rate.value == pytest.approx(300, rel=0.01)
    assert {trial.items for trial in result.trials} == {200}


@pytest.mark.parametrize("items", [7, 60, 150])
def test_bursts_and_epoch_restarts_are_counted_on_every_rank(items):
    def make(time, rank, _):
        time.sleep(0.1 + 0.05 * rank)
        for number in range(items * 5):
            time.sleep(0.05 * (number % 5 == 0))
            yield number

    ((result, _),) = outcomes(make, [2])
    truth = sum(items * 5 / (0.05 * items + restart) for restart in (0.1, 0.15))
    assert result.rate.value == pytest.approx(truth, rel=0.02)


@pytest.mark.parametrize("slower", [1.3, 1.8, 2.5, 5])
def test_two_epochs_are_not_advised_where_they_were_asked_for(slower):
    def make(time, rank, _):
        time.sleep(0.05)
        yield from paced(time, lambda _: 100 / slower**rank, items=20)

    ((result, _),) = outcomes(make, [2], Length(epochs=2))
    said = " ".join(each.message for each in result.warnings)
    assert "--epochs 2" not in said
    assert "no epoch was seen to end" not in said


def test_ranks_that_never_ran_together_are_said_to():
    def make(time, rank, _):
        return paced(time, lambda at: 0.5 if rank and at < 1 else 100)

    ((result, spread),) = outcomes(make, [2], Length(items=20))
    assert "no-common-window" in codes(result)
    assert spread.window_seconds is None


def test_a_slowest_rank_that_never_settles_is_named_although_the_others_do():
    def make(time, rank, _):
        return paced(time, lambda at: 100 / (1 + at) if rank == 2 else 100)

    ((result, _),) = outcomes(make, [3])
    (message,) = [each.message for each in result.warnings if each.code == "not-steady"]
    assert message.startswith("Rank 2, the slowest")


def test_a_rank_that_waits_for_a_failed_one_does_not_hide_the_failure():
    def start(case, allowance_seconds):
        def prepare():
            raise UsageError("It lacks a package.") if case.rank.index else OutOfTimeError(20, "")

        return contextlib.nullcontext(SimpleNamespace(prepare=prepare))

    with pytest.raises(UsageError, match="lacks a package"):
        outcomes(None, [2], runner=SimpleNamespace(start=start))


@pytest.mark.parametrize(
    ("start", "silent_seconds", "status", "words"),
    [
        (2, 12.0, "failed", "seems to hang"),
        (2, 1.0, "failed", "delivered too little"),
        (4, 12.0, "failed", "seems to hang"),
        (4, 4.0, "ok", "may hang at times"),
    ],
)
def test_a_silent_rank_is_named_in_a_failure_or_a_warning(start, silent_seconds, status, words):
    cluster, starts = FakeCluster(shared), itertools.count(1)

    @contextlib.contextmanager
    def falling_silent(case, allowance_seconds):
        with cluster.start(case, allowance_seconds) as trial:
            if next(starts) == start:
                trial.prepare = Mock(side_effect=OutOfTimeError(silent_seconds, "Rank 1 waits."))
            yield trial

    ((result, _),) = outcomes(None, [2], runner=SimpleNamespace(start=falling_silent))
    said = result.reason or result.warnings[0].message
    assert result.status == status
    assert words in said
    assert said.endswith("Rank 1 waits.")


def test_what_a_later_engine_lacks_is_found_before_anything_is_measured():
    def lacking(*_):
        raise UsageError("It lacks a package.")

    cases = [
        Rounds(
            RankGroup(Case(name, LiveSource(None), process=Process(framework=name)), 2, 2),
            Goal(20.0),
            FakeCluster(make),
            Observer(),
        )
        for name, make in (("torch", shared), ("tensorflow", lacking))
    ]
    with pytest.raises(UsageError, match="lacks a package"):
        run_interleaved(cases)
    assert cases[0].rounds == []


def shared(time, _, world_size):
    return paced(time, lambda _: min(50, 200 / world_size))


def test_the_curve_levels_off_where_the_shared_limit_is_reached():
    measured = outcomes(shared, [1, 2, 4, 8])
    found = curve("", measured)
    assert (found.knee.nodes, found.plateau_rate) == (4, pytest.approx(200, rel=0.01))
    assert [each.efficiency for each in found.points] == pytest.approx([1, 1, 1, 0.5], rel=0.01)
    assert "levels off at 200 records/s, from 4 nodes" in drawn(measured)
    assert curve("", measured[:3]).knee is None


def test_accelerators_are_fed_only_as_far_as_was_seen_and_an_estimate_is_marked():
    def prefetching(time, _, world_size):
        for number in itertools.count():
            time.sleep(max(1000 + number * world_size / 200 - time.seconds, 0))
            yield number

    # Each takes 40 a second, so the storage's 200 keep five busy.
    measured = outcomes(prefetching, [2, 8], step_seconds=0.025)
    assert [result.utilisation for result, _ in measured] == pytest.approx([1, 5 / 8], rel=0.01)
    found = curve("", measured)
    assert (found.accelerators_fed, found.accelerators_estimate) == (2, 5)
    assert "it feeds 5: unproven" in drawn(measured)
    assert "at least 2 accelerators" in drawn(measured[:1])


def test_a_loss_fails_one_case_and_the_others_keep_the_rounds_they_had():
    results = [each for each, _ in outcomes(None, [2, 2], runner=FakeCluster(shared, starts=4))]
    failed, kept = sorted(results, key=lambda each: each.status)
    assert (failed.status, failed.reason) == ("failed", "The node n1 was lost.")
    assert kept.rate.value == pytest.approx(100, rel=0.01)
    assert "node-lost" in codes(kept)


delays = st.floats(0, 5)


@given(st.floats(-1e6, 1e6), st.lists(st.tuples(delays, delays), min_size=1, max_size=20))
def test_a_clock_is_placed_within_its_stated_error_however_wrong_it_is(ahead, trips):
    clock = RemoteClock()
    for now, (out, back) in enumerate(trips):
        clock.add(now, now + out + ahead, now + out + back)
    assert abs(clock.offset_seconds + ahead) <= clock.error_seconds + 1e-6
    assert clock.error_seconds == pytest.approx(min(map(sum, trips)) / 2, abs=1e-6)


@pytest.mark.parametrize("pausing_ranks", [1, 2])
@pytest.mark.parametrize(("after", "pause"), [(2, 1), (4.5, 1), (7, 2), (10, 3)])
def test_a_pause_that_only_a_long_round_meets_is_in_the_total(after, pause, pausing_ranks):
    def make(time, rank, _):
        while True:
            yield from paced(time, lambda _: 50, round(50 * after))
            time.sleep(pause * (rank < pausing_ranks))

    ((result, _),) = outcomes(make, [2])
    truth = 100 - pausing_ranks * 50 * pause / (after + pause)
    assert result.rate.value == pytest.approx(truth, rel=0.05)
    assert result.rate.low < truth < result.rate.high
    assert result.covered_seconds >= 12


def test_every_time_in_a_nodes_counters_is_put_on_the_controllers_clock():
    runner = SimpleNamespace(nodes=[Node("id", "host", "address")], offset_seconds=lambda _: -90.0)
    trial = RemoteTrial(runner, Rank(0, 1, 0))
    usage = Usage(disk_bytes=Readings([100.0, 102.0], [0, 8]), began_at=101.0)
    trial.take(RankReport(0, Answer(None), 2.0, usage))
    trial.answer()
    assert (trial.usage.disk_bytes.at, trial.usage.began_at) == ([10.0, 12.0], 11.0)
