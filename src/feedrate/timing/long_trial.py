"""Whether a case's short trials missed what its one long trial met, and its rate if they did.

Every trial starts at the same point of the pipeline's pattern. So each short one is set against the
long one over the same items: what differs there is the process, and what is left is the pattern.
"""

import math
from dataclasses import replace
from statistics import fmean, stdev

import numpy as np

from feedrate.model.result import Estimate
from feedrate.timing.intervals import rate_estimate, scaled, t_quantile
from feedrate.timing.recording import Recording
from feedrate.timing.steady_state import FEWEST_ITEMS, Sustained, Window, cycle_points
from feedrate.timing.timeline import EPOCHS, ITEMS, RECORDS, SECONDS
from feedrate.timing.trial_plan import REPLAY_TOLERANCE

# A difference of this many standard deviations is not the machine's noise.
SURE_DEVIATIONS = 3.0
# Normal noise has this many median absolute deviations in a standard one.
_MAD_FACTOR = 1.4826


def overruling(
    recordings: list[Recording], found: list[Sustained]
) -> tuple[list[Sustained], Estimate] | None:
    """The trials scaled to the long one's rate, and that rate. None if they can speak for it."""
    long, *short = recordings
    own = long.sustained()
    if not (long.is_long and short and own):
        return None
    apart = [_log_speed(each, long, own.window) for each in short]
    # What they would have given in the long one's process.
    log_rate = fmean(math.log(each.rate) for each in found[1:]) - fmean(apart)
    spread = stdev([0.0, *apart])
    noise = min(spread, _noise(long, fmean(each.timeline.timed_seconds for each in short)))

    def is_missed(whole: Sustained) -> bool:
        error = math.log(whole.rate) - log_rate
        return abs(error) > max(REPLAY_TOLERANCE, SURE_DEVIATIONS * noise)

    if is_missed(own) or (long.pauses and long.pauses.matter):
        whole = own
    elif is_missed(found[0]):  # a slow phase that the long trial alone took for a warm-up
        whole = found[0]
    else:
        return None
    # The rate is one process's, so its error is that of one trial and not that of their mean.
    width = math.hypot(
        t_quantile(0.975, len(short)) * spread,
        whole.window.edge_share if long.pauses else _pattern_error(long, whole.window),
        math.log(whole.rate / own.rate),
    )
    rate = Estimate(whole.rate, whole.rate * math.exp(-width), whole.rate * math.exp(width))
    if long.pauses:
        rate = scaled(rate, 1.0, long.pauses.low_factor, long.pauses.high_factor)
    others = [
        replace(each, missed_share=1 - whole.rate * math.exp(off - fmean(apart)) / each.rate)
        for each, off in zip(found[1:], apart, strict=True)
    ]
    return [whole, *others], rate


def _log_speed(short: Recording, long: Recording, window: Window) -> float:
    """Of the short trial against the long one, over the same items after the warm-up."""
    last = min(short.timeline.items, long.timeline.items)
    items = [window.warm[ITEMS] if window.warm[ITEMS] + FEWEST_ITEMS < last else last // 2, last]
    own, other = (
        np.ptp(np.interp(items, each.timeline.marks[:, ITEMS], each.timeline.marks[:, SECONDS]))
        for each in (short, long)
    )
    return math.log(other / own) if own and other else 0.0


def _pattern_error(long: Recording, window: Window) -> float:
    """How far off the window may be for holding so little of a pattern, on the log scale."""
    marks = long.timeline.marks
    marks = marks[marks[:, EPOCHS] == window.start[EPOCHS]]
    cycles = cycle_points(marks) if window.basis == "cycles" else None
    points = marks if cycles is None else cycles
    points = points[points[:, ITEMS] >= window.start[ITEMS]]
    if cycles is None or len(points) < 3:
        # A slow phase may come once more or less, and swings the lead by at least half its cost.
        swing_seconds = float(np.ptp(points[:, RECORDS] / window.rate - points[:, SECONDS]))
        return max(window.edge_share, 2 * swing_seconds / window.seconds)
    rates = np.diff(points[:, RECORDS]) / np.diff(points[:, SECONDS])
    rate = rate_estimate(rates.tolist(), window.edge_share)
    return math.log((rate.high or rate.value) / rate.value)


def _noise(long: Recording, seconds: float) -> float:
    """In the log rates of its stretches of about that length, whatever a few of them hold."""
    marks = long.timeline.marks
    count = max(3, round(long.timeline.timed_seconds / seconds))
    edges = np.linspace(marks[0, RECORDS], marks[-1, RECORDS], count + 1)
    logs = np.log(np.diff(np.interp(edges, marks[:, RECORDS], marks[:, SECONDS])) + 1e-9)
    return _MAD_FACTOR * float(np.median(np.abs(logs - np.median(logs))))
