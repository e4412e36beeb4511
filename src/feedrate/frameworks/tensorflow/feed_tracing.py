"""TensorFlow's own events for a trace: those of sessions, and of tf.data."""

import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tensorflow as tf

from feedrate.frameworks.tensorflow.sessions import QueueGraph
from feedrate.frameworks.tensorflow.step_stats import TracedSteps
from feedrate.model.spans import Activity, Span
from feedrate.traces import xplane
from feedrate.traces.span_log import SpanLog

# The profiler has a clock of its own. An event of this name ties it to `perf_counter`.
_ANCHOR = "feedrate: clock"
# The runtime's bookkeeping has no category, and would be most of the file.
_KEPT_CATEGORIES = ("tf.data", "tf_op")


def trace_queues(log: SpanLog) -> Callable[[], Activity]:
    """Every step with FULL_TRACE. That leaves out the queue runners, so their calls are timed."""
    steps = TracedSteps()

    def timed_callables(make: Any) -> Any:
        def make_callable(session: Any, op: Any, *args: Any, **kwargs: Any) -> Any:
            # Each epoch starts new threads, which would each get a row.
            threading.current_thread().name = op.name
            return log.timed(f"fill {_queue(op)}", make(session, op, *args, **kwargs))

        return make_callable

    log.patch(QueueGraph, "fetch", lambda _: lambda _, session, output: steps.run(session, output))
    log.patch(tf.compat.v1.Session, "make_callable", timed_callables)
    return steps.activity


def _queue(enqueue: Any) -> str:
    return re.sub(r"_\d+$", "", enqueue.inputs[0].op.name.partition("/")[0])


@contextmanager
def profiler_events() -> Iterator[list[Activity]]:
    """A list of activities, which are filled as the context ends."""
    activity = Activity()
    with tempfile.TemporaryDirectory() as folder:
        with tf.profiler.experimental.Profile(folder), tf.profiler.experimental.Trace(_ANCHOR):
            anchor_seconds = time.perf_counter()
            yield [activity]
        for path in Path(folder).rglob("*.xplane.pb"):
            with path.open("rb") as file:
                events = [
                    event
                    for event in xplane.read(file, str(path))
                    if event.category in _KEPT_CATEGORIES or event.name == _ANCHOR
                ]
            zero_ns = next(event.start_ns for event in events if event.name == _ANCHOR)
            activity.spans.extend(
                Span(
                    event.name,
                    event.category,
                    f"TensorFlow {event.plane}",
                    event.line,
                    anchor_seconds + (event.start_ns - zero_ns) / 1e9,
                    (event.end_ns - event.start_ns) / 1e9,
                    event.detail,
                )
                for event in events
                if event.name != _ANCHOR
            )
