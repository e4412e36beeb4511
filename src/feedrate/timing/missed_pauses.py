"""What a long pilot trial met and short trials miss, and how that moves a rate or a speed-up."""

import math
from dataclasses import dataclass, replace
from statistics import median

from feedrate.model.result import Caveat, Estimate, Result
from feedrate.timing import caches, caveats
from feedrate.timing.intervals import scaled
from feedrate.timing.pauses import PAUSE_FACTOR
from feedrate.timing.recording import Recording
from feedrate.timing.steady_state import SPACING_TOLERANCE, Window
from feedrate.timing.timeline import ITEMS, RECORDS, WAIT
from feedrate.timing.trial_plan import COLLAPSE_FACTOR

# Of the pilot trial: 0.12 s by default. Shorter waits are what pairing is there to take out.
LEAST_WAIT_SHARE = 0.01
# A pause that was seen once may come this many times as often. See `pauses`.
MOST_OFTEN = 4.0


@dataclass(frozen=True)
class Missed:
    # What it multiplies the short trials' rate by, and what that may be multiplied by in turn.
    factor: float = 1.0
    low_factor: float = 1.0
    high_factor: float = 1.0
    # How many records came before it.
    after_records: float = math.inf
    caveat: Caveat | None = None
    # The least that restarts may multiply it by, where the epoch's length is not known.
    restart_factor: float = 1.0
    # The pilot trial filled a cache that the short ones read, so its waits say nothing of theirs.
    is_unknown: bool = False


def unmet_wait_seconds(short: list[Recording], long: Recording) -> float:
    """The length from which a wait of the long trial is unlike any that the short ones meet."""
    usual_seconds = median(map(_longest_counted_wait_seconds, short))
    return max(PAUSE_FACTOR * usual_seconds, LEAST_WAIT_SHARE * long.timeline.timed_seconds)


def _longest_counted_wait_seconds(recording: Recording) -> float:
    marks, window = recording.timeline.marks, recording.window
    if window:
        marks = marks[
            (marks[:, ITEMS] > window.start[ITEMS]) & (marks[:, ITEMS] <= window.end[ITEMS])
        ]
    return float(marks[:, WAIT].max(initial=0.0))


def missed_by(short: list[Recording], pilot: Recording) -> Missed:
    if not (pilot.is_long and short and (found := pilot.sustained())):
        return Missed()
    if caches.gain(pilot, short):
        return Missed(is_unknown=True)
    restart_factor = 1 - caveats.uncounted_restart_share(pilot, found)
    return replace(_within_an_epoch(short, pilot, found.window), restart_factor=restart_factor)


def _within_an_epoch(short: list[Recording], pilot: Recording, window: Window) -> Missed:
    pauses = pilot.find_pauses(unmet_wait_seconds(short, pilot))
    if pauses and pauses.matter:
        bounds = pauses.low_factor, pauses.high_factor
        caveat = caveats.of_pauses(pilot, pauses)
        return Missed(1 - pauses.share, *bounds, float(pauses.before[RECORDS]), caveat)
    factor = window.rate / (pilot.sizing_part.window or window).rate
    if 1 / COLLAPSE_FACTOR < factor < COLLAPSE_FACTOR:
        return Missed()
    message = (
        f"Over {pilot.timeline.timed_seconds:.3g} s its rate came to {factor:.2g} times that of "
        "the paired trials, which are short. The interval holds both; try a longer --budget."
    )
    bounds = min(factor, 1 / factor), max(factor, 1 / factor)
    return Missed(
        factor, *bounds, pilot.sizing_part.timeline.records, Caveat(caveats.NOT_STEADY, message)
    )


def with_missed(result: Result, missed: Missed) -> Result:
    """The result of short trials, with what only the pilot trial was long enough to meet."""
    if not result.rate or missed == Missed():
        return result
    factor, low_factor = missed.factor, missed.low_factor * missed.restart_factor
    used_share = result.utilisation and min(result.utilisation * factor, 1.0)
    return replace(
        result,
        rate=scaled(result.rate, factor, low_factor, missed.high_factor),
        items_per_second=result.items_per_second and result.items_per_second * factor,
        bytes_per_second=result.bytes_per_second and result.bytes_per_second * factor,
        stall_share=None if used_share is None else 1 - used_share,
        utilisation=used_share,
        warnings=[*result.warnings, *filter(None, [missed.caveat])],
        trials=[replace(trial, rate=trial.rate * factor) for trial in result.trials],
    )


def corrected(speedup: Estimate, missed: list[Missed], pilots: list[Recording]) -> Estimate:
    """The lists are of the baseline and the candidate."""
    old, new = missed
    factor, restarts = new.factor / old.factor, new.restart_factor / old.restart_factor
    speedup = scaled(speedup, 1.0, min(restarts, 1.0), max(restarts, 1.0))
    if _are_one_pause(old, new):
        # However often it comes, it does so on both sides.
        often = _slowing(old, MOST_OFTEN) / _slowing(new, MOST_OFTEN)
        return scaled(speedup, factor, min(often, 1.0) / factor, max(often, 1.0) / factor)
    old_low, new_low = (
        min(own.low_factor, other.factor * other.low_factor / own.factor)
        if own.is_unknown or _stopped_before(other, pilot)
        else own.low_factor
        for own, other, pilot in zip(missed, reversed(missed), pilots, strict=True)
    )
    return scaled(speedup, factor, new_low / old.high_factor, new.high_factor / old_low)


def _are_one_pause(old: Missed, new: Missed) -> bool:
    is_slowed = old.factor < 1 and new.factor < 1
    return is_slowed and abs(new.after_records / old.after_records - 1) <= SPACING_TOLERANCE


def _slowing(missed: Missed, times_as_often: float) -> float:
    return 1 + times_as_often * (1 / missed.factor - 1)


def _stopped_before(missed: Missed, pilot: Recording) -> bool:
    """Then that side may have the other's pause too: a slower side comes to it later."""
    return not pilot.timeline.epochs and pilot.timeline.records <= missed.after_records < math.inf
