"""The results of a paired experiment's two sides."""

from msgspec.structs import replace

from feedrate.experiments.caveats import NOT_STEADY
from feedrate.experiments.pair_side import Side
from feedrate.experiments.recording import Recording
from feedrate.experiments.trial_record import trial_record
from feedrate.model.result import Result
from feedrate.stats.intervals import rate_estimate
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


def memory_change_bytes(baseline: Result, candidate: Result) -> int | None:
    if baseline.peak_memory_bytes is None or candidate.peak_memory_bytes is None:
        return None
    return candidate.peak_memory_bytes - baseline.peak_memory_bytes
