"""The results of a paired experiment's two sides."""

from dataclasses import replace

from feedrate.model.result import Result
from feedrate.timing.caveats import NOT_STEADY
from feedrate.timing.pair_pauses import Missed
from feedrate.timing.pair_side import Side
from feedrate.timing.recording import Recording
from feedrate.timing.stats.intervals import rate_estimate, scaled
from feedrate.timing.stats.steady import RESIDUE_SHARE, Window
from feedrate.timing.stats.sustained import Sustained
from feedrate.timing.trial_record import trial_record

# These speak of the pilot's own rate, which the slices replace.
_OF_THE_PILOT = {"one-trial", "wide-interval", "rare-stalls", "few-items", NOT_STEADY}


def sliced_result(side: Side, found: list[tuple[Recording, Window]]) -> Result:
    """The rate is that of the slices. The rest is the pilot's, which ran unbroken and alone."""
    piloted = side.result()
    if piloted.rate is None:
        return piloted
    rate = rate_estimate([window.rate for _, window in found], 2 * RESIDUE_SHARE)
    scale = rate.value / piloted.rate.value
    return replace(
        piloted,
        rate=rate,
        items_per_second=piloted.items_per_second and piloted.items_per_second * scale,
        bytes_per_second=piloted.bytes_per_second and piloted.bytes_per_second * scale,
        warnings=[each for each in piloted.warnings if each.code not in _OF_THE_PILOT],
        trials=[trial_record(recording, Sustained(window, None)) for recording, window in found],
    )


def with_missed(result: Result, missed: Missed) -> Result:
    """The result of short trials, with what only the pilot was long enough to meet."""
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


def memory_change_bytes(baseline: Result, candidate: Result) -> int | None:
    if baseline.peak_memory_bytes is None or candidate.peak_memory_bytes is None:
        return None
    return candidate.peak_memory_bytes - baseline.peak_memory_bytes
