"""Take items from a copy for a while, and total what the profiler saw."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from feedrate.errors import DataError
from feedrate.frameworks.tensorflow.graph.plan import Stage
from feedrate.frameworks.tensorflow.profiling.clocks import Stopwatch, Usage
from feedrate.frameworks.tensorflow.profiling.events import Event
from feedrate.frameworks.tensorflow.profiling.labels import Labels, Place


@dataclass(frozen=True)
class Window:
    usage: Usage
    items: int
    records: int
    # In `next`, without the loop around it.
    next_seconds: float
    last_item: Any


class Consumer:
    """Iterates a dataset, epoch after epoch."""

    def __init__(self, dataset: Any, sizes: tuple[int | None, ...]) -> None:
        self._iterator: Iterator[Any] = iter(dataset.repeat())
        self._sizes = sizes

    def take(self, seconds: float, most_records: float = math.inf, least: int = 1) -> Window:
        """At least `least` records, and then until the time is up or there are enough."""
        items, records, waited, item = 0, 0, 0.0, None
        watch, end = Stopwatch(), time.perf_counter() + seconds
        while records < least or (records < most_records and time.perf_counter() < end):
            start = time.perf_counter()
            if (following := next(self._iterator, None)) is None:
                break
            waited += time.perf_counter() - start
            item = following
            items += 1
            records += self._records(item)
        if not items:
            raise DataError("The pipeline yields nothing more, so its stages cannot be timed.")
        return Window(watch.read(), items, max(records, 1), waited, item)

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


@dataclass
class Totals:
    # How long each call of a stage took, with its inputs'.
    calls: dict[Stage, list[Event]] = field(default_factory=lambda: defaultdict(list))
    # How long each op inside a stage's functions took, each time.
    ops: dict[Stage, dict[Place, list[float]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(list))
    )

    @classmethod
    def of(cls, events: list[Event], labels: Labels) -> "Totals":
        totals = cls()
        ends: dict[tuple[Place, str], float] = {}
        for event in sorted(events, key=lambda event: (event.start_seconds, -event.seconds)):
            if (place := labels.place(event.name)) is None or place.encloses:
                continue
            # Some ops are two iterators, one inside the other.
            if event.start_seconds < ends.get((place, event.thread), 0.0):
                continue
            ends[place, event.thread] = event.start_seconds + event.seconds
            if place.inner:
                totals.ops[place.stage][place].append(event.seconds)
            else:
                totals.calls[place.stage].append(event)
        return totals

    def own_seconds(self, stage: Stage) -> float:
        inputs = sum(event.seconds for each in self._timed_inputs(stage) for event in each)
        return max(0.0, sum(event.seconds for event in self.calls[stage]) - inputs)

    def own_calls(self, stage: Stage) -> list[float]:
        """Each call's time, less that of the calls to its inputs that it made."""
        inputs = sorted(
            (event for each in self._timed_inputs(stage) for event in each),
            key=lambda event: -event.start_seconds,
        )
        found = []
        for call in self.calls[stage]:
            seconds = call.seconds
            while inputs and inputs[-1].start_seconds < call.start_seconds + call.seconds:
                seconds -= inputs.pop().seconds
            found.append(max(0.0, seconds))
        return found

    def whole_seconds(self, stage: Stage) -> float:
        """With all that comes before the stage."""
        timed = [self.calls[stage]] if self.calls[stage] else self._timed_inputs(stage)
        return sum(event.seconds for each in timed for event in each)

    def _timed_inputs(self, stage: Stage) -> Iterator[list[Event]]:
        """An op such as `with_options` has no iterator of its own."""
        for each in stage.inputs:
            yield from [self.calls[each]] if self.calls[each] else self._timed_inputs(each)
