"""Time Keras's `steps_per_execution`, under which a graph fetches the batches and Python sees none.

The graph fetches a batch while the step before it runs, so the time that a fetch takes is not time
lost. Ops note when each fetch begins and ends, and when each step ends. They compute nothing for
the model, order no fetch against a step, and lie outside the step, which alone XLA compiles.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import iterator_ops
from tensorflow.python.framework import config

from ...hook.entry import this_session
from ...hook.side_table import SideTable
from ...hook.watched_loader import Watched
from ...hook.wrappers import Hook
from ...patches import Method, replaced
from ...timeline.ring import ASKED_AT

# The iterators that a graph reads.
IN_A_GRAPH: SideTable[bool] = SideTable()
# Publishing takes a few milliseconds, and an execution may take less.
_REFRESH_SECONDS = 1.0


class _Tracing(threading.local):
    # Of the execution that this thread is in, outside its step.
    stamps: _Stamps | None = None


_TRACING = _Tracing()


def watch_executions(hook: Hook, keras: Any) -> None:
    """Under another backend, or with a trainer that has changed, nothing is patched."""
    from_module = getattr(getattr(keras, "src", None), "backend", None)
    module = getattr(getattr(from_module, "tensorflow", None), "trainer", None)
    kinds = (each for each in vars(module).values() if isinstance(each, type)) if module else ()
    trainer = next((each for each in kinds if "_autoconvert_optionals" in vars(each)), None)
    if trainer is None:
        return

    def timing(original: Method) -> Method:
        def make_function(model: Any, *args: Any, **kwargs: Any) -> Any:
            make = functools.partial(original, model, *args, **kwargs)
            return _Executions(make).call if hook.harmless(None, _can_stamp, model) else make()

        return make_function

    hook.watch_fetch(_Executions, "execute", defer=_book)
    hook.patches.wrap(iterator_ops.OwnedIterator, "get_next_as_optional", _stamping_fetches)
    hook.patches.wrap(trainer, "_autoconvert_optionals", _stamping_steps)
    hook.patches.wrap(trainer, "_make_function", timing)


def _can_stamp(model: Any) -> bool:
    """A strategy may compile the whole loop, and determinism forbids an op that reads the clock."""
    is_in_a_graph = model.steps_per_execution > 1 and not model.run_eagerly
    is_distributed = model._distribute_strategy is not None or tf.distribute.has_strategy()
    return is_in_a_graph and not (is_distributed or config.is_op_determinism_enabled())


def _stamping_fetches(original: Method) -> Method:
    def fetch(iterator: Any) -> Any:
        stamps = _TRACING.stamps
        if stamps is None or tf.executing_eagerly():
            return original(iterator)
        return stamps.around_fetch(lambda: original(iterator))

    return fetch


def _stamping_steps(original: Method) -> Method:
    def convert(*args: Any, **kwargs: Any) -> Any:
        step = original(*args, **kwargs)

        @functools.wraps(step)
        def stamped(batch: Any) -> Any:
            stamps = _TRACING.stamps
            if stamps is None or tf.executing_eagerly():
                return step(batch)
            with replaced(_TRACING, "stamps", None):
                return stamps.around_step(step, batch)

        return tf.autograph.experimental.do_not_convert(stamped)

    return convert


class _Stamps:
    """Each side has a queue of its own, as two ops that use one resource never overlap."""

    def __init__(self) -> None:
        with tf.init_scope(), tf.device("CPU:0"):
            self._fetches = tf.queue.FIFOQueue(-1, [tf.float64, tf.float64], [(), ()])
            self._steps = tf.queue.FIFOQueue(-1, [tf.float64, tf.int32], [(), ()])

    def around_fetch(self, fetch: Callable[[], Any]) -> Any:
        asked = self._now([])
        with tf.control_dependencies([asked]):
            optional, ops = _with_its_ops(fetch)
        self._put(self._fetches, asked, self._now(ops))
        return optional

    def around_step(self, step: Method, batch: Any) -> Any:
        outputs, ops = _with_its_ops(lambda: step(batch))
        self._put(self._steps, self._now(ops), _records_in(batch))
        return outputs

    def take(self) -> tuple[list[tuple[float, float]], list[tuple[float, int]]]:
        """When each fetch began and ended, and when each step ended with how many records."""
        with tf.device("CPU:0"):
            return _emptied(self._fetches), _emptied(self._steps)

    def _now(self, after: list[Any]) -> Any:
        with tf.device("CPU:0"), tf.control_dependencies(after):
            return tf.timestamp()

    def _put(self, queue: Any, *values: Any) -> None:
        with tf.device("CPU:0"):
            queue.enqueue(values)


def _with_its_ops(function: Callable[[], Any]) -> tuple[Any, list[Any]]:
    """Those that have effects. A step's outputs may be ready before its weights are updated."""
    graph = tf.compat.v1.get_default_graph()
    before = len(graph.get_operations())
    result = function()
    return result, [op for op in graph.get_operations()[before:] if op.op_def.is_stateful]


