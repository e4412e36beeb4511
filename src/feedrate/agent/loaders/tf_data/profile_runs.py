"""How this process and its threads spend their time. Core waits are known only on Linux."""

from __future__ import annotations

import glob
import math
import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import tensorflow as tf

from ...errors import DataError
from ...profiler.growth import lasting_slope
from ...profiler.kernel import private_bytes
from . import copies, op_events, traits
from .op_events import Labels, Totals
from .op_graph import Plan, Stage, flat_spec, spec_of
from .python_calls import Calls, PythonCalls


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    core_wait_seconds: float | None

    @property
    def wait_per_cpu_second(self) -> float:
        return (self.core_wait_seconds or 0.0) / self.cpu_seconds if self.cpu_seconds else 0.0


class Stopwatch:
    def __init__(self) -> None:
        self._waits = _core_waits()
        self._cpu = time.process_time()
        self._start = time.perf_counter()

    def read(self) -> Usage:
        seconds, cpu = time.perf_counter() - self._start, time.process_time() - self._cpu
        waits = [now - self._waits.get(thread, 0.0) for thread, now in _core_waits().items()]
        return Usage(seconds, cpu, sum(waits) if waits else None)


def own_core_wait() -> float:
    return _core_wait("/proc/thread-self/schedstat") or 0.0


def cpu_seconds(thread_id: int) -> float | None:
    if sys.platform != "linux":
        return None
    try:
        # Linux's name for a thread's clock. `pthread_getcpuclockid` may crash once it has ended.
        return time.clock_gettime(~thread_id << 3 | 6)
    except OSError:
        return None


def is_blocked(thread_id: int) -> bool | None:
    status = _text(f"/proc/self/task/{thread_id}/stat")
    return status.rpartition(b") ")[2][:1] != b"R" if status else None


def _core_waits() -> dict[str, float]:
    waits = {path: _core_wait(path) for path in glob.glob("/proc/self/task/*/schedstat")}
    return {path: wait for path, wait in waits.items() if wait is not None}


def _core_wait(path: str) -> float | None:
    fields = _text(path).split()
    return int(fields[1]) / 1e9 if fields else None


def _text(path: str) -> bytes:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, 256)
        finally:
            os.close(descriptor)
    except OSError:
        return b""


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
            for found, size in zip(leading[0], self._sizes)
        )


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
    with op_events.recording() as seen:
        window = consumer.take(0, least=_warm_up(plan))
    # An item that takes all the time there is has to serve.
    if window.usage.seconds >= seconds * 0.6:
        return Watched(copy, window, Totals(seen, labels))
    growth = _growth(consumer, seconds * _GROWTH)
    if growth:  # the heap may still be settling, whereas a leak goes on
        growth = _growth(consumer, 2 * seconds * _GROWTH)
    with op_events.recording() as seen:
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
    sizes = element_bytes(copy)
    labels, python = Labels(copy), PythonCalls(copy)
    consumer = Consumer(copy.build(), batching)
    consumer.take(0, least=_warm_up(plan))
    with op_events.recording() as seen, python.timing():
        window = consumer.take(seconds * _SERIAL, _MOST_RECORDS)
    if python.of:
        with python.sampling():
            consumer.take(seconds * _LINES)
    watched = Watched(copy, window, Totals(seen, labels))
    if not watched.totals.calls:
        raise ValueError("the profiler's events name none of its ops")
    return SerialRun(watched, python.of, sizes, shrunk)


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


_UNSIZED = (tf.string, tf.variant, tf.resource)


def element_bytes(serial: Plan) -> dict[str, float]:
    """By stage key. Where the shapes do not tell, over the elements that make one item."""
    plan = serial.copy()
    seen: dict[Stage, list[int]] = defaultdict(list)
    stages = plan.stages
    unknown = [each for each in stages if not _passes_on(each) and _static(each) is None]
    taps = [plan.append(stage, _tap(seen[stage]), spec_of(stage)) for stage in unknown]
    if taps:
        next(iter(plan.build()), None)
    found: dict[Stage, float | None] = {}
    for stage in stages:
        if _passes_on(stage):
            source = stage.inputs[0]
            found[stage] = found.get(source.inputs[0] if source in taps else source)
        else:
            found[stage] = fmean(seen[stage]) if seen[stage] else _static(stage)
    return {stage.key: size for stage, size in found.items() if size is not None}


def _passes_on(stage: Stage) -> bool:
    return traits.kind(stage) in (*traits.BLIND, "cache", "filter")


def _static(stage: Stage) -> int | None:
    specs = flat_spec(stage)
    if any(spec.dtype in _UNSIZED or not spec.shape.is_fully_defined() for spec in specs):
        return None
    return sum(spec.shape.num_elements() * spec.dtype.size for spec in specs)


def _tap(sizes: list[int]) -> Any:
    def note(size: int) -> bool:
        sizes.append(int(size))
        return True

    def predicate(*element: Any) -> Any:
        tensors = tf.nest.flatten(element, expand_composites=True)
        size = tf.add_n([tf.constant(0, tf.int64), *map(_bytes, tensors)])
        return tf.ensure_shape(tf.numpy_function(note, [size], tf.bool), ())

    return lambda dataset: dataset.filter(tf.autograph.experimental.do_not_convert(predicate))


def _bytes(tensor: Any) -> Any:
    if tf.is_tensor(tensor) and tensor.dtype == tf.string:
        return tf.reduce_sum(tf.cast(tf.strings.length(tensor), tf.int64))
    if not tf.is_tensor(tensor) or tensor.dtype in _UNSIZED:
        return tf.constant(0, tf.int64)
    return tf.size(tensor, tf.int64) * tensor.dtype.size
