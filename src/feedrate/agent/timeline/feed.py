"""A workload's items, epoch after epoch. Every loop that feedrate runs takes them from here."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from ..errors import DataError
from ..items.meter import Meter
from ..workload import Workload


class Feed:
    """Starts and ends the epochs, and finishes and counts their items as the first one decides."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        # What is left of the current epoch, each item finished as it is taken. None between epochs.
        self.rest: Iterator[Any] | None = None
        self._source: Iterator[Any] | None = None
        self._meter: Meter | None = None

    @property
    def meter(self) -> Meter:
        assert self._meter is not None, "no epoch has been opened"
        return self._meter

    @property
    def is_open(self) -> bool:
        return self._source is not None

    @property
    def can_open(self) -> bool:
        return self.workload.restartable or self._meter is None

    def prepare(self, now: Callable[[], float]) -> float:
        """Do what comes before an epoch, such as emptying a cache. Returns the seconds it took."""
        if self.workload.before_epoch is None:
            return 0.0
        began = now()
        self.workload.before_epoch()
        return now() - began

    def open(self) -> list[Any]:
        """Start an epoch, and give its first item. Only a later epoch may turn out to have none."""
        self._source = source = self.workload.start_epoch()
        first = list(islice(source, 1))
        if self._meter is None:
            if not first:
                raise DataError("The source is empty: it yields no items.")
            self._meter = self.workload.meter_for(first[0])
        finish = self._meter.finish
        self.rest = map(finish, source) if finish else source
        return list(map(finish, first)) if finish else first

    def records(self, item: Any) -> int:
        count = self.meter.count
        return count if isinstance(count, int) else count(item)

    def drop(self) -> None:
        """Let go of an epoch that has ended, which may have workers to join."""
        self.rest = self._source = None

    def close(self) -> None:
        """Break off the current epoch, and with it any workers."""
        try:
            getattr(self._source, "close", tuple)()
        finally:
            self.drop()
