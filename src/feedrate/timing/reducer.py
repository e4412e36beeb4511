"""Reduce recordings to a result: those of a case's trials, or the one of a watched loop."""

import math
from collections.abc import Iterable
from dataclasses import replace
from statistics import fmean, median

import numpy as np

from feedrate.agent.case import Case
from feedrate.agent.settings import Settings
from feedrate.agent.trial.sources import LiveSource, NamedSource
from feedrate.model.result import Caveat, Estimate, Result, Waits
from feedrate.timing import caches, caveats, long_trial
from feedrate.timing.goal import Goal
from feedrate.timing.intervals import rate_estimate, scaled, weighted_quantile
from feedrate.timing.recording import Recording, per_second, trial_record
from feedrate.timing.steady_state import Sustained
from feedrate.timing.timeline import AT, ITEMS, LENGTH, SECONDS, WAIT, WEIGHT

# A trial's warm-up may be this many times the usual one. What comes later is a stall, and counts.
WARMUP_SPREAD = 1.5
# A restart that was timed once and folded into every trial may be this untypical.
RESTART_ERROR_SHARE = 0.4
# Closer together in the tail, where the stalls are.
PERCENTILES = (1, 10, 20, 30, 40, 50, 60, 70, 80, 85, 90, 95, 98, 99)


def estimate(recordings: list[Recording]) -> Estimate:
    return _reduced(caches.alike(recordings)[0])[1]


def summarise(
    case: Case,
    recordings: list[Recording],
    goal: Goal,
    earlier: list[Caveat],
    silent_seconds: float = 0.0,
) -> Result:
    """`silent_seconds` are those of an unusual wait that the budget cut off."""
    recordings, of_first_read = caches.alike(recordings)
    found, rate, telling = _reduced(recordings)
    if silent_seconds:
        found, rate = _with_silence(recordings, found, rate, silent_seconds)
    pairs = list(zip(recordings, found, strict=True))
    if recordings[0].is_long:
        rate = _allowing_for_each_epoch(*pairs[0], rate)
    warnings = caveats.find(pairs, rate, goal, telling)
    if any(each.code == caveats.FIRST_EPOCH_ONLY for each in of_first_read):
        warnings = [each for each in warnings if each.code != caveats.ONE_TRIAL]
    storage_share = caches.storage_share(case, pairs)
    of_cache = caches.caveats(case.files, storage_share) if case.files else ()
    result = replace(
        result_of(case.name, case.settings, pairs, rate, telling),
        cache=caches.state(storage_share),
        storage_share=storage_share,
        disk_bytes_per_second=_mean(
            caches.bytes_per_second(recording.usage.disk_bytes, case.files, recording, each.window)
            for recording, each in pairs[:telling]
        ),
        warnings=[*earlier, *of_first_read, *warnings, *of_cache],
    )
    if _may_be_endless(case, recordings, warnings):
        trials = [replace(trial, epoch_restart_seconds=None) for trial in result.trials]
        result = replace(result, epoch_restart_seconds=None, trials=trials)
    result.unmeasured.update(caveats.unmeasured(result, recordings[0], goal.length))
    if storage_share is None:
        names = ("cache", "storage_share", *(() if case.files else ("cold", "warm")))
        result.unmeasured.update(dict.fromkeys(names, caches.unknown(case)))
    return result


def result_of(
    name: str, settings: Settings, pairs: caveats.Pairs, rate: Estimate, telling: int = 1
) -> Result:
    """Its figures. The first `telling` recordings were long enough to show the loader's pattern."""
    recordings = [recording for recording, _ in pairs]
    trials = [trial_record(*pair) for pair in pairs]
    items_per_record = fmean(each.items_per_second / each.rate for _, each in pairs)
    stall_share = _mean(trial.stall_share for trial in trials)
    bytes_per_record = _bytes_per_record(recordings)
    latest = recordings[0].timeline.latest
    counted = next((each.epoch_records for each in recordings if each.timeline.epochs), None)
    return Result(
        name=name,
        settings=settings,
        status="ok",
        rate=rate,
        items_per_second=rate.value * items_per_record,
        bytes_per_second=rate.value * bytes_per_record if bytes_per_record else None,
        records_rule=latest.records_rule if latest else None,
        epoch_records=None if counted is None else round(counted),
        covered_seconds=max(each.timeline.timed_seconds for each in recordings),
        step_seconds=recordings[0].step_seconds or None,
        stall_share=stall_share,
        utilisation=None if stall_share is None else 1 - stall_share,
        setup_seconds=_median(trial.setup_seconds for trial in trials),
        first_item_seconds=median(trial.first_item_seconds for trial in trials),
        warmup_seconds=median(trial.warmup_seconds for trial in trials[:telling]),
        epoch_restart_seconds=_median(trial.epoch_restart_seconds for trial in trials),
        wait_seconds=_waits(pairs[:telling]),
        busy_cores=_mean(trial.busy_cores for trial in trials[:telling]),
        peak_memory_bytes=max((trial.peak_memory_bytes or 0 for trial in trials), default=0)
        or None,
        page_faults_per_item=_mean(_faults_per_item(*pair) for pair in pairs),
        facts=recordings[0].ready.facts,
        trials=trials,
    )


