"""Take items from a workload as a training loop would, and tell an onlooker when it is asking."""

import contextlib
import math
import statistics
import time
from collections.abc import Iterator
from typing import Any, Protocol

from ..errors import DataError
from ..items.leaves import is_array, leaves
from ..items.meter import Meter
from ..items.sizes import UnknownSizeError
from ..spans import STEP, WAIT, Span
from ..workload import Workload
from .emulated_step import Clock, Step

LOADER = "pipeline"
_SIZED_ITEMS = 3
_MOST_SPANS = 10_000
_END = object()


class Onlooker(Protocol):
    """The probe is one."""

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
        self._workload = workload
        self._onlooker = onlooker
        self._row = row
        # The time before the latest item that is off the clock, as in emptying a cache.
        self._unclocked_seconds = 0.0
        self._step = Step(step_seconds, Clock()) if step_seconds else None
        self._iterator: Iterator[Any] | None = None
        self._meter: Meter | None = None
        self._epochs = 0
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
        first, self._unclocked_seconds = self._next(), 0.0
        if first is _END:
            raise DataError("The source is empty: it yields no items.")
        self._meter = self._workload.meter_for(first)
        self._size(self._meter.finish(first) if self._meter.finish else first)

    def run(
        self,
        seconds: float,
        fewest_items: int,
        keep_spans: bool = False,
        most_records: float = math.inf,
        until_full: bool = False,
    ) -> None:
        assert self._meter is not None
        now, count = time.perf_counter, self._meter.count
        asked = now()
        deadline, last_item = asked + seconds, self.items + fewest_items
        while (asked < deadline or self.items < last_item) and (item := self._next()) is not _END:
            arrived = now()
            records = count if isinstance(count, int) else count(item)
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
        iterator, self._iterator = self._iterator, None
        if close := getattr(iterator, "close", None):
            close()

    def _next(self) -> Any:
        """The next item, of this epoch or a new one."""
        self._onlooker.enter(LOADER)
        try:
            item = _END if self._iterator is None else next(self._iterator, _END)
            if item is _END and (self._workload.restartable or not self._epochs):
                self._iterator = None
                self._onlooker.leave()
                if self._workload.before_epoch:
                    began = time.perf_counter()
                    self._workload.before_epoch()
                    self._unclocked_seconds = time.perf_counter() - began
                self._onlooker.enter(LOADER)
                self._epochs += 1
                self._iterator = self._workload.start_epoch()
                item = next(self._iterator, _END)
            if item is not _END and self._meter and self._meter.finish:
                return self._meter.finish(item)
            return item
        finally:
            self._onlooker.leave()

    def _size(self, item: Any) -> None:
        assert self._meter is not None
        self._arrays.append(sum(map(is_array, leaves(item))))
        with contextlib.suppress(UnknownSizeError):
            self._bytes.append(self._meter.size_bytes(item))

    def _mark(self, name: str, began: float, ended: float) -> None:
        self.spans.append(Span(name, name, *self._row, began, ended - began))
