"""The two runs that a tf.data pipeline's profile is made from.

A copy first runs as written, which shows what its threads do to one another. In a second copy
every stage is serial, so that a stage's time less its inputs' is its own work, and never a wait
for another thread. TensorFlow's profiler times both from inside the runtime.
"""

from __future__ import annotations

import math
import time
from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import tensorflow as tf

from ...errors import DataError
from ...items.counts import Batching
from ...items.meter import Meter, meter_for
from ...profiler.growth import lasting_slope
from ...profiler.kernel import kernel, private_bytes, thread_ids
from ...timeline.consumer import LOADER, Consumer
from ...workload import Workload
from . import copies, op_events, traits
from .op_events import Labels, Totals
from .op_graph import Plan, Stage, flat_spec, spec_of
from .python_calls import Calls, PythonCalls

# A record can be twenty events, and stopping the profiler takes time for each.
_MOST_RECORDS = 3000
# Shares of the time allowed. The rest goes to building copies and reading events.
_GROWTH, _AS_WRITTEN, _SERIAL, _LINES = 0.16, 0.25, 0.25, 0.15
# Memory is read after each of these, so the first is only warm-up.
_GROWTH_STRETCHES = 4
# A serial item that would take more than this share is made smaller.
_LONGEST_ITEM = 0.08
_UNSIZED = (tf.string, tf.variant, tf.resource)


@dataclass(frozen=True)
class Window:
    """A stretch of a run, and how all the process's threads spent it."""

    seconds: float
    cpu_seconds: float
    # Known only on Linux.
    core_wait_seconds: float | None
    records: int
    # When each call of `next` began, and how long it took.
    nexts: list[tuple[float, float]]
    item_bytes: float | None
    item_arrays: float | None

    @property
    def items(self) -> int:
        return len(self.nexts)

    @property
    def wait_per_cpu_second(self) -> float:
        return (self.core_wait_seconds or 0.0) / self.cpu_seconds if self.cpu_seconds else 0.0


class _Stopwatch:
    """An onlooker of the consumer, which makes a window of all that it has seen since its start."""

    def start(self) -> None:
        self.records = 0
        self._nexts: list[tuple[float, float]] = []
        self._core_waits = _core_waits()
        self._cpu, self._began = time.process_time(), time.perf_counter()

    def enter(self, loader: str) -> None:
        self._asked = time.perf_counter()

    def leave(self) -> None:
        self._arrived = time.perf_counter()

    def delivered(self, loader: str, items: int, records: int) -> None:
        self._nexts.append((self._asked, self._arrived - self._asked))
        self.records += records

    def read(self, consumer: Consumer) -> Window:
        seconds, cpu = time.perf_counter() - self._began, time.process_time() - self._cpu
        if not self._nexts:
            raise DataError("The pipeline yields nothing more, so its stages cannot be timed.")
        waits = [now - self._core_waits.get(thread, 0.0) for thread, now in _core_waits().items()]
        return Window(
            seconds=seconds,
            cpu_seconds=cpu,
            core_wait_seconds=sum(waits) if waits else None,
            records=max(self.records, 1),
            nexts=self._nexts,
            item_bytes=consumer.item_bytes,
            item_arrays=consumer.item_arrays,
        )


def _core_waits() -> dict[int, float]:
    """Each thread's seconds of waiting for a core, so far."""
    found = {each: linux.times(each) for each in thread_ids()} if (linux := kernel()) else {}
    return {thread: times[1] for thread, times in found.items() if times}


class Windows:
    """Runs a dataset, one window after another."""

    def __init__(self, dataset: Any, batching: Batching | None) -> None:
        # Making an iterator takes long, so there is one for all epochs, made before any window.
        iterator = iter(dataset.repeat())
        first_records = self._first_records = list[int]()

        def counting_the_first(item: Any) -> Meter:
            meter = meter_for(item, None, batching)
            first_records.append(meter.count if isinstance(meter.count, int) else meter.count(item))
            return meter

        workload = Workload("copy", lambda: iterator, counting_the_first, restartable=False)
        self._watch = _Stopwatch()
        self._consumer = Consumer(workload, self._watch, None)

    def first(self, fewest_records: int = 1) -> Window:
        self._watch.start()
        self._consumer.begin()
        self._watch.delivered(LOADER, 1, self._first_records[0])
        if (lacking := fewest_records - self._watch.records) > 0:
            self._consumer.run(math.inf, 1, most_records=lacking)
        return self._watch.read(self._consumer)

    def next(self, seconds: float, most_records: float = math.inf) -> Window:
        """At least one item, and then until the time is up or there are enough records."""
        self._watch.start()
        self._consumer.run(seconds, 1, most_records=self._consumer.records + most_records)
        return self._watch.read(self._consumer)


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


