"""The steady state of a loop that was watched, and so ran only once."""

import math
from statistics import fmean, stdev

import numpy as np

from feedrate.model.result import Estimate
from feedrate.timing.stats.intervals import t_quantile
from feedrate.timing.stats.steady import window_within_epoch
from feedrate.timing.timeline import EPOCHS, ITEMS, POINT_COLUMNS, RECORDS, SECONDS, Floats

# A warm-up is at most this share of the items, or the first epoch. A later stall counts.
WARMUP_SHARE = 0.25
# The interval is over this many stretches of the run, each of at least so many items.
STRETCHES = 8
STRETCH_ITEMS = 2


def steady_marks(marks: Floats) -> Floats:
    """From the end of the warm-up on. The step before the first mark, which compiles, is out."""
    latest = np.interp(WARMUP_SHARE * marks[-1, ITEMS], marks[:, ITEMS], marks[:, SECONDS])
    later_epochs = marks[marks[:, EPOCHS] > marks[0, EPOCHS]]
    if len(later_epochs) and later_epochs[-1, EPOCHS] > later_epochs[0, EPOCHS]:
        latest = max(latest, later_epochs[0, SECONDS])
    window = window_within_epoch(marks[:, :POINT_COLUMNS], float(latest))
    if window is None:
        return marks
    # Whole cycles are the more exact, unless they leave out much that happened.
    last = window.end[ITEMS] if window.end[SECONDS] >= 0.9 * marks[-1, SECONDS] else math.inf
    steady: Floats = marks[(marks[:, ITEMS] >= window.start[ITEMS]) & (marks[:, ITEMS] <= last)]
    return steady


def rate_over(marks: Floats) -> Estimate:
    """With a 95% interval from how the run's stretches differ. Another run may differ more."""
    seconds, items, records = marks[:, SECONDS], marks[:, ITEMS], marks[:, RECORDS]
    rate = float((records[-1] - records[0]) / (seconds[-1] - seconds[0]))
    if items[-1] - items[0] < STRETCHES * STRETCH_ITEMS:
        return Estimate(rate, None, None)
    edges = np.linspace(records[0], records[-1], STRETCHES + 1)
    lengths = np.diff(np.interp(edges, records, seconds)).tolist()
    spread = stdev(lengths) / fmean(lengths) / math.sqrt(STRETCHES)
    factor = math.exp(t_quantile(0.975, STRETCHES - 1) * spread)
    return Estimate(rate, rate / factor, rate * factor)
