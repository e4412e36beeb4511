"""Take items from a workload as a training loop would, and tell an onlooker when it is asking."""

from __future__ import annotations

import contextlib
import math
import statistics
import time
from itertools import islice
from typing import Any, Protocol

from ..items.leaves import is_array, leaves
from ..items.sizes import UnknownSizeError
from ..spans import STEP, WAIT, Span
from ..workload import Workload
from .emulated_step import Clock, Step
from .feed import Feed

LOADER = "pipeline"
_SIZED_ITEMS = 3
_MOST_SPANS = 10_000


class Onlooker(Protocol):
    """The profiler is one."""

    def enter(self, loader: str) -> None: ...

    def leave(self) -> None: ...

    def delivered(self, loader: str, items: int, records: int) -> None: ...


class Consumer:
    def __init__(
        self,
        workload: Workload,
        onlooker: Onlooker,
        step_seconds: float | None,
        row: tuple[str, str] = ("consumer", "loop"),
    ) -> None:
        """`row` is the process and thread that its spans are drawn on."""
        self.items = self.records = 0
        self.spans: list[Span] = []
        self._feed = Feed(workload)
        self._onlooker = onlooker
        self._row = row
        # The time before the latest item that is off the clock, as in emptying a cache.
        self._unclocked_seconds = 0.0
        self._step = Step(step_seconds, Clock()) if step_seconds else None
        self._bytes: list[int] = []
        self._arrays: list[int] = []

    @property
    def item_bytes(self) -> float | None:
        return statistics.fmean(self._bytes) if self._bytes else None

    @property
    def item_arrays(self) -> float | None:
        return statistics.fmean(self._arrays) if self._arrays else None

    @property
    def is_full(self) -> bool:
        return len(self.spans) >= _MOST_SPANS

    def begin(self) -> None:
        """Take the first item."""
        (first,), self._unclocked_seconds = self._next(), 0.0
        self._size(first)

    def run(
        self,
        seconds: float,
        fewest_items: int,
        keep_spans: bool = False,
        most_records: float = math.inf,
        until_full: bool = False,
    ) -> None:
        now = time.perf_counter
        asked = now()
        deadline, last_item = asked + seconds, self.items + fewest_items
        while (asked < deadline or self.items < last_item) and (taken := self._next()):
            arrived, item = now(), taken[0]
            records = self._feed.records(item)
            self._onlooker.delivered(LOADER, 1, records)
            self.records += records
            self.items += 1
            if len(self._arrays) < _SIZED_ITEMS:
                self._size(item)
            if self._step:
                self._step.run(arrived)
                self._step.settle(arrived, now())
            done = now()
            if keep_spans and not self.is_full:
                self._mark(WAIT, asked + self._unclocked_seconds, arrived)
                if self._step:
                    self._mark(STEP, arrived, done)
            asked, self._unclocked_seconds = done, 0.0
            if self.records >= most_records or (until_full and self.is_full):
                deadline = done

    def close(self) -> None:
        """End the current epoch's iterator, and with it any workers."""
        self._feed.close()

    def _next(self) -> list[Any]:
        """The next item, of this epoch or a new one, unless there is no more."""
        feed = self._feed
        self._onlooker.enter(LOADER)
        try:
            taken = [] if feed.rest is None else list(islice(feed.rest, 1))
            if taken or not feed.can_open:
                return taken
            feed.drop()
            self._onlooker.leave()
            self._unclocked_seconds = feed.prepare(time.perf_counter)
            self._onlooker.enter(LOADER)
            return feed.open()
        finally:
            self._onlooker.leave()

    def _size(self, item: Any) -> None:
        self._arrays.append(sum(map(is_array, leaves(item))))
        with contextlib.suppress(UnknownSizeError):
            self._bytes.append(self._feed.meter.size_bytes(item))

    def _mark(self, name: str, began: float, ended: float) -> None:
        self.spans.append(Span(name, name, *self._row, began, ended - began))
