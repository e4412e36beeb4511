"""Whether a side of a comparison owes its rate to records that it delivers more than once."""

import contextlib
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from feedrate.agent.case import Case
from feedrate.agent.errors import UsageError
from feedrate.agent.profiler.profile_task import DescribeTask
from feedrate.diagnosis import records
from feedrate.diagnosis.lab import Lab, UnansweredError
from feedrate.diagnosis.sameness import MOST_SHARE, WHOLE_SHARE, Checker
from feedrate.model.comparison import Comparison
from feedrate.model.result import Caveat, Result
from feedrate.runners.runner import Runner, RunningTrial
from feedrate.timing import reducer
from feedrate.timing.observer import Observer
from feedrate.timing.stats import verdicts
from feedrate.timing.stats.intervals import scaled

OTHER_RECORDS = "other-records"
# However short the comparison, workers have to start.
LEAST_SECONDS = 40.0


@dataclass(frozen=True)
class Repeats:
    # How many times as often as the baseline the candidate may deliver each record.
    factor: float = 1.0
    is_shown: bool = False


def by_epochs(baseline: Result, candidate: Result) -> Repeats:
    """All of a longer epoch's surplus may be repeats. A last batch more or less is no surplus."""
    old, new = baseline.epoch_records, candidate.epoch_records
    if not (old and new):
        return Repeats()
    item_records = max(
        each.rate.value / each.items_per_second if each.rate and each.items_per_second else 0.0
        for each in (baseline, candidate)
    )
    is_rounding = abs(new - old) < max(item_records, verdicts.DEFAULT_MARGIN * min(old, new))
    return Repeats() if is_rounding else Repeats(new / old)


def by_looking(
    cases: list[Case], results: list[Result], runner: Runner, observer: Observer, inline: bool
) -> Repeats:
    """From the records' fingerprints, unless both epochs were counted and are as long."""
    counted = by_epochs(*results)
    is_counted = all(each.epoch_records for each in results)
    if is_counted and counted.factor == 1:
        return counted
    observer.phase("checking the records")
    old, new = (
        _Side(case, result, runner, observer, inline)
        for case, result in zip(cases, results, strict=True)
    )
    try:
        of_workers = Repeats(new.copies() / old.copies(), is_shown=True)
    except (UnansweredError, UsageError):
        of_workers = Repeats(max(new.copying_workers / old.copying_workers, 1.0))
    # Where both repeat alike, the figure for either is a little off by chance.
    if abs(of_workers.factor - 1) <= records.CHANCE_SHARE:
        of_workers = Repeats()
    if not is_counted or of_workers.is_shown:
        return of_workers
    with contextlib.suppress(UnansweredError, UsageError):
        fewer, more = (old, new) if counted.factor > 1 else (new, old)
        usual_share, share = fewer.repeated_share(), more.repeated_share()
        # Records that are mostly alike by nature, such as bare labels, tell nothing.
        if usual_share < 0.5:
            factor = (1 - usual_share) / (1 - share)
            if factor <= 1 + verdicts.DEFAULT_MARGIN:
                return Repeats()
            return Repeats(factor if more is new else 1 / factor, is_shown=True)
    return counted


def judged(
    comparison: Comparison, candidate: Result, repeats: Repeats
) -> tuple[Comparison, Result]:
    """A candidate that is shown to repeat fails. Else the verdict must hold either way."""
    factor, speedup = repeats.factor, comparison.speedup
    if factor == 1:
        return comparison, candidate
    if repeats.is_shown and factor > 1:
        reason = (
            f"It delivers each record {factor:.3g} times as often as the baseline does, as workers "
            "do that all read the whole of an IterableDataset. Wrong data gets no rate."
        )
        candidate = reducer.unfinished(candidate.name, candidate.settings, reason, None, candidate)
        speedup = None
        comparison = replace(
            comparison, candidate_rate=None, reason=f"{candidate.name} repeats records."
        )
    else:
        speedup = speedup and scaled(speedup, 1.0, min(1 / factor, 1.0), max(1 / factor, 1.0))
        message = (
            f"The {'candidate' if factor > 1 else 'baseline'} "
            f"{'delivers' if repeats.is_shown else 'may deliver'} each record "
            f"{max(factor, 1 / factor):.3g} times as often as the other side. The interval holds "
            "the speed-up with those repeats and without them."
        )
        comparison = replace(
            comparison, warnings=[*comparison.warnings, Caveat(OTHER_RECORDS, message)]
        )
    verdict = verdicts.verdict(speedup, comparison.margin or 0.0)
    gate = verdicts.gate(speedup, comparison.max_slowdown)
    return replace(comparison, speedup=speedup, verdict=verdict, gate=gate), candidate


class _Side:
    """It is its lab's runner, to keep the case's name: an inline side is known by that."""

    def __init__(
        self, case: Case, result: Result, runner: Runner, observer: Observer, inline: bool
    ) -> None:
        self.copying_workers = 1
        self._name, self._runner = case.name, runner
        epoch_seconds = (result.epoch_records or 0) / result.rate.value if result.rate else 0.0
        # Enough to read an epoch whole that a trial has got through.
        self._lab = Lab(case, max(LEAST_SECONDS, 2 * epoch_seconds / WHOLE_SHARE), self, observer)
        self._checker = Checker(self._lab, epoch_seconds, not inline)
        self._profile = None
        with contextlib.suppress(UnansweredError, UsageError):
            self._profile = self._lab.ask({}, DescribeTask(), self._lab.seconds(MOST_SHARE))
        for tunable in self._profile.tunables if self._profile else ():
            if tunable.copies_source:
                self.copying_workers = max(int(tunable.now or 0), 1)

    def start(self, case: Case, allowance_seconds: float) -> AbstractContextManager[RunningTrial]:
        return self._runner.start(replace(case, name=self._name), allowance_seconds)

    def copies(self) -> float:
        """How often its workers make each record come."""
        profile = self._profile and replace(self._profile, workers=self.copying_workers)
        return (profile and self._checker.copies(profile)) or 1.0

    def repeated_share(self) -> float:
        digest = self._checker.baseline()
        if not digest.epochs[0].whole:
            raise UnansweredError("an epoch is too long")
        return records.repeated_share(records.rows(digest, 0))
