"""TensorFlow's own events for a trace: those of sessions and their queues."""

import re
import threading
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from feedrate.agent.loaders.tf_data.op_events import profiler_events as profiler_events  # FORWARD
from feedrate.agent.profiler.trace_task import SpanLog
from feedrate.agent.spans import Activity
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
