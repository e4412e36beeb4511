"""The results of a paired experiment's two sides."""

from msgspec.structs import replace

from feedrate.experiments.caveats import NOT_STEADY
from feedrate.experiments.pair_pauses import Missed
from feedrate.experiments.pair_side import Side
from feedrate.experiments.recording import Recording
from feedrate.experiments.trial_record import trial_record
from feedrate.model.result import Result
from feedrate.stats.intervals import rate_estimate, scaled
from feedrate.stats.steady import RESIDUE_SHARE, Window
from feedrate.stats.sustained import Sustained

# These speak of the scout's own rate, which the slices replace.
_OF_THE_SCOUT = {"one-trial", "wide-interval", "rare-stalls", "few-items", NOT_STEADY}


def sliced_result(side: Side, found: list[tuple[Recording, Window]]) -> Result:
    """The rate is that of the slices. The rest is the scout's, which ran unbroken and alone."""
    scouted = side.result()
    if scouted.rate is None:
        return scouted
    rate = rate_estimate([window.rate for _, window in found], 2 * RESIDUE_SHARE)
    scale = rate.value / scouted.rate.value
    return replace(
        scouted,
        rate=rate,
        items_per_second=scouted.items_per_second and scouted.items_per_second * scale,
        bytes_per_second=scouted.bytes_per_second and scouted.bytes_per_second * scale,
        warnings=[each for each in scouted.warnings if each.code not in _OF_THE_SCOUT],
        trials=[trial_record(recording, Sustained(window, None)) for recording, window in found],
    )


def with_missed(result: Result, missed: Missed) -> Result:
    """The result of short trials, with what only the scout was long enough to meet."""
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
