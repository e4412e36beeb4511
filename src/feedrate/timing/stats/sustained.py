"""One trial's sustained rate: its steady window, with epoch restarts counted."""

import math
from dataclasses import dataclass

import numpy as np

from feedrate.timing.stats.steady import (
    Window,
    window_over_epochs,
    window_with_warmup,
    window_within_epoch,
)
from feedrate.timing.timeline import EPOCHS, ITEMS, RECORDS, SECONDS, Floats, Timeline

# After a restart, workers deliver in a clump. This long sees the clump out.
CLUMP_SECONDS = 0.1
# A reader's start may be this much slower than its steady state.
PLAUSIBLE_FACTOR = 1.5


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
