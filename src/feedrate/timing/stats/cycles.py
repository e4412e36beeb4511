"""Find like points in a repeating pattern of deliveries."""

import numpy as np

from feedrate.timing.timeline import ITEMS, SECONDS, WAIT, Floats

# A shorter wait may have been thinned away, and cannot move a rate by more than 0.2%.
SHORTEST_WAIT_SHARE = 1 / 500
# How far the number of items in a cycle may stray from the usual one.
SPACING_TOLERANCE = 0.25


def cycle_points(marks: Floats) -> Floats | None:
    """The marks that end regularly spaced long waits, if those span the trial's later part.

    Irregular stalls give None: a window that starts and ends on one would hold too many of them.
    """
    seconds = marks[:, SECONDS]
    middle = (seconds[0] + seconds[-1]) / 2
    is_complete = len(marks) == marks[-1, ITEMS] - marks[0, ITEMS] + 1
    shortest = (seconds[-1] - seconds[0]) * SHORTEST_WAIT_SHARE / (4 if is_complete else 1)
    # One hiccup of the machine can be the longest wait, so lower bars are tried too.
    bar = marks[seconds >= middle, WAIT].max() / 2
    while bar > shortest:
        long = marks[marks[:, WAIT] >= bar]
        # A slow phase is a run of long waits, and its like points are where each run begins.
        run_starts = long[np.diff(long[:, ITEMS], prepend=-np.inf) > 1]
        for candidates in (run_starts, long):
            points = _regular_tail(candidates, marks[-1, ITEMS])
            if points is not None and points[0, SECONDS] <= middle + _mean_gap_seconds(points) / 2:
                return points
        bar /= 2
    return None


def _regular_tail(points: Floats, total_items: float) -> Floats | None:
    """The last points that are evenly spaced: at least three, and going on to the end."""
    if len(points) < 3:
        return None
    spacing = np.diff(points[:, ITEMS])
    usual = np.median(spacing[len(spacing) // 2 :])
    strays = np.flatnonzero(np.abs(spacing - usual) > SPACING_TOLERANCE * usual)
    tail = points[strays[-1] + 1 :] if len(strays) else points
    overdue = total_items - tail[-1, ITEMS] > (1 + SPACING_TOLERANCE) * usual
    # Where every item is a long wait there is no pattern.
    return None if len(tail) < 3 or overdue or usual == 1 else tail


def _mean_gap_seconds(points: Floats) -> float:
    return float(points[-1, SECONDS] - points[0, SECONDS]) / (len(points) - 1)
