"""What the rounds add up to: a group's total, its spread over nodes and ranks, and the curve of
totals over sizes, with where it levels off and the accelerators that it feeds."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean, median, median_high

import numpy as np

from feedrate.cluster.common_window import Round, SharedRecording
from feedrate.cluster.rank_groups import RankGroup
from feedrate.model.cluster import FED_UTILISATION, Curve, CurvePoint, NodeRate, RankRate, Spread
from feedrate.model.result import Caveat, Estimate, Result
from feedrate.timing import caveats, reducer
from feedrate.timing.goal import Goal
from feedrate.timing.intervals import rate_estimate, scaled
from feedrate.timing.steady_state import Sustained
from feedrate.timing.timeline import Floats

# A straggler is below this share of the median, overall and in most rounds.
STRAGGLER_SHARE = 0.9
# Beyond this many ranks, their trials' series would be most of the run file.
MOST_RANKS_WITH_SERIES = 64
# A point is the knee if no larger size gains this much on it...
WORTHWHILE_GAIN = 1.1
# ...although one is at least this much larger, so that a gain would have shown.
TELLING_GROWTH = 1.3


class _Table:
    """A row for each round, and a column for each rank."""

    def __init__(self, rounds: Sequence[Round]) -> None:
        self.found = [[_sustained(each) for each in round_.recordings] for round_ in rounds]
        self.rates = np.array([[each.rate for each in row] for row in self.found])
        self.items = np.array([[each.items_per_second for each in row] for row in self.found])
        self._edges = np.array([[each.window.edge_share for each in row] for row in self.found])
        missed = [[each.missed for each in round_.recordings] for round_ in rounds]
        self._lows = np.array(
            [[each.low_factor * each.restart_factor for each in row] for row in missed]
        )
        self._highs = np.array([[each.high_factor for each in row] for row in missed])

    def total(self, ranks: list[int] | slice) -> Estimate:
        """The ranks of a round are not independent, so the interval is over the rounds."""
        rates = self.rates[:, ranks]
        edges = np.average(self._edges[:, ranks], axis=1, weights=rates)
        low, high = (
            np.average(each[:, ranks], weights=rates) for each in (self._lows, self._highs)
        )
        rate = rate_estimate(rates.sum(axis=1).tolist(), float(np.median(edges)))
        return scaled(rate, 1.0, float(low), float(high))

    def synchronous(self) -> Estimate:
        """A step takes one item from every rank, so the slowest sets the steps per second."""
        rates = self.items.min(axis=1) * (self.rates / self.items).sum(axis=1)
        edges = self._edges[np.arange(len(rates)), self.items.argmin(axis=1)]
        rate = rate_estimate(rates.tolist(), float(np.median(edges)))
        return scaled(rate, 1.0, float(self._lows.min()), float(self._highs.max()))


def estimate(rounds: Sequence[Round]) -> Estimate:
    return _Table(rounds).total(slice(None))


def summarise(
    group: RankGroup, rounds: Sequence[Round], goal: Goal, earlier: list[Caveat]
) -> tuple[Result, Spread]:
    table = _Table(rounds)
    rate = table.total(slice(None))
    recordings = [each for round_ in rounds for each in round_.recordings]
    # This is a typical rank, whose rates are then replaced by those of all the ranks together.
    pooled = reducer.summarise(group.cases()[0], [*recordings], goal, earlier)
    assert pooled.rate is not None
    trials = [
        replace(
            trial,
            round=index // group.ranks,
            rank=index % group.ranks,
            series=trial.series if group.ranks <= MOST_RANKS_WITH_SERIES else {},
        )
        for index, trial in enumerate(pooled.trials)
    ]
    spread = _spread(group, rounds, table)
    shards = [each.epoch_records for each in spread.ranks if each.epoch_records is not None]
    result = replace(
        pooled,
        settings=group.settings,
        rate=rate,
        items_per_second=rate.value * float(table.items.sum() / table.rates.sum()),
        bytes_per_second=_times(pooled.bytes_per_second, rate.value / pooled.rate.value),
        epoch_records=sum(shards) if len(shards) == group.ranks else None,
        busy_cores=_times(pooled.busy_cores, group.ranks),
        disk_bytes_per_second=_times(pooled.disk_bytes_per_second, group.ranks),
        warnings=[
            *(each for each in pooled.warnings if each.code not in caveats.OF_THE_INTERVAL),
            *_caveats(rounds, table, rate, goal, {each.code for each in pooled.warnings}),
        ],
        trials=trials,
    )
    if result.epoch_records is None:
        result.unmeasured["epoch_records"] = "not every rank reached the end of an epoch"
    return result, spread


def _spread(group: RankGroup, rounds: Sequence[Round], table: _Table) -> Spread:
    by_node: dict[str, list[int]] = {}
    for rank, recording in enumerate(rounds[0].recordings):
        by_node.setdefault(recording.ready.node, []).append(rank)
    means = np.column_stack([table.rates[:, ranks].mean(axis=1) for ranks in by_node.values()])
    nodes = [
        NodeRate(node=node, rate=table.total(ranks), straggler=lags)
        for (node, ranks), lags in zip(by_node.items(), _stragglers(means), strict=True)
    ]
    has_step = group.case.step_seconds is not None
    used = np.array([[1 - each.stall_share for each in row] for row in table.found])
    ranks = [
        RankRate(
            rank=rank,
            node=rounds[0].recordings[rank].ready.node,
            rate=table.total([rank]),
            straggler=lags,
            utilisation=float(used[:, rank].mean()) if has_step else None,
            epoch_records=_shard_records([each.recordings[rank] for each in rounds]),
        )
        for rank, lags in enumerate(_stragglers(table.rates))
    ]
    windows = [each.window_seconds for each in rounds if each.window_seconds]
    return Spread(
        name=group.case.name,
        nodes=nodes,
        ranks=ranks,
        synchronous_rate=table.synchronous(),
        synchronous_utilisation=fmean(used.min(axis=1)) if has_step else None,
        window_seconds=median(windows) if windows else None,
    )


def _stragglers(rates: Floats) -> list[bool]:
    bars = STRAGGLER_SHARE * np.array([median_high(row) for row in rates])
    mostly = (rates < bars[:, None]).mean(axis=0) > 0.5
    return [bool(each) for each in mostly & (rates.mean(axis=0) < bars.mean())]


def _shard_records(recordings: list[SharedRecording]) -> int | None:
    counted = next((each.epoch_records for each in recordings if each.timeline.epochs), None)
    return None if counted is None else round(counted)


def _caveats(
    rounds: Sequence[Round], table: _Table, rate: Estimate, goal: Goal, said: set[str]
) -> Iterator[Caveat]:
    """What holds for most ranks has been `said`. But the slowest alone sets the pace."""
    rank = int(table.items.mean(axis=0).argmin())
    pairs: caveats.Pairs = [
        (each.recordings[rank], row[rank]) for each, row in zip(rounds, table.found, strict=True)
    ]
    for caveat in caveats.find(pairs, rate, goal, len(pairs)):
        if caveat.code in caveats.OF_THE_INTERVAL:
            yield caveat
        elif caveat.code not in said:
            yield replace(caveat, message=f"Rank {rank}, the slowest: {caveat.message}")
    missed = min((each.missed for each in rounds[0].recordings), key=lambda each: each.factor)
    if missed.caveat:
        yield replace(missed.caveat, message=f"Of one rank or more: {missed.caveat.message}")
    if apart := sum(each.window_seconds is None for each in rounds):
        yield Caveat(
            "no-common-window",
            f"In {apart} of {len(rounds)} trials, a rank had ended before another was warm. They "
            "did not compete there, so the total may be too high. Make the trials longer.",
        )


def _sustained(recording: SharedRecording) -> Sustained:
    found = recording.sustained()
    assert found is not None
    return found


def _times(value: float | None, factor: float) -> float | None:
    return None if value is None else value * factor


def curve(name: str, measured: Sequence[tuple[Result, Spread]]) -> Curve:
    ordered = sorted(measured, key=lambda pair: (len(pair[1].ranks), len(pair[1].nodes)))
    rates = [result.rate for result, _ in ordered if result.rate]
    base_rate = rates[0].value / len(ordered[0][1].ranks)
    points = [
        CurvePoint(
            name=spread.name,
            nodes=len(spread.nodes),
            ranks=len(spread.ranks),
            rate=rate,
            efficiency=rate.value / len(spread.ranks) / base_rate,
        )
        for (_, spread), rate in zip(ordered, rates, strict=True)
    ]
    knee = _knee(points)
    fed, estimate = _accelerators(ordered)
    return Curve(
        name=name,
        points=points,
        knee=None if knee is None else points[knee],
        plateau_rate=None if knee is None else _plateau_rate(points[knee:]),
        accelerators_fed=fed,
        accelerators_estimate=estimate,
    )


def _knee(points: list[CurvePoint]) -> int | None:
    for index, point in enumerate(points):
        later = points[index + 1 :]
        if any(each.ranks >= TELLING_GROWTH * point.ranks for each in later) and all(
            each.rate.value < WORTHWHILE_GAIN * point.rate.value for each in later
        ):
            return index
    return None


def _plateau_rate(points: list[CurvePoint]) -> float:
    """Storage that thrashes falls off its plateau again, and those points are left out."""
    rates = [each.rate.value for each in points]
    return fmean(rate for rate in rates if WORTHWHILE_GAIN * rate >= max(rates))


def _accelerators(measured: list[tuple[Result, Spread]]) -> tuple[int | None, int | None]:
    fed, starved = 0, {}
    for result, spread in measured:
        if spread.synchronous_utilisation is None or result.utilisation is None:
            return None, None
        if spread.synchronous_utilisation >= FED_UTILISATION:
            fed = len(spread.ranks)
        else:
            starved[len(spread.ranks)] = result.utilisation * len(spread.ranks)
    starved = {ranks: busy for ranks, busy in starved.items() if ranks > fed}
    if not starved:
        return fed, None
    # The accelerators' worth of data that came is what a shared limit would give to fewer of them.
    fewest = min(starved)
    return fed, max(fed, min(math.floor(starved[fewest] / FED_UTILISATION), fewest - 1))
