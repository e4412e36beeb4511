"""Count pauses that came too seldom to be a cycle, as at the end of a shard. See docs/method.md.

The steady window would take an early one for a warm-up, and a late one for a trend. So the pauses
are taken out of the marks, the window is found in what is left, and they are put back.
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from feedrate.timing.steady_state import (
    FEWEST_ITEMS,
    SHORTEST_WAIT_SHARE,
    SPACING_TOLERANCE,
    STALL_LIMIT_SHARE,
    Window,
    cycle_points,
    window_within_epoch,
)
from feedrate.timing.timeline import ITEMS, RECORDS, SECONDS, WAIT, Floats

# A wait is ordinary if one as long comes in most of this many stretches of a trial. Fewer than
# three of a kind are no cycle, and they are in a minority of eight.
STRETCHES = 8
# A pause is this many times as long as an ordinary wait, which jitter alone seldom gives.
PAUSE_FACTOR = 2.0
# Long waits with less of the trial between them are one pause, as when each worker ends its shard.
# With less of it before them, they are the warm-up.
NEAR_SHARE = 0.05
# Beside the longest pause, one that is less than this share of it is the machine's noise.
LIKE_SHARE = 0.25


@dataclass(frozen=True)
class Pauses:
    # The trial's window, with them in it.
    window: Window
    count: int
    mean_seconds: float
    # The last mark before the first.
    before: Floats
    # Of the window's time.
    share: float
    # What the rate would be multiplied by, if they came as often or as seldom as is plausible.
    low_factor: float
    high_factor: float

    @property
    def matter(self) -> bool:
        return self.share > STALL_LIMIT_SHARE


@dataclass(frozen=True)
class _Pause:
    # The indices of the marks that end its first wait and its last.
    first: int
    last: int
    seconds: float


def rare_wait_seconds(marks: Floats) -> float:
    """The length from which a wait is not one of the trial's ordinary ones."""
    edges = np.linspace(marks[0, ITEMS], marks[-1, ITEMS], STRETCHES + 1)[1:-1]
    stretches = np.split(marks[:, WAIT], np.searchsorted(marks[:, ITEMS], edges))
    # Thinning leaves no mark in a stretch that took no time.
    ordinary = float(np.median([each.max(initial=0.0) for each in stretches]))
    if (cycles := cycle_points(marks)) is not None:
        ordinary = max(ordinary, float(np.median(cycles[:, WAIT])))
    return max(PAUSE_FACTOR * ordinary, SHORTEST_WAIT_SHARE * float(np.ptp(marks[:, SECONDS])))


def find_pauses(
    marks: Floats, least_seconds: float, is_whole: bool, latest_start_seconds: float = math.inf
) -> Pauses | None:
    """Those made of waits above `least_seconds`, in the marks of one epoch, whole or not."""
    is_long = marks[:, WAIT] > least_seconds
    # What such an item would have taken anyway is not the pause's.
    lost = np.where(is_long, marks[:, WAIT] - np.median(marks[~is_long, WAIT]), 0.0)
    pauses = _pauses(marks, lost)
    if not pauses:
        return None
    lost[: pauses[0].first] = lost[pauses[-1].last + 1 :] = 0.0
    running = marks.copy()
    running[:, SECONDS] -= np.cumsum(lost)
    running[:, WAIT] -= lost
    between = window_within_epoch(running, latest_start_seconds)
    if between is None:
        return None
    longest_seconds = max(each.seconds for each in pauses)
    pauses = [
        each
        for each in pauses
        if each.seconds >= LIKE_SHARE * longest_seconds and not _warms_up(each, running, between)
    ]
    if not pauses:
        return None
    return _counted(marks, pauses, between, is_whole)


