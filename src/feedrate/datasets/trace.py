"""What happens inside a dataset's engine, for a trace."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from feedrate.agent.profiler.span_log import SpanLog
from feedrate.agent.settings import Settings
from feedrate.agent.spans import Activity
from feedrate.datasets.catalog import open_dataset
from feedrate.datasets.processes import Decoders


@contextmanager
def inside(path: str, settings: Settings) -> Iterator[list[Activity]]:
    """A list that is filled as the context ends. The engine must already have been built."""
    parts: list[Activity] = []
    engine = settings.get("engine")
    with ExitStack() as cleanup:
        log = SpanLog(cleanup)
        kind = type(open_dataset(path))
        log.patch(kind, "chunks", partial(log.timed_items, "read"))
        log.patch(kind, "decode", partial(log.timed, "decode"))
        log.patch(Decoders, "decode", partial(log.timed, "decode in a worker process"))
        if engine == "petastorm":
            from feedrate.datasets.engines.petastorm_tracing import trace_workers

            trace_workers(log)
        if engine == "tf-data":
            from feedrate.datasets.engines.tensorflow.feed_tracing import profiler_events

            parts = cleanup.enter_context(profiler_events())
        if engine == "tf-queue" or settings.get("read_method") == "tf":
            from feedrate.datasets.engines.tensorflow.feed_tracing import trace_queues

            session_steps = trace_queues(log)
            cleanup.callback(lambda: parts.append(session_steps()))
        yield parts
        parts.insert(0, Activity(log.spans(), notes=_unseen(settings)))


def _unseen(settings: Settings) -> list[str]:
    """Workers that start as new interpreters do not get the hooks."""
    if settings.get("engine") == "petastorm" and settings.get("pool") == "process":
        return ["Petastorm's worker processes are not shown. Its thread pool would be."]
    if settings.get("engine") == "torch" and settings.get("workers") and sys.platform != "linux":
        return ["The DataLoader's workers are not shown, as this system does not fork them."]
    return []
