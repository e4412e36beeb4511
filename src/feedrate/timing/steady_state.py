"""Find the stretch of a timeline over which the rate has settled. See docs/method.md.

It runs between like points: the ends of epochs, or of a repeating pattern's cycles. The second half
sets a reference rate. A point's *lead* is how many seconds it is ahead of a source that ran at
exactly that rate and ended at the same moment. In a steady state the lead only wobbles; a warm-up
shows as a lead that starts far off and shrinks. A restart that the stretch lacks is folded in.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from feedrate.timing.timeline import EPOCHS, ITEMS, RECORDS, SECONDS, WAIT, WAITED, Floats, Timeline

Basis: TypeAlias = Literal["epochs", "cycles", "items"]
Doubt: TypeAlias = Literal["few-items", "trend", "stalls"]

# A shorter wait may have been thinned away, and cannot move a rate by more than 0.2%.
SHORTEST_WAIT_SHARE = 1 / 500
# How far the number of items in a cycle may stray from the usual one.
SPACING_TOLERANCE = 0.25


# The share of the trial that a warm-up may leave in the window. Every interval is widened by it.
RESIDUE_SHARE = 0.001
# A warm-up has ended once the lead stops shrinking over this share of the trial.
LOOK_AHEAD_SHARE = 0.05
# A rate has settled if it changes by less between the last two quarters: the first limit after a
# warm-up that ran to the middle, and otherwise the second, which a busy machine's noise can reach.
DRIFT_LIMIT = 0.015
NOISE_DRIFT = 0.25
# One stall more or less must not move the rate by more than the accuracy promised.
STALL_LIMIT_SHARE = 0.03
# Slow phases are stalls spread over many items. A busy machine's noise stays below this.
SWING_LIMIT_SHARE = 0.08
FEWEST_ITEMS = 6
# After a restart, workers deliver in a clump. This long sees the clump out.
CLUMP_SECONDS = 0.1
# A reader's start may be this much slower than its steady state.
PLAUSIBLE_FACTOR = 1.5


@dataclass(frozen=True)
class Window:
    """The steady stretch between two like points."""

    start: Floats
    end: Floats
    basis: Basis
    cycle_seconds: float
    # Where the warm-up ended; the first mark if there was none.
    warm: Floats
    # How far the choice of the two edges could move the rate, as a share of it.
    edge_share: float
    # The longest delay between two neighbouring like points, beyond what their records explain.
    stall_seconds: float
    # The log of the last quarter's rate over the third quarter's.
    drift: float
    doubt: Doubt | None

    def span(self, column: int) -> float:
        return float(self.end[column] - self.start[column])

    @property
    def seconds(self) -> float:
        return self.span(SECONDS)

    @property
    def rate(self) -> float:
        return self.span(RECORDS) / self.seconds

    @property
    def items_per_second(self) -> float:
        return self.span(ITEMS) / self.seconds

    @property
    def step_seconds(self) -> float:
        return (self.seconds - self.span(WAITED)) / self.span(ITEMS)

    @property
    def waiting_share(self) -> float:
        return min(1.0, self.span(WAITED) / self.seconds)


@dataclass(frozen=True)
class Sustained:
    window: Window
    # The share of an epoch that its restart costs, where the window holds no restart. It is
    # negative if an epoch begins with a full buffer, and None if it is not known.
    restart_share: float | None
    # Likewise for what only a longer trial met, such as a rare pause.
    missed_share: float = 0.0

    @property
    def _scale(self) -> float:
        return (1 - (self.restart_share or 0.0)) * (1 - self.missed_share)

    @property
    def rate(self) -> float:
        return self.window.rate * self._scale

    @property
    def items_per_second(self) -> float:
        return self.window.items_per_second * self._scale

    @property
    def stall_share(self) -> float:
        return max(0.0, 1 - (1 - self.window.waiting_share) * self._scale)


def steady_window(timeline: Timeline, latest_start_seconds: float = math.inf) -> Window | None:
    """Whole epochs if two have ended, and otherwise the steady part of one epoch."""
    marks = timeline.marks
    if timeline.epochs >= 2:
        return window_over_epochs(marks[0], timeline.epoch_ends, latest_start_seconds)
    second = marks[marks[:, EPOCHS] == 1]
    # The second epoch is the more typical, if there is enough of it.
    if len(second) > 2 and np.ptp(second[:, SECONDS]) >= timeline.timed_seconds / 3:
        return window_within_epoch(second)
    return window_within_epoch(marks[marks[:, EPOCHS] == 0], latest_start_seconds)


def past_the_buffer(timeline: Timeline, window: Window, buffer_records: int) -> Window | None:
    """The window, unless it may be only a known buffer running out. Then a longer one, or None."""
    enough_records = 2 * buffer_records
    if window.basis == "epochs" or window.span(RECORDS) >= enough_records:
        return window
    if timeline.epochs:
        return window_over_epochs(timeline.marks[0], timeline.epoch_ends)
    # Since the trial began, the reader can have made what was delivered and a full buffer.
    most_rate = (timeline.records + buffer_records) / timeline.seconds
    if window.rate <= PLAUSIBLE_FACTOR * most_rate:
        return window
    whole = window_with_warmup(timeline.marks)
    return whole if whole and whole.span(RECORDS) >= enough_records else None


def window_over_epochs(
    first_mark: Floats, epoch_ends: Floats, latest_start_seconds: float = math.inf
) -> Window | None:
    """Whole epochs, each with the restart before it."""
    points = np.vstack([np.zeros_like(first_mark), epoch_ends])
    return _window(points, "epochs", first_mark, latest_start_seconds)


def window_within_epoch(marks: Floats, latest_start_seconds: float = math.inf) -> Window | None:
    """Whole cycles where the marks repeat a pattern, and otherwise any two marks."""
    if len(marks) < 2:
        return None
    cycles = cycle_points(marks)
    if cycles is None:
        return window_over_items(marks, latest_start_seconds)
    return _window(cycles, "cycles", marks[0], latest_start_seconds)


def window_over_items(marks: Floats, latest_start_seconds: float) -> Window | None:
    return _window(marks, "items", marks[0], latest_start_seconds)


def window_with_warmup(marks: Floats) -> Window | None:
    """All of the marks, where they are too few to cut anything from."""
    window = window_over_items(marks, latest_start_seconds=0.0)
    return window and replace(window, doubt="few-items")


def _window(
    points: Floats, basis: Basis, first_mark: Floats, latest_start_seconds: float
) -> Window | None:
    seconds, records = points[:, SECONDS], points[:, RECORDS]
    last = len(points) - 1
    half = _index_at(seconds, (min(seconds[0], first_mark[SECONDS]) + seconds[-1]) / 2, last - 1)
    if basis == "items" and np.diff(seconds[max(half - 1, 0) :]).max() > np.ptp(seconds) / 3:
        half = min(half, last // 2)  # one wait fills most of that half, and is no reference
    if seconds[-1] <= seconds[half] or records[-1] <= records[half]:
        return None
    lead = (records - records[-1]) / _rate(points, half, last) - (seconds - seconds[-1])
    warm_end = _end_of_warmup(seconds, lead, half)
    start = min(warm_end, _index_at(seconds, latest_start_seconds, last))

    length = float(seconds[-1] - seconds[start])
    counted = {"epochs": points[:, EPOCHS], "cycles": np.arange(last + 1.0)}
    cycles = counted.get(basis, points[:, ITEMS])
    cycle_seconds = length / float(cycles[-1] - cycles[start])
    # Cycles that differ a little are noise. A stall is a delay that stands out against a cycle.
    stall_seconds = float(np.max(-np.diff(lead[min(start, half) :]), initial=0.0))
    if stall_seconds < cycle_seconds / 2:
        stall_seconds = 0.0
    swing_seconds = float(np.ptp(lead[half:]))
    drift = _drift(points, half)
    late = warm_end > 0 and seconds[warm_end] - seconds[0] >= 0.9 * (seconds[half] - seconds[0])

    doubt: Doubt | None = None
    if basis != "epochs" and points[-1, ITEMS] - points[start, ITEMS] < FEWEST_ITEMS:
        doubt = "few-items"
    elif stall_seconds > STALL_LIMIT_SHARE * length:
        doubt = "stalls"
    elif abs(drift) > (DRIFT_LIMIT if late else NOISE_DRIFT) or _ends_differently(points[start:]):
        doubt = "trend"
    elif swing_seconds > SWING_LIMIT_SHARE * length:
        doubt = "stalls"

    # Less than a cycle and a half before the first like point is only the pattern's phase.
    in_phase = start == 0 and seconds[0] - first_mark[SECONDS] <= 1.5 * cycle_seconds
    return Window(
        start=points[start],
        end=points[-1],
        basis=basis,
        cycle_seconds=cycle_seconds,
        warm=first_mark if in_phase else points[start],
        edge_share=swing_seconds / length + 2 * RESIDUE_SHARE,
        stall_seconds=stall_seconds,
        drift=drift,
        doubt=doubt,
    )


def _end_of_warmup(seconds: Floats, lead: Floats, half: int) -> int:
    length = seconds[-1] - seconds[0]
    residue = RESIDUE_SHARE * length
    # Noise alone usually stays within twice the swing that it shows in the second half.
    tolerance = max(2 * float(np.abs(lead[half:]).max()), residue)
    if abs(lead[0]) <= tolerance:
        return 0
    # Cutting where the lead first comes within the tolerance would leave that much warm-up in
    # every trial, so follow it for as long as it keeps shrinking.
    remaining = lead * np.sign(lead[0])
    ahead = np.minimum(np.searchsorted(seconds, seconds + LOOK_AHEAD_SHARE * length), len(lead) - 1)
    flat = remaining - remaining[ahead] <= residue * LOOK_AHEAD_SHARE
    ended = (np.abs(lead) <= tolerance) & ((remaining <= residue) | flat)
    return int(np.argmax(ended[: half + 1]))


def _drift(points: Floats, half: int) -> float:
    last = len(points) - 1
    seconds = points[:, SECONDS]
    quarter = _index_at(seconds, (seconds[half] + seconds[-1]) / 2, last - 1)
    if min(quarter - half, last - quarter) < 2:  # one cycle against another is only their jitter
        return 0.0
    before, after = _rate(points, half, quarter), _rate(points, quarter, last)
    return math.log(after / before) if before > 0 and after > 0 else 0.0


def _ends_differently(points: Floats) -> bool:
    """Whether the last tenth left the range of the earlier tenths, as when a buffer runs out."""
    if len(points) <= 10:
        return False
    seconds = points[:, SECONDS]
    edges = np.linspace(seconds[0], seconds[-1], 11)
    rates = np.diff(np.interp(edges, seconds, points[:, RECORDS]))
    earlier = rates[:-2]
    margin = np.ptp(earlier) + 0.1 * np.median(earlier)
    return not earlier.min() - margin <= rates[-1] <= earlier.max() + margin


def _index_at(seconds: Floats, moment: float, at_most: int) -> int:
    return min(int(np.searchsorted(seconds, moment)), at_most)


def _rate(points: Floats, first: int, last: int) -> float:
    records, seconds = (points[last] - points[first])[[RECORDS, SECONDS]]
    return float(records / seconds) if seconds > 0 else 0.0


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


def second_epoch(timeline: Timeline) -> Floats:
    """The marks of the second epoch, counted from the end of the first."""
    marks: Floats = timeline.marks[timeline.marks[:, EPOCHS] == 1]
    return marks - timeline.epoch_ends[0] if len(marks) else marks


def warmup_in_epoch(timeline: Timeline, window: Window) -> Floats:
    """The point where the warm-up ended, counted from the start of its own epoch."""
    return window.warm - timeline.epoch_ends[0] if window.warm[EPOCHS] else window.warm


def clump_seconds(window: Window) -> float:
    return max(window.cycle_seconds, CLUMP_SECONDS)


def follow_seconds(timeline: Timeline, window: Window) -> float:
    """How long to run after a restart to see all that the restart costs."""
    opening = timeline.marks[timeline.marks[:, EPOCHS] == window.warm[EPOCHS]][0]
    return float(window.warm[SECONDS] - opening[SECONDS]) + 1.1 * clump_seconds(window)


def restart_cost_seconds(
    restarted: Floats, window: Window, warm: Floats, step_seconds: float
) -> float:
    """How much later an epoch ends than it would at the window's rate, given its first marks.

    The wait for the first item alone would be wrong both ways: parallel workers make up for it
    with a clump of items, and a slow ramp goes on after it.
    """
    # A mark is taken before its item's step, which the window's rate includes.
    lag = restarted[:, SECONDS] + step_seconds - restarted[:, RECORDS] / window.rate
    first = min(int(np.searchsorted(restarted[:, ITEMS], warm[ITEMS])), len(lag) - 1)
    until = restarted[first, SECONDS] + clump_seconds(window)
    # An epoch ends on a delivery, which is where the lag of a bursty source is least.
    return float(lag[first:][restarted[first:, SECONDS] <= until].min())


def restart_share(cost_seconds: float, epoch_records: float, window: Window) -> float | None:
    epoch_seconds = cost_seconds + epoch_records / window.rate
    return cost_seconds / epoch_seconds if epoch_seconds > 0 else None
