"""What else sets two sides apart than their speed, and so may be in the speed-up.

Another machine, step or number of records is pointed out. Records that a side delivers more than
once are taken into the verdict, since neither side may gain by them.
"""

import contextlib
from dataclasses import asdict, dataclass, replace

from feedrate.agent.case import Case
from feedrate.agent.errors import UsageError
from feedrate.agent.profile import Profile
from feedrate.diagnosis.digests import CHANCE_SHARE
from feedrate.diagnosis.record_check import WHOLE_SHARE, RecordCheck, without_rate
from feedrate.diagnosis.record_faults import copies
from feedrate.diagnosis.trials import Trials, UnansweredError
from feedrate.model.comparison import Comparison, Difference
from feedrate.model.result import Caveat, Result
from feedrate.model.run import Machine
from feedrate.runners.runner import Runner
from feedrate.timing import intervals
from feedrate.timing.caveats import NOT_STEADY
from feedrate.timing.intervals import scaled
from feedrate.timing.observer import Observer

OTHER_RECORDS = "other-records"
# However short the comparison, workers have to start.
LEAST_SECONDS = 40.0


def differences(baseline: Machine | None, candidate: Machine | None) -> list[Difference]:
    if baseline is None or candidate is None:
        return []
    old, new = ({**asdict(each), **each.versions} for each in (baseline, candidate))
    return [
        Difference(key, old.get(key), new.get(key))
        for key in old | new
        if key != "versions" and old.get(key) != new.get(key)
    ]


def doubts(baseline: Result, candidate: Result) -> list[Caveat]:
    """Reasons why a ratio of the two rates may not be what it seems."""
    found, both = [], (baseline, candidate)
    if any(caveat.code == NOT_STEADY for result in both for caveat in result.warnings):
        message = "A side's rate never settled, so the speed-up holds only for a trial's length."
        found.append(Caveat(NOT_STEADY, message))
    if not all(map(has_rate, both)):
        return found
    if baseline.step_seconds != candidate.step_seconds:
        message = "The runs had different values of --step-time, which is in their rates."
        found.append(Caveat("other-step", message))
    if baseline.cache and candidate.cache and baseline.cache != candidate.cache:
        message = (
            f"The page cache was {baseline.cache} for the baseline and {candidate.cache} for the "
            "candidate, which is in their rates. Give both the same --cache."
        )
        found.append(Caveat("other-cache", message))
    old, new = baseline.loop, candidate.loop
    has_restarts = any(each.loop and each.loop.restart_share for each in both)
    if has_restarts and old and new and old.counts_restarts != new.counts_restarts:
        message = (
            f"The {'candidate' if old.counts_restarts else 'baseline'} was watched by a release "
            "that left epoch restarts out of the rate, and the other side has them in. Watch it "
            "again."
        )
        found.append(Caveat("other-restarts", message))
    sizes = [result.epoch_records for result in both]
    if all(sizes) and sizes[0] != sizes[1]:
        message = (
            f"An epoch has {sizes[0]:,} records in the baseline and {sizes[1]:,} in the candidate, "
            "so they do not deliver the same data, or their records are counted differently."
        )
        found.append(Caveat(OTHER_RECORDS, message))
    return found


def has_rate(result: Result) -> bool:
    rate = result.rate
    return rate is not None and all(each is None or each > 0 for each in asdict(rate).values())


@dataclass(frozen=True)
class Repeats:
    # How many times as often as the baseline the candidate may deliver each record.
    factor: float = 1.0
    is_shown: bool = False


def repeats_by_epochs(baseline: Result, candidate: Result) -> Repeats:
    """All of a longer epoch's surplus may be repeats. A last batch more or less is no surplus."""
    old, new = baseline.epoch_records, candidate.epoch_records
    if not (old and new):
        return Repeats()
    item_records = max(
        each.rate.value / each.items_per_second if each.rate and each.items_per_second else 0.0
        for each in (baseline, candidate)
    )
    is_rounding = abs(new - old) < max(item_records, intervals.DEFAULT_MARGIN * min(old, new))
    return Repeats() if is_rounding else Repeats(new / old)


