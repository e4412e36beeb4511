"""A user's own loop as a recording: all that sets it apart from a trial.

It ran only once. So no other trial can say how long a warm-up is, or how far off its rate may be,
and it could not be told to stop at a like point. And its clock left out what else the job did.
"""

import copy
import math
from dataclasses import dataclass, replace
from statistics import median, stdev

import numpy as np
from numpy.typing import ArrayLike

from feedrate.model.result import Estimate
from feedrate.timing import steady_state
from feedrate.timing.intervals import t_quantile
from feedrate.timing.recording import Recording
from feedrate.timing.steady_state import SPACING_TOLERANCE, Sustained, Window
from feedrate.timing.timeline import EPOCHS, ITEMS, RECORDS, SECONDS, WAITED, Floats, Timeline

# A warm-up is at most this share of the items, or the first epoch. A later stall counts.
WARMUP_SHARE = 0.25
# Up to this share of the run may follow the last like point, whatever it holds.
TAIL_SHARE = 0.1
# The interval is over this many stretches of the run, each of at least so many items.
STRETCHES = 8
STRETCH_ITEMS = 2


@dataclass(kw_only=True)
class SingleRun(Recording):
    # The mark after the first step, which may compile.
    first_step: Floats
    # Rows of the timeline's seconds, and the seconds that its clock had left out by then.
    left_out: Floats

    # Reading a job's counters may cost it only a little, so they can be seconds apart.
    has_sparse_readings = True

    def __post_init__(self) -> None:
        if (window := self.window) is None:
            return
        self.step_seconds = max(window.step_seconds, math.ulp(0.0))
        if self.timeline.epochs == 1 and len(marks := steady_state.second_epoch(self.timeline)):
            # With steps all alike, as a trial's are, so that no slow one is billed to the restart.
            marks[:, SECONDS] = marks[:, WAITED] + (marks[:, ITEMS] - 1) * self.step_seconds
            self.restarted = None if window.span(EPOCHS) else marks

    def elapsed(self, seconds: ArrayLike) -> Floats:
        clocked = super().elapsed(seconds)
        return clocked + np.interp(clocked, self.left_out[:, 0], self.left_out[:, 1])

    @property
    def epoch_records(self) -> float | None:
        """A first pass may have been broken off, so the one that is under way can be the longer."""
        if (ended := super().epoch_records) is None:
            return None
        return max(ended, self.timeline.records - float(self.timeline.epoch_ends[-1, RECORDS]))

    def _window(self, latest_start_seconds: float = math.inf) -> Window | None:
        # The first step is left out whatever it took: it can be longer than all the rest.
        timeline = copy.copy(self.timeline)
        marks = timeline.marks = timeline.marks[timeline.marks[:, ITEMS] >= self.first_step[ITEMS]]
        latest = max(
            np.interp(WARMUP_SHARE * marks[-1, ITEMS], marks[:, ITEMS], marks[:, SECONDS]),
            timeline.epoch_ends[0, SECONDS] if timeline.epochs >= 2 else 0.0,
        )
        window = steady_state.steady_window(timeline, latest)
        if window is None or _went_on_differently(timeline, window):
            return steady_state.window_over_items(marks, latest)
        if window.basis == "epochs" and not window.start[EPOCHS]:
            # The first epoch holds the job's start-up, even where noise hides it.
            return replace(window, start=timeline.epoch_ends[0])
        return window

    def rate(self, found: Sustained) -> Estimate:
        """With a 95% interval from how the run's stretches differ. Another run may differ more."""
        window, marks = found.window, self.timeline.marks
        if window.span(ITEMS) < STRETCHES * STRETCH_ITEMS:
            return Estimate(found.rate, None, None)
        marks = marks[marks[:, SECONDS] >= window.start[SECONDS]]
        # A usual restart is no noise, whichever stretch it is in.
        seconds = marks[:, SECONDS] - marks[:, EPOCHS] * self._restart_beyond_a_wait(window)
        edges = np.linspace(marks[0, RECORDS], window.end[RECORDS], STRETCHES + 1)
        lengths = np.diff(np.interp(edges, marks[:, RECORDS], seconds)).tolist()
        spread = stdev(lengths) / (window.seconds / STRETCHES) / math.sqrt(STRETCHES)
        factor = math.exp(t_quantile(0.975, STRETCHES - 1) * spread)
        return Estimate(found.rate, found.rate / factor, found.rate * factor)

    def restart_share(self, found: Sustained) -> float | None:
        """The part of the stall share that is the epochs' first waits, beyond an ordinary wait."""
        window = found.window
        if not self.restart_waits_seconds:
            return None
        seconds = self._restart_beyond_a_wait(window)
        if epochs := window.span(EPOCHS):
            return min(seconds * epochs / window.seconds, found.stall_share)
        if found.restart_share is None or not self.epoch_records:
            return None
        return min(seconds * found.rate / self.epoch_records, max(found.restart_share, 0.0))

    def _restart_beyond_a_wait(self, window: Window) -> float:
        if not self.restart_waits_seconds:
            return 0.0
        seconds, epochs = median(self.restart_waits_seconds), window.span(EPOCHS)
        others = max(window.span(ITEMS) - epochs, 1)
        return max(seconds - max(window.span(WAITED) - epochs * seconds, 0.0) / others, 0.0)


def _went_on_differently(timeline: Timeline, window: Window) -> bool:
    """Whether more followed the window than one more cycle or epoch, as after a stall."""
    seconds, items, epochs = (timeline.marks[-1] - window.end)[[SECONDS, ITEMS, EPOCHS]]
    if epochs > 0:  # the window is in the first epoch
        return bool(items > (1 + SPACING_TOLERANCE) * window.end[ITEMS])
    overdue_seconds = (1 + SPACING_TOLERANCE) * window.cycle_seconds
    return bool(seconds > max(overdue_seconds, TAIL_SHARE * timeline.timed_seconds))