def as_written(plan: Plan, batching: Batching | None, seconds: float) -> Watched:
    copy = copies.quick(plan)
    labels = Labels(copy)
    windows = Windows(copy.build(), batching)
    with op_events.recording() as seen:
        window = windows.first(_warm_up_records(plan))
    # An item that takes all the time there is has to serve.
    if window.seconds >= seconds * 0.6:
        return Watched(copy, window, Totals(seen, labels))
    growth = _growth(windows, seconds * _GROWTH)
    if growth:  # the heap may still be settling, whereas a leak goes on
        growth = _growth(windows, 2 * seconds * _GROWTH)
    with op_events.recording() as seen:
        window = windows.next(seconds * _AS_WRITTEN, _MOST_RECORDS)
    return Watched(copy, window, Totals(seen, labels), growth)


def _growth(windows: Windows, seconds: float) -> float | None:
    """Before the profiler's long run, which takes memory and then frees some for a leak to use."""
    points: list[tuple[int, float]] = []
    records, end = 0, time.perf_counter() + 3 * seconds
    for _ in range(_GROWTH_STRETCHES):
        if time.perf_counter() > end:  # its items are too slow
            return None
        records += windows.next(seconds / _GROWTH_STRETCHES).records
        if (size := private_bytes()) is None:
            return None
        points.append((records, size))
    return lasting_slope(points)


def serial(plan: Plan, batching: Batching | None, seconds: float, written: Watched) -> SerialRun:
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


def _serial(plan: Plan, batching: Batching | None, seconds: float, excess: float) -> SerialRun:
    copy = copies.serial(plan)
    shrunk: dict[Stage, float] = {}
    batches = [each for each in copy.stages if traits.kind(each) in ("batch", "padded_batch")]
    declared = (batching.sizes if batching else None) or ()
    if excess > 1 and len(declared) == len(batches) == 1:
        size = int(copy.value(batches[0], 1))
        smaller = math.ceil(size / excess)
        shrunk = dict.fromkeys(_shrink_batch(copy, batches[0], smaller), size / smaller)
        batching = Batching((smaller if declared == (size,) else None,))
    sizes = _element_bytes(copy)
    labels, python = Labels(copy), PythonCalls(copy)
    windows = Windows(copy.build(), batching)
    windows.first(_warm_up_records(plan))
    with op_events.recording() as seen, python.timing():
        window = windows.next(seconds * _SERIAL, _MOST_RECORDS)
    if python.of:
        with python.sampling():
            windows.next(seconds * _LINES)
    watched = Watched(copy, window, Totals(seen, labels))
    if not watched.totals.calls:
        raise ValueError("the profiler's events name none of its ops")
    return SerialRun(watched, python.of, sizes, shrunk)


def _warm_up_records(plan: Plan) -> int:
    return copies.CACHE_SAMPLE + 1 if copies.behind_caches(plan) else 1


def _shrink_batch(plan: Plan, batch: Stage, smaller: int) -> list[Stage]:
    """Returns the stages whose elements are now smaller."""
    size = int(plan.value(batch, 1))
    batch.node.input[1] = plan.constant(smaller)
    later = [stage for stage in plan.stages if batch in stage.walk()]
    for stage in later:
        for shape in stage.node.attr["output_shapes"].list.shape:
            if shape.dim and shape.dim[0].size == size:
                shape.dim[0].size = -1
        stage.spec = _any_size(stage, size)
    return later


def _any_size(stage: Stage, size: int) -> Any:
    def loosened(spec: Any) -> Any:
        shape = getattr(spec, "shape", None)
        return spec._unbatch()._batch(None) if shape and shape.rank and shape[0] == size else spec

    return flat_spec(stage) if stage.spec is None else tf.nest.map_structure(loosened, stage.spec)


def _element_bytes(serial: Plan) -> dict[str, float]:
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
