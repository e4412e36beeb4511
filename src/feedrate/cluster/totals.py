"""Reduce a gang's rounds to its total, and to how that is spread over nodes and ranks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean, median, median_high

import numpy as np

from feedrate.agent.timeline.marks import Length
from feedrate.cluster.ranks import Gang
from feedrate.cluster.round import Round, SharedRecording
from feedrate.model.cluster import NodeRate, RankRate, Spread
from feedrate.model.result import Caveat, Estimate, Result
from feedrate.timing import caveats, reducer
from feedrate.timing.stats.intervals import rate_estimate, scaled
from feedrate.timing.stats.sustained import Sustained
from feedrate.timing.timeline import Floats

# A straggler is below this share of the median, overall and in most rounds.
STRAGGLER_SHARE = 0.9
# Beyond this many ranks, their trials' series would be most of the run file.
MOST_RANKS_WITH_SERIES = 64
_ABOUT_THE_INTERVAL = ("one-trial", "wide-interval")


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
    gang: Gang, rounds: Sequence[Round], length: Length | None, earlier: list[Caveat]
) -> tuple[Result, Spread]:
    table = _Table(rounds)
    rate = table.total(slice(None))
    recordings = [each for round_ in rounds for each in round_.recordings]
    # This is a typical rank, whose rates are then replaced by those of all the ranks together.
    pooled = reducer.summarise(gang.case, [*recordings], length, earlier)
    assert pooled.rate is not None
    trials = [
        replace(
            trial,
            round=index // gang.ranks,
            rank=index % gang.ranks,
            series=trial.series if gang.ranks <= MOST_RANKS_WITH_SERIES else {},
        )
        for index, trial in enumerate(pooled.trials)
    ]
    spread = _spread(gang, rounds, table)
    shards = [each.epoch_records for each in spread.ranks if each.epoch_records is not None]
    result = replace(
        pooled,
        settings=gang.settings,
        rate=rate,
        items_per_second=rate.value * float(table.items.sum() / table.rates.sum()),
        bytes_per_second=_times(pooled.bytes_per_second, rate.value / pooled.rate.value),
        epoch_records=sum(shards) if len(shards) == gang.ranks else None,
        busy_cores=_times(pooled.busy_cores, gang.ranks),
        disk_bytes_per_second=_times(pooled.disk_bytes_per_second, gang.ranks),
        warnings=[
            *(each for each in pooled.warnings if each.code not in _ABOUT_THE_INTERVAL),
            *_caveats(rounds, table, rate, length, {each.code for each in pooled.warnings}),
        ],
        trials=trials,
    )
    if result.epoch_records is None:
        result.unmeasured["epoch_records"] = "not every rank reached the end of an epoch"
    return result, spread


def _spread(gang: Gang, rounds: Sequence[Round], table: _Table) -> Spread:
    by_node: dict[str, list[int]] = {}
    for rank, recording in enumerate(rounds[0].recordings):
        by_node.setdefault(recording.ready.node, []).append(rank)
    means = np.column_stack([table.rates[:, ranks].mean(axis=1) for ranks in by_node.values()])
    nodes = [
        NodeRate(node=node, rate=table.total(ranks), straggler=lags)
        for (node, ranks), lags in zip(by_node.items(), _stragglers(means), strict=True)
    ]
    has_step = gang.case.step_seconds is not None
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
        name=gang.case.name,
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
    rounds: Sequence[Round], table: _Table, rate: Estimate, length: Length | None, said: set[str]
) -> Iterator[Caveat]:
    """What holds for most ranks has been `said`. But the slowest alone sets the pace."""
    rank = int(table.items.mean(axis=0).argmin())
    pairs: caveats.Pairs = [
        (each.recordings[rank], row[rank]) for each, row in zip(rounds, table.found, strict=True)
    ]
    for caveat in caveats.find(pairs, rate, length, len(pairs)):
        if caveat.code in _ABOUT_THE_INTERVAL:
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
