"""A loop's points, held in bounded memory however long it runs. `agent.timeline.marks` has them.

Where items come too fast to keep a mark for each, time is cut into cells, and a cell keeps its
first mark, its last and the one with the longest wait. So every wait longer than a cell survives.
"""

import copy
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from feedrate.agent.timeline.marks import (
    AT,
    EPOCHS,
    ITEMS,
    LENGTH,
    POINT_COLUMNS,
    RECORDS,
    SAMPLE_COLUMNS,
    SECONDS,
    WAIT,
    WAITED,
    WEIGHT,
    Chunk,
)

# The controller's code takes the columns from here, with the arrays that they index.
__all__ = [
    "AT", "EPOCHS", "ITEMS", "LENGTH", "POINT_COLUMNS", "RECORDS", "SECONDS", "WAIT", "WAITED",
    "WEIGHT", "Floats", "Timeline",
]  # fmt: skip

Floats: TypeAlias = NDArray[np.float64]

# A cell is then a thousandth of the trial, which bounds the error that thinning can add to a rate.
CELLS = 1024
MOST_MARKS = 6 * CELLS
# Leaves at least 80 samples above the 99th percentile.
MOST_WAITS = 16_384
MOST_RESTARTS = 256


def _thin_points(points: Floats, cells: int) -> Floats:
    """Keep at most three points from each of `cells` equal stretches of time."""
    seconds = points[:, SECONDS]
    edges = np.linspace(seconds[0], seconds[-1], cells + 1)[:-1]
    firsts = np.unique(np.searchsorted(seconds, edges))
    lasts = np.append(firsts[1:], len(points)) - 1
    cell = np.repeat(np.arange(len(firsts)), lasts - firsts + 1)
    longest = np.lexsort((points[:, WAIT], cell))[lasts]
    return points.take(np.unique(np.concatenate([firsts, lasts, longest])), axis=0)


def _thin_waits(waits: Floats, most: int, random: np.random.Generator) -> Floats:
    """Halve a sample that is too big. At random, since a stride would beat against a cycle."""
    if len(waits) <= most:
        return waits
    # Light samples are dropped first, so that all parts of the trial end up sampled alike.
    least_weight = waits[:, WEIGHT].sum() / (most / 2)
    kept: Floats = waits[random.random(len(waits)) * least_weight < waits[:, WEIGHT]]
    kept[:, WEIGHT] = np.maximum(kept[:, WEIGHT], least_weight)
    return kept


class Timeline:
    """The chunks of one loop, joined. They come from a trial's process or from a job's ring."""

    def __init__(self) -> None:
        self.marks: Floats = np.empty((0, POINT_COLUMNS))
        self.epoch_ends: Floats = np.empty((0, POINT_COLUMNS))
        self.waits: Floats = np.empty((0, SAMPLE_COLUMNS))
        self.restart_waits_seconds: list[float] = []
        self.gauges: list[tuple[float, dict[str, int]]] = []
        self.latest: Chunk | None = None
        self._random = np.random.default_rng(0)

    def add(self, chunk: Chunk) -> None:
        self.marks = _extend_points(self.marks, chunk.marks)
        self.epoch_ends = _extend_points(self.epoch_ends, chunk.epoch_ends)
        self.waits = _thin_waits(_extend(self.waits, chunk.waits), MOST_WAITS, self._random)
        self.restart_waits_seconds += chunk.restart_waits_seconds
        del self.restart_waits_seconds[:-MOST_RESTARTS]
        # Spacing the readings by the time so far bounds their number, up to a logarithm.
        due = self.gauges[-1][0] * 1.02 if self.gauges else 0.0
        if chunk.gauges and self.seconds >= due:
            self.gauges.append((self.seconds, chunk.gauges))
        self.latest = chunk

    def until(self, seconds: float) -> "Timeline":
        """With only the marks and epoch ends of a loop that had stopped at that moment."""
        prefix = copy.copy(self)
        prefix.marks = self.marks[self.marks[:, SECONDS] <= seconds]
        prefix.epoch_ends = self.epoch_ends[self.epoch_ends[:, SECONDS] <= seconds]
        return prefix

    @property
    def seconds(self) -> float:
        return self._total(SECONDS)

    @property
    def items(self) -> int:
        return int(self._total(ITEMS))

    @property
    def records(self) -> int:
        return int(self._total(RECORDS))

    @property
    def epochs(self) -> int:
        """How many epochs have ended."""
        return int(self.epoch_ends[-1, EPOCHS]) if len(self.epoch_ends) else 0

    @property
    def first_item_seconds(self) -> float:
        return float(self.marks[0, SECONDS])

    @property
    def timed_seconds(self) -> float:
        """The time since the first item."""
        return self.seconds - self.first_item_seconds if self.items else 0.0

    def _total(self, column: int) -> float:
        return float(self.marks[-1, column]) if len(self.marks) else 0.0


def _extend(rows: Floats, more: bytes) -> Floats:
    return np.concatenate([rows, np.frombuffer(more).reshape(-1, rows.shape[1])])


def _extend_points(points: Floats, more: bytes) -> Floats:
    points = _extend(points, more)
    return _thin_points(points, CELLS) if len(points) > MOST_MARKS else points