def repeats_by_copies(baseline: Result, candidate: Result, copies: float | None) -> Repeats:
    """`copies` is what fingerprints have shown, if anything. Equal epochs gain nothing by it."""
    counted = repeats_by_epochs(baseline, candidate)
    is_as_long = baseline.epoch_records and candidate.epoch_records and counted.factor == 1
    return counted if copies is None or is_as_long else Repeats(copies, is_shown=True)


def repeats_by_fingerprints(
    cases: list[Case], results: list[Result], runner: Runner, observer: Observer, inline: bool
) -> Repeats:
    """None are taken where both epochs were counted and are as long."""
    counted = repeats_by_epochs(*results)
    is_counted = all(each.epoch_records for each in results)
    if is_counted and counted.factor == 1:
        return counted
    observer.phase("checking the records")
    old, new = (
        _record_check(case, result, runner, observer, inline)
        for case, result in zip(cases, results, strict=True)
    )
    of_workers = _repeats_by_workers(old, new)
    if not is_counted or of_workers.is_shown:
        return of_workers
    with contextlib.suppress(UnansweredError, UsageError):
        fewer, more = (old, new) if counted.factor > 1 else (new, old)
        usual_share, share = fewer.repeated_share(), more.repeated_share()
        # Records that are mostly alike by nature, such as bare labels, tell nothing.
        if usual_share < 0.5:
            factor = (1 - usual_share) / (1 - share)
            if factor <= 1 + intervals.DEFAULT_MARGIN:
                return Repeats()
            return Repeats(factor if more is new else 1 / factor, is_shown=True)
    return counted


def _record_check(
    case: Case, result: Result, runner: Runner, observer: Observer, inline: bool
) -> RecordCheck:
    epoch_seconds = (result.epoch_records or 0) / result.rate.value if result.rate else 0.0
    # Enough to read an epoch whole that a trial has got through.
    seconds = max(LEAST_SECONDS, 2 * epoch_seconds / WHOLE_SHARE)
    return RecordCheck(Trials(case, seconds, runner, observer), epoch_seconds, not inline)


def _repeats_by_workers(old: RecordCheck, new: RecordCheck) -> Repeats:
    before, after = _described(old), _described(new)
    try:
        found = Repeats((copies(new, after) or 1.0) / (copies(old, before) or 1.0), is_shown=True)
    except (UnansweredError, UsageError):
        found = Repeats(max(after.workers / before.workers, 1.0))
    # Where both repeat alike, the figure for either is a little off by chance.
    return Repeats() if abs(found.factor - 1) <= CHANCE_SHARE else found


def _described(check: RecordCheck) -> Profile:
    """Its `workers` are those that each read the whole source, and at least one."""
    profile = Profile(kind="", seconds=0, items=0, records=0)
    with contextlib.suppress(UnansweredError, UsageError):
        profile = check.describe()
    counts = [int(each.now or 0) for each in profile.tunables if each.copies_source]
    return replace(profile, workers=max([1, *counts]))


def allowing_for_repeats(
    comparison: Comparison, candidate: Result, repeats: Repeats
) -> tuple[Comparison, Result]:
    """A candidate that is shown to repeat fails. Else the verdict must hold either way."""
    factor, speedup = repeats.factor, comparison.speedup
    if factor == 1:
        return comparison, candidate
    if repeats.is_shown and factor > 1:
        reason = (
            f"It delivers each record {factor:.3g} times as often as the baseline does, as workers "
            "do that all read the whole of an IterableDataset."
        )
        candidate = without_rate(candidate, reason)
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
    verdict = intervals.verdict(speedup, comparison.margin or 0.0)
    gate = intervals.gate(speedup, comparison.max_slowdown)
    return replace(comparison, speedup=speedup, verdict=verdict, gate=gate), candidate
