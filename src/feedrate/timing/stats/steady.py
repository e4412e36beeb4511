"""Find the stretch of a trial over which the rate has settled. See docs/method.md.

The second half of the trial sets a reference rate. A point's *lead* is how many seconds it is
ahead of a source that ran at exactly that rate and ended at the same moment. In a steady state
the lead only wobbles; a warm-up shows as a lead that starts far off and shrinks.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from feedrate.timing.stats.cycles import cycle_points
from feedrate.timing.timeline import EPOCHS, ITEMS, RECORDS, SECONDS, WAITED, Floats

Basis: TypeAlias = Literal["epochs", "cycles", "items"]
Doubt: TypeAlias = Literal["few-items", "trend", "stalls"]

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
    def waiting_share(self) -> float:
        return min(1.0, self.span(WAITED) / self.seconds)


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
        return _window(marks, "items", marks[0], latest_start_seconds)
    return _window(cycles, "cycles", marks[0], latest_start_seconds)


def window_with_warmup(marks: Floats) -> Window | None:
    """All of the marks, where they are too few to cut anything from."""
    window = _window(marks, "items", marks[0], latest_start_seconds=0.0)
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
