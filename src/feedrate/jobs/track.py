"""All that is kept of one watched loader, in bounded memory however long it runs."""

import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedrate.agent.items.counts import RecordsRule
from feedrate.agent.profile import Tunable
from feedrate.agent.settings import Settings
from feedrate.agent.timeline import ring
from feedrate.agent.timeline.marks import Chunk
from feedrate.agent.timeline.watched_loop import PEEK_ITEMS
from feedrate.timing.timeline import (
    AT,
    EPOCHS,
    ITEMS,
    POINT_COLUMNS,
    SECONDS,
    WAIT,
    WAITED,
    Floats,
    Timeline,
)

# The items whose waits and steps a trace shows.
RECENT_ROWS = 10_000
# The passes whose starts are kept: more than the epochs of most jobs, in 123 kB.
MOST_PASSES = 1024


@dataclass(frozen=True, kw_only=True)
class Facts:
    """What the hook publishes about it, beside its ring."""

    kind: str
    # The user's calls that made the loader, innermost first.
    lines: tuple[str, ...]
    pid: int
    began_at: float
    settings: Settings = field(default_factory=dict)
    tunables: list[Tunable] = field(default_factory=list)
    rank: int | None = None
    device: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    records_rule: RecordsRule | None = None
    item_bytes: float | None = None
    evaluating: bool = False
    # The numbers of the passes that were known not to train, from 0.
    evaluating_passes: tuple[int, ...] = ()
    # When a step of its own was first seen to train, and when its process began to exit. Joining
    # the workers of its last pass is a part of that, and restarts nothing.
    trained_at: float | None = None
    ended_at: float | None = None
    background: bool = False
    # The one that read its latest pass.
    thread: int | None = None
    # Whether the device's own clock tells how much of the waits it spent at work.
    is_device_timed: bool = False
    first_item_seconds: float | None = None
    epoch_records: int | None = None
    # The name and the place of a wrapper that reads it, and that could not be timed from outside.
    read_through: tuple[str, str] | None = None
    # Whether each step makes a new iterator, whose opening and closing are then a part of its wait.
    is_renewed: bool = False
    # Whether `--loader` names it.
    is_named: bool = False
    # The items that it had given when it went on with the settings of `--adopt`.
    adopted_at_item: int | None = None
    # Until then, for each item: the time that dropping its iterators took, which no block meets.
    dropping_seconds: float = 0.0
    # Why it cannot be timed.
    unobserved: str | None = None
    stages: dict[str, Any] | None = None


