"""Take items from a copy for a while."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from ....errors import DataError
from .clocks import Stopwatch, Usage


@dataclass(frozen=True)
class Window:
    usage: Usage
    records: int
    # When each call of `next` began, and how long it took.
    nexts: list[tuple[float, float]]
    last_item: Any

    @property
    def items(self) -> int:
        return len(self.nexts)


class Consumer:
    """Iterates a dataset, epoch after epoch."""

    def __init__(self, dataset: Any, sizes: tuple[int | None, ...]) -> None:
        self._iterator: Iterator[Any] = iter(dataset.repeat())
        self._sizes = sizes

    def take(self, seconds: float, most_records: float = math.inf, least: int = 1) -> Window:
        """At least `least` records, and then until the time is up or there are enough."""
        records, nexts, item = 0, [], None
        watch, end = Stopwatch(), time.perf_counter() + seconds
        while records < least or (records < most_records and time.perf_counter() < end):
            start = time.perf_counter()
            if (following := next(self._iterator, None)) is None:
                break
            nexts.append((start, time.perf_counter() - start))
            item = following
            records += self._records(item)
        if not nexts:
            raise DataError("The pipeline yields nothing more, so its stages cannot be timed.")
        return Window(watch.read(), max(records, 1), nexts, item)

    def _records(self, item: Any) -> int:
        depth = len(self._sizes)
        if not depth:
            return 1
        shapes = [getattr(leaf, "shape", ()) for leaf in tf.nest.flatten(item)]
        leading = [tuple(shape[:depth]) for shape in shapes if len(shape) >= depth]
        if self._sizes in leading or not leading:
            return math.prod(size or 1 for size in self._sizes)
        return math.prod(
            min(found or size or 1, size or found or 1)
            for found, size in zip(leading[0], self._sizes, strict=True)
        )
