"""The two runs that a profile is made from."""

import math
import time
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from ....profiler.growth import lasting_slope
from ....profiler.kernel import private_bytes
from ..graph import copies, traits
from ..graph.plan import Plan, Stage, flat_spec
from . import events, sizes
from .consumer import Consumer, Window
from .labels import Labels
from .python_calls import Calls, PythonCalls
from .totals import Totals

# A record can be twenty events, and stopping the profiler takes time for each.
_MOST_RECORDS = 3000
# Shares of the time allowed. The rest goes to building copies and reading events.
_GROWTH, _AS_WRITTEN, _SERIAL, _LINES = 0.16, 0.25, 0.25, 0.15
# Memory is read after each of these, so the first is only warm-up.
_GROWTH_STRETCHES = 4
# A serial item that would take more than this share is made smaller.
_LONGEST_ITEM = 0.08


@dataclass(frozen=True)
class Watched:
    plan: Plan
    window: Window
    totals: Totals
    growth_bytes_per_record: float | None = None

    def stage(self, key: str) -> Stage | None:
        return next((stage for stage in self.plan.stages if stage.key == key), None)


@dataclass(frozen=True)
class SerialRun:
    watched: Watched
    python: dict[Stage, Calls]
    element_bytes: dict[str, float]
    # For the stages from a batch that was made smaller on: by how many times.
    shrunk: dict[Stage, float]


def as_written(plan: Plan, batching: tuple[int | None, ...], seconds: float) -> Watched:
    copy = copies.quick(plan)
    labels = Labels(copy)
    consumer = Consumer(copy.build(), batching)
    with events.recording() as seen:
        window = consumer.take(0, least=_warm_up(plan))
    # An item that takes all the time there is has to serve.
    if window.usage.seconds >= seconds * 0.6:
        return Watched(copy, window, Totals(seen, labels))
    growth = _growth(consumer, seconds * _GROWTH)
    if growth:  # the heap may still be settling, whereas a leak goes on
        growth = _growth(consumer, 2 * seconds * _GROWTH)
    with events.recording() as seen:
        window = consumer.take(seconds * _AS_WRITTEN, _MOST_RECORDS)
    return Watched(copy, window, Totals(seen, labels), growth)


def _growth(consumer: Consumer, seconds: float) -> float | None:
    """Before the profiler's long run, which takes memory and then frees some for a leak to use."""
    points: list[tuple[int, float]] = []
    records, end = 0, time.perf_counter() + 3 * seconds
    for _ in range(_GROWTH_STRETCHES):
        if time.perf_counter() > end:  # its items are too slow
            return None
        records += consumer.take(seconds / _GROWTH_STRETCHES).records
        if (size := private_bytes()) is None:
            return None
        points.append((records, size))
    return lasting_slope(points)


def serial(
    plan: Plan, batching: tuple[int | None, ...], seconds: float, written: Watched
) -> SerialRun:
    op_seconds = sum(
        event.seconds
        for ops in written.totals.ops.values()
        for each in ops.values()
        for event in each
    )
    excess = op_seconds / written.window.items / (seconds * _LONGEST_ITEM)
    if excess > 1:
        try:
            return _serial(plan, batching, seconds, excess)
        except tf.errors.OpError:
            pass  # a later function relies on the batch's size
    return _serial(plan, batching, seconds, 1)


def _serial(
    plan: Plan, batching: tuple[int | None, ...], seconds: float, excess: float
) -> SerialRun:
    copy = copies.serial(plan)
    shrunk = _shrink_batch(copy, excess) if excess > 1 and len(batching) == 1 else {}
    element_bytes = sizes.element_bytes(copy)
    labels, python = Labels(copy), PythonCalls(copy)
    consumer = Consumer(copy.build(), batching)
    consumer.take(0, least=_warm_up(plan))
    with events.recording() as seen, python.timing():
        window = consumer.take(seconds * _SERIAL, _MOST_RECORDS)
    if python.of:
        with python.sampling():
            consumer.take(seconds * _LINES)
    watched = Watched(copy, window, Totals(seen, labels))
    if not watched.totals.calls:
        raise ValueError("the profiler's events name none of its ops")
    return SerialRun(watched, python.of, element_bytes, shrunk)


def _warm_up(plan: Plan) -> int:
    return copies.CACHE_SAMPLE + 1 if copies.behind_caches(plan) else 1


def _shrink_batch(plan: Plan, times: float) -> dict[Stage, float]:
    batches = [each for each in plan.stages if traits.kind(each) in ("batch", "padded_batch")]
    if len(batches) != 1:
        return {}
    size = int(plan.value(batches[0], 1))
    smaller = math.ceil(size / times)
    batches[0].node.input[1] = plan.constant(smaller)
    later = [stage for stage in plan.stages if batches[0] in stage.walk()]
    for stage in later:
        for shape in stage.node.attr["output_shapes"].list.shape:
            if shape.dim and shape.dim[0].size == size:
                shape.dim[0].size = -1
        stage.spec = _any_size(stage, size)
    return dict.fromkeys(later, size / smaller)


def _any_size(stage: Stage, size: int) -> Any:
    def loosened(spec: Any) -> Any:
        shape = getattr(spec, "shape", None)
        return spec._unbatch()._batch(None) if shape and shape.rank and shape[0] == size else spec

    return flat_spec(stage) if stage.spec is None else tf.nest.map_structure(loosened, stage.spec)