def unfinished(
    name: str, settings: Settings, failure: str | None, skipped: str | None, so_far: Result | None
) -> Result:
    """It has no rate, as the trials that survived need not be typical. But they are kept."""
    return Result(
        name=name,
        settings=settings,
        status="failed" if failure else "skipped",
        reason=failure or skipped or "Interrupted before a trial had ended.",
        trials=so_far.trials if so_far else [],
    )


def _may_be_endless(case: Case, recordings: list[Recording], warnings: list[Caveat]) -> bool:
    """Then a forced restart may stand for nothing, and is given only with the warning about it."""
    return (
        isinstance(case.source, NamedSource | LiveSource)
        and not any(each.epoch_records for each in recordings)
        and all(each.code != caveats.RESTART_NOT_COUNTED for each in warnings)
    )


def _reduced(recordings: list[Recording]) -> tuple[list[Sustained], Estimate, int]:
    """Each trial's rate, the case's, and how many of the trials show the pipeline's pattern."""
    found = _sustained(recordings)
    if overruled := long_trial.overruling(recordings, found):
        found, rate = overruled
        factor = math.exp(RESTART_ERROR_SHARE * abs(found[0].restart_share or 0.0))
        return found, scaled(rate, 1.0, 1 / factor, factor), 1
    rate = _estimate(recordings, found)
    if pauses := recordings[0].pauses:  # too small to tell from noise, and in only one trial
        rate = scaled(rate, low_factor=(1 - pauses.share) * pauses.low_factor)
    return found, rate, len(found)


def _allowing_for_each_epoch(first: Recording, found: Sustained, rate: Estimate) -> Estimate:
    """For a restart and a warm-up that may come again and again, though the trial cannot tell."""
    low_factor = 1 - caveats.uncounted_restart_share(first, found)
    warm = first.whole_rate / found.window.rate if caveats.may_recur(first, found, None) else 1.0
    return scaled(rate, 1.0, low_factor * min(warm, 1.0), max(warm, 1.0))


def _with_silence(
    recordings: list[Recording], found: list[Sustained], rate: Estimate, seconds: float
) -> tuple[list[Sustained], Estimate]:
    """It counts for as long as it was seen. It may have been the only one, or have gone on."""
    kept = 1 / (1 + seconds / sum(each.timeline.timed_seconds for each in recordings))
    found = [replace(each, missed_share=1 - kept * (1 - each.missed_share)) for each in found]
    return found, scaled(rate, kept, kept, 1 / kept)


def _sustained(recordings: list[Recording]) -> list[Sustained]:
    """A warm-up comes in every trial. A slow stretch that only one trial had is not one."""
    own = [found for recording in recordings if (found := recording.sustained())]
    if len(own) < 3:
        return own
    firsts = [recording.timeline.first_item_seconds for recording in recordings]
    starts = [found.window.start for found in own]
    # A slow start takes about the same time in every trial, and a full buffer the same items.
    seconds = WARMUP_SPREAD * median(s[SECONDS] - f for s, f in zip(starts, firsts, strict=True))
    items = WARMUP_SPREAD * median(start[ITEMS] for start in starts)
    capped = []
    for recording, first, each in zip(recordings, firsts, own, strict=True):
        marks = recording.timeline.marks
        latest = max(first + seconds, np.interp(items, marks[:, ITEMS], marks[:, SECONDS]))
        is_late = each.window.start[SECONDS] > latest
        capped.append((recording.sustained(float(latest)) if is_late else None) or each)
    return capped


def _estimate(recordings: list[Recording], found: list[Sustained]) -> Estimate:
    # The median, as one trial's hiccup already shows in the spread of the rates.
    edge_share = median(each.window.edge_share for each in found)
    borrowed_share = median(
        0.0 if recording.timed_restart else each.restart_share or 0.0
        for recording, each in zip(recordings, found, strict=True)
    )
    shared_error = math.hypot(edge_share, RESTART_ERROR_SHARE * borrowed_share)
    return rate_estimate([each.rate for each in found], shared_error)


def _waits(pairs: caveats.Pairs) -> Waits | None:
    samples, longest = [], 0.0
    for recording, found in pairs:
        timeline, start = recording.timeline, found.window.warm[SECONDS]
        samples.append(timeline.waits[timeline.waits[:, AT] > start])
        marks = timeline.marks[timeline.marks[:, SECONDS] > start]
        longest = max(longest, float(marks[:, WAIT].max(initial=0.0)))
    waits = np.concatenate(samples)
    if not len(waits):
        return None
    lengths, weights = waits[:, LENGTH], waits[:, WEIGHT]
    shares = {str(each): weighted_quantile(lengths, weights, each / 100) for each in PERCENTILES}
    # The sample may have missed the longest wait, which the marks keep.
    return Waits(shares["50"], shares["99"], max(longest, float(lengths.max())), shares)


def _faults_per_item(recording: Recording, found: Sustained) -> float | None:
    latest = recording.timeline.latest
    if latest and latest.faults_per_item is not None:
        return latest.faults_per_item
    faults_per_second = per_second(recording.usage.page_faults, recording, found.window)
    return faults_per_second and faults_per_second / found.window.items_per_second


def _bytes_per_record(recordings: list[Recording]) -> float | None:
    chunks = [each.timeline.latest for each in recordings if each.timeline.latest]
    records = sum(chunk.sized_records for chunk in chunks)
    if not records or any(chunk.unsized for chunk in chunks):
        return None
    return sum(chunk.sized_bytes for chunk in chunks) / records


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None