class Track:
    def __init__(self, name: str, source: ring.Ring, facts: Facts) -> None:
        self.name = name
        self.facts = facts
        self.timeline = Timeline()
        # The rows of the latest items, and of the one after the first step that was seen.
        self.recent: Floats = np.empty((0, ring.COLUMNS))
        self.first_step: Floats | None = None
        self.pass_starts: Floats = np.empty((0, ring.COLUMNS))
        # The whole rows of the timeline's points.
        self.points: Floats = np.empty((0, ring.COLUMNS))
        # For the timeline's points: their seconds, and those that its clock had left out by then.
        self.left_out: Floats = np.empty((0, 2))
        self.read_at = self.waiting_seconds = 0.0
        # The moment of the last item, if what came later has been forgotten.
        self.cut_at: float | None = None
        self._ring = source
        self._origin_seconds = 0.0

    def read(self) -> None:
        asked_at, self.read_at = self._ring.head[ring.ASKED_AT], time.perf_counter()
        self.waiting_seconds = self.read_at - asked_at if asked_at else 0.0
        # In this order, so that no mark is of an epoch whose start has not been read.
        marks, boundaries = _unread(self._ring.marks), _unread(self._ring.boundaries)
        if len(marks) or len(boundaries):
            self._add(marks, boundaries)

    def cut(self, items: int) -> None:
        """Forget what came after so many items, as far as their rows are still here."""
        if not len(self.recent) or self.recent[0, ITEMS] > items or items >= self.items:
            return
        is_kept = self.recent[:, ITEMS] <= items
        restarts = self.timeline.restart_waits_seconds
        del restarts[max(len(restarts) - int(are_restarts(self.recent[~is_kept]).sum()), 0) :]
        self.recent = self.recent[is_kept]
        self.pass_starts = self.pass_starts[self.pass_starts[:, ITEMS] <= items]
        self.cut_at = self.latest(ring.AT)
        self.points = np.vstack([self.points[self.points[:, ITEMS] < items], self.recent[-1]])
        last = self.recent[-1, :POINT_COLUMNS]
        timeline = self.timeline = self.timeline.until(last[SECONDS])
        # Thinning may have taken the last item's own mark.
        timeline.marks = np.vstack([timeline.marks[timeline.marks[:, ITEMS] < last[ITEMS]], last])
        timeline.waits = timeline.waits[timeline.waits[:, AT] <= last[SECONDS]]

    def release(self) -> None:
        """Tell the hook that it may stop."""
        self._ring.head[ring.ENOUGH] = 1.0

    def exit_after(self, items: int) -> None:
        """Have its process exit between two steps, once it has had so many items."""
        self._ring.head[ring.LAST_ITEM] = max(items, 1)

    def hold_after(self, items: int) -> None:
        """Have its process take orders for experiments, once it has had so many. 0 is never."""
        self._ring.head[ring.HOLD_AT] = items

    def latest(self, column: int) -> float:
        """From the latest item's row."""
        return float(self.recent[-1, column]) if len(self.recent) else 0.0

    @property
    def items(self) -> int:
        return self.timeline.items

    @property
    def passes(self) -> int:
        return int(self.latest(ring.PASSES))

    @property
    def steps(self) -> int:
        """Those that another item of the same pass has followed."""
        return self.items - self.passes

    @property
    def stepped_seconds(self) -> float:
        return self.latest(SECONDS) - self.latest(WAITED)

    @property
    def running_seconds(self) -> float:
        """Its steps and waits, without the start and the restarts."""
        return self.latest(SECONDS) - self.latest(ring.OPENED)

    def _add(self, marks: Floats, boundaries: Floats) -> None:
        stepped = marks[marks[:, ring.STEP] >= 0]
        ends = boundaries[boundaries[:, ring.STEP] >= 0]
        rows = np.concatenate([boundaries, marks])
        if not self._origin_seconds:
            self._origin_seconds = float(np.min(rows[:, ring.AT] - rows[:, SECONDS]))
        if self.first_step is None and len(stepped):
            self.first_step = stepped[0].copy()
        self.recent = np.concatenate([self.recent, marks])[-RECENT_ROWS:]
        starts = boundaries[boundaries[:, ring.STEP] < 0]
        self.pass_starts = np.concatenate([self.pass_starts, starts])[:MOST_PASSES]
        waits = np.column_stack([stepped[:, [SECONDS, WAIT]], np.ones(len(stepped))])
        chunk = Chunk(
            origin_seconds=self._origin_seconds,
            marks=marks[:, :POINT_COLUMNS].tobytes(),
            epoch_ends=ends[:, :POINT_COLUMNS].tobytes(),
            waits=waits.tobytes(),
            restart_waits_seconds=boundaries[are_restarts(boundaries), ring.OPENING].tolist(),
        )
        self.timeline.add(chunk)
        self._keep_points(rows)

    def _keep_points(self, rows: Floats) -> None:
        points = np.concatenate([self.points, rows])
        kept = np.concatenate([self.timeline.marks, self.timeline.epoch_ends])[:, SECONDS]
        if len(points) > 2 * len(kept):
            points = points[np.isin(points[:, SECONDS], kept)]
        points = self.points = points[np.lexsort((points[:, ring.AT], points[:, SECONDS]))]
        seconds = points[:, SECONDS]
        left_out_seconds = points[:, ring.AT] - self._origin_seconds - seconds
        self.left_out = np.column_stack([seconds, left_out_seconds])


def _unread(rows: ring.Rows) -> Floats:
    return np.frombuffer(rows.read()).reshape(-1, ring.COLUMNS)


def are_restarts(rows: Floats) -> NDArray[np.bool_]:
    """The passes' first items, but for those of the start and of a look at the data before it."""
    return (rows[:, ring.STEP] < 0) & ((rows[:, EPOCHS] > 0) | (rows[:, ITEMS] > PEEK_ITEMS + 1))