def _records_in(batch: Any) -> Any:
    """Keras counts them along the first dimension of the first input."""
    for part in tf.nest.flatten(batch):
        if isinstance(part, tf.RaggedTensor):
            return tf.cast(part.nrows(), tf.int32)
        if isinstance(part, (tf.Tensor, tf.SparseTensor)) and part.shape.rank != 0:
            return tf.concat([tf.shape(part, tf.int32), [1]], 0)[0]
    return 1


def _emptied(queue: Any) -> list[Any]:
    size = int(queue.size())
    return list(zip(*(each.numpy().tolist() for each in queue.dequeue_many(size)))) if size else []


class _Executions:
    """Stands in for the function that Keras calls for each execution."""

    def __init__(self, make: Callable[[], Method]) -> None:
        self._make = make
        # Each is traced when it is first called, so only a loop that is watched gets the ops.
        self._plain = make()
        self._stamped: Method | None = None
        self._stamps: _Stamps | None = None
        self.timed: tuple[list[Any], list[Any]] = [], []
        self.began = self.ended = self.refreshed = 0.0

    def call(self, iterator: Any) -> Any:
        watched = this_session().by_iterator.get(iterator)
        is_plain = type(iterator) is not iterator_ops.OwnedIterator or not tf.executing_eagerly()
        if is_plain or config.is_op_determinism_enabled():
            return self._plain(iterator)
        if self._stamped is None:
            if not (watched and watched.is_on):
                return self._plain(iterator)
            with contextlib.suppress(Exception):
                self._stamps, self._stamped = _Stamps(), self._make()
            if self._stamped is None:
                return self._plain(iterator)
        IN_A_GRAPH.put(iterator, True)
        return _Executions.execute(iterator, self, watched)[1]

    @staticmethod
    def execute(iterator: Any, self: _Executions, watched: Watched | None) -> tuple[Any, Any]:
        """To the hook it is a fetch, before which the job can be held or ended."""
        assert self._stamps is not None
        assert self._stamped is not None
        if watched:
            watched.loop.ring.head[ASKED_AT] = 0.0  # it is not known to wait
        self.began = time.perf_counter()
        try:
            with replaced(_TRACING, "stamps", self._stamps):
                return self, self._stamped(iterator)
        finally:
            self.ended, self.timed = time.perf_counter(), ([], [])
            with contextlib.suppress(Exception):
                self.timed = self._stamps.take()


def _book(watched: Watched, _asked: float, result: tuple[_Executions, Any]) -> None:
    """A step has waited from its fetch's start, or the last step's end, until the fetch's end."""
    execution, loop = result[0], watched.loop
    fetches, steps = execution.timed
    offset = time.perf_counter() - time.time()
    free_at = arrived = execution.began

    def since(earliest: float, stamp: float) -> float:
        """The ops read the time of day, which may be set meanwhile."""
        return min(max(stamp + offset, earliest), execution.ended)

    is_opening = loop.is_opening
    if is_opening and steps:
        watched._note_the_pass()
    for (began, ended), (stepped, records) in zip(fetches, steps):
        asked = since(free_at, began)
        arrived = since(asked, ended)
        loop.deliver(asked, arrived, records)
        watched.stages.delivered(records, arrived)
        free_at = since(arrived, stepped)
    if is_opening or execution.ended > execution.refreshed + _REFRESH_SECONDS:
        watched.facts["records_rule"], execution.refreshed = "first-dimension", execution.ended
        watched.refresh()
    if steps:
        loop.begin_step(arrived + time.perf_counter() - execution.ended)