def _pauses(marks: Floats, lost: Floats) -> list[_Pause]:
    """Without those of the start, and without a slower pace that lasts to the end."""
    progress = np.column_stack([marks[:, ITEMS], marks[:, SECONDS] - np.cumsum(lost)])
    progress = (progress - progress[0]) / np.maximum(progress[-1] - progress[0], 1e-12)
    long = np.flatnonzero(lost)
    apart = np.flatnonzero(np.diff(progress[long], axis=0).max(axis=1, initial=0.0) > NEAR_SHARE)
    return [
        _Pause(int(waits[0]), int(waits[-1]), float(lost[waits].sum()))
        for waits in np.split(long, apart + 1)
        if len(waits)
        and progress[waits[0]].min() > NEAR_SHARE
        and (len(waits) < FEWEST_ITEMS or waits[-1] < len(marks) - 1)
    ]


def _warms_up(pause: _Pause, running: Floats, between: Window) -> bool:
    """Whether it is the lesser part of a warm-up that goes on after it."""
    seconds, records = (between.start - running[pause.last])[[SECONDS, RECORDS]]
    return bool(records > 0 and abs(seconds - records / between.rate) > pause.seconds)


def _counted(marks: Floats, pauses: list[_Pause], between: Window, is_whole: bool) -> Pauses:
    def index_of(point: Floats) -> int:
        return int(np.searchsorted(marks[:, ITEMS], point[ITEMS]))

    first = min(index_of(between.start), pauses[0].first - 1)
    last = max(index_of(between.end), pauses[-1].last)
    count, lost_seconds = len(pauses), sum(each.seconds for each in pauses)
    mean_seconds = lost_seconds / count
    # Cutting a warm-up shortens the first shard, and so gives its pause too much weight. A mild
    # one, which may be only the machine's noise, does less harm where it is.
    seconds, records = (marks[first] - marks[0])[[SECONDS, RECORDS]]
    cut_share = records / (marks[pauses[0].last, RECORDS] - marks[0, RECORDS])
    if abs(seconds - records / between.rate) < cut_share * mean_seconds:
        first = 0
    edges = [0, *(each.last for each in pauses), last]
    head, *gaps, tail = (marks[b, RECORDS] - marks[a, RECORDS] for a, b in pairwise(edges))
    usual = float(np.median(gaps or [head]))
    is_regular = max(head, tail) <= (1 + SPACING_TOLERANCE) * usual and all(
        abs(gap - usual) <= SPACING_TOLERANCE * usual for gap in gaps
    )
    # The ends of regular pauses are like points, and so is the start of the first shard.
    ends = (
        (edges[1] if gaps else first, edges[-2]) if is_regular and not is_whole else (first, last)
    )
    window = replace(
        between,
        start=marks[ends[0]],
        end=marks[ends[1]],
        warm=marks[min(index_of(between.warm), first)],
    )
    inside_seconds = sum(each.seconds for each in pauses if ends[0] < each.first <= ends[1])
    share = inside_seconds / window.seconds

    # A stretch holds one regular pause more or less by its phase alone. For any others, the square
    # root of a count of chance events is good to 1 either way, 95 times in 100. Small ones are
    # mostly the machine's, whose noise is in the interval already.
    most, fewest = (math.sqrt(count) + 1) ** 2, (math.sqrt(count) - 1) ** 2
    if is_whole or (is_regular and gaps) or share <= STALL_LIMIT_SHARE:
        most, fewest = count + 1, count - 1
    seconds, records = (marks[last] - marks[first])[[SECONDS, RECORDS]]
    running_rate = records / (seconds - lost_seconds)
    records = marks[last, RECORDS] - marks[0, RECORDS]
    low, high = (records / (records / running_rate + n * mean_seconds) for n in (most, fewest))
    return Pauses(
        window=window,
        count=count,
        mean_seconds=mean_seconds,
        before=marks[pauses[0].first - 1],
        share=share,
        low_factor=min(float(low) / window.rate, 1.0),
        high_factor=max(float(high) / window.rate, 1.0),
    )
