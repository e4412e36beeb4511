"""TensorFlow's own events for a trace: those of sessions, and of tf.data."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from feedrate.agent.loaders.tf_data.profiler import events
from feedrate.agent.profiler.span_log import SpanLog
from feedrate.agent.spans import Activity, Span
from feedrate.datasets.engines.tensorflow.sessions import QueueGraph
from feedrate.datasets.engines.tensorflow.step_stats import TracedSteps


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
    with events.recording() as seen:
        yield [activity]
    for name, kind, is_iterator, thread, start_seconds, seconds in seen:
        category = "tf.data" if is_iterator else "tf_op"
        span = Span(kind, category, "TensorFlow", thread, start_seconds, seconds, detail=name)
        activity.spans.append(span)
