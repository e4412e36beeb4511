"""All that is kept of one watched loader, in bounded memory however long it runs."""

import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedrate.agent.items.counts import RecordsRule
from feedrate.agent.settings import Settings
from feedrate.agent.timeline import ring
from feedrate.timing.timeline import (
    CELLS,
    MOST_MARKS,
    MOST_WAITS,
    SAMPLE_COLUMNS,
    Floats,
    thin_points,
    thin_waits,
)

# The items whose waits and steps a trace shows.
RECENT_ROWS = 10_000


@dataclass(frozen=True, kw_only=True)
class Facts:
    """What `probe.watching.watched` publishes."""

    kind: str
    # The user's calls that made the loader, innermost first.
    lines: tuple[str, ...]
    pid: int
    began_at: float
    settings: Settings = field(default_factory=dict)
    rank: int | None = None
    device: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    records_rule: RecordsRule | None = None
    item_bytes: float | None = None
    evaluating: bool = False
    background: bool = False
    first_item_seconds: float | None = None
    epoch_records: int | None = None
    # Under `diagnose`: the items before the hook began to pause, and the step's time after a pause.
    undisturbed_items: int | None = None
    solo_step_seconds: float | None = None
    # Why it cannot be timed.
    unobserved: str | None = None
    stages: dict[str, Any] | None = None


class Track:
    def __init__(self, name: str, source: ring.Ring, facts: Facts) -> None:
        self.name = name
        self.facts = facts
        # The rows of items that followed a step, thinned.
        self.marks: Floats = np.empty((0, ring.COLUMNS))
        self.recent: Floats = np.empty((0, ring.COLUMNS))
        self.waits: Floats = np.empty((0, SAMPLE_COLUMNS))
        self.read_at = self.waiting_seconds = 0.0
        self._ring = source
        self._next_row = 0
        self._random = np.random.default_rng(0)

    def read(self) -> None:
        asked_at, self.read_at = self._ring.head[ring.ASKED_AT], time.perf_counter()
        self.waiting_seconds = self.read_at - asked_at if asked_at else 0.0
        data, self._next_row = self._ring.read(self._next_row)
        if not data:
            return
        rows = np.frombuffer(data).reshape(-1, ring.COLUMNS)
        self.recent = np.concatenate([self.recent, rows])[-RECENT_ROWS:]
        steady = rows[rows[:, ring.STEP] >= 0]
        self.marks = np.concatenate([self.marks, steady])
        if len(self.marks) > MOST_MARKS:
            self.marks = thin_points(self.marks, CELLS)
        sample = np.column_stack([steady[:, [ring.SECONDS, ring.WAIT]], np.ones(len(steady))])
        self.waits = thin_waits(np.concatenate([self.waits, sample]), MOST_WAITS, self._random)

    def cut(self, items: int) -> None:
        """Forget what came after so many items, as far as their rows are still here."""
        if len(self.recent) and self.recent[0, ring.ALL_ITEMS] <= items:
            self.recent = self.recent[self.recent[:, ring.ALL_ITEMS] <= items]
            self.marks = self.marks[self.marks[:, ring.ALL_ITEMS] <= items]
            self.waits = self.waits[self.waits[:, 0] <= self.total(ring.SECONDS)]

    def release(self) -> None:
        """Tell the hook that it may stop."""
        self._ring.head[ring.ENOUGH] = 1.0

    def exit_after(self, items: int) -> None:
        """Have its process exit between two steps, once it has had so many items."""
        self._ring.head[ring.LAST_ITEM] = max(items, 1)

    def total(self, column: int) -> float:
        return float(self.recent[-1, column]) if len(self.recent) else 0.0

    @property
    def items(self) -> int:
        return int(self.total(ring.ALL_ITEMS))

    @property
    def stepped_seconds(self) -> float:
        return self.total(ring.SECONDS) - self.total(ring.WAITED)
