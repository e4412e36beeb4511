"""A trace of a workload that the profiler cannot see into: its loop, gauges and timed methods."""

from __future__ import annotations

import functools
import json
import os
import tempfile
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from typing import Any

from ..case import Case
from ..patches import Patches
from ..procfs import kilobyte_fields
from ..profile import Profile
from ..spans import START_UP, Activity, Counter, Span, bounded, joined
from ..timeline.consumer import Consumer
from ..workload import Workload

# The process that consumes, as every part of a trial names it.
TRIAL = "trial"
FEWEST_ITEMS = 3
# A framework's profiler keeps several events for each record, and holds them all in memory.
MOST_PROFILED_RECORDS = 30_000
# Reading the counters takes some 100 microseconds, and a session call for TensorFlow's queues.
TICK_SECONDS = 0.02
# The thread's own row, so that work done without a pool shows inside its wait.
_ROW = (TRIAL, "MainThread")


def trace(
    workload: Workload,
    case: Case,
    seconds: float,
    inside: AbstractContextManager[list[Activity]],
    most_records: float = MOST_PROFILED_RECORDS,
) -> Profile:
    """`inside` gives a list, which it fills as it ends."""
    gauges = _Gauges(workload)
    consumer = Consumer(workload, gauges, case.step_seconds, _ROW)
    with inside as parts, closing(consumer):
        asked = time.perf_counter()
        consumer.begin()
        began = time.perf_counter()
        consumer.run(
            seconds, FEWEST_ITEMS, keep_spans=True, most_records=most_records, until_full=True
        )
        seconds = time.perf_counter() - began
    first = Span("first item", START_UP, *_ROW, asked, began - asked)
    own = Activity([first, *consumer.spans], list(gauges.counters.values()))
    return Profile(
        kind=workload.kind,
        seconds=seconds,
        items=consumer.items,
        records=consumer.records,
        activity=bounded(joined([own, *parts])),
    )


class _Gauges:
    """An onlooker that reads memory and the queues' depths as items arrive."""

    def __init__(self, workload: Workload) -> None:
        self.counters: dict[str, Counter] = {}
        self._workload = workload
        self._sampled_at = 0.0

    def enter(self, loader: str) -> None:
        pass

    def leave(self) -> None:
        pass

    def delivered(self, loader: str, items: int, records: int) -> None:
        at = time.perf_counter()
        if at - self._sampled_at < TICK_SECONDS:
            return
        self._sampled_at = at
        values = {f"queue:{name}": depth for name, depth in self._workload.gauges().items()}
        for name, value in {**_memory(), **values}.items():
            counter = self.counters.setdefault(name, Counter(name, TRIAL, [], []))
            counter.seconds.append(at)
            counter.values.append(value)


def _memory() -> dict[str, int]:
    """This process's resident size, where the system tells it."""
    try:
        return {"memory_bytes": kilobyte_fields("/proc/self/status")["VmRSS"]}
    except (OSError, KeyError):
        return {}


class SpanLog:
    """Times chosen methods, on any thread, and in forked workers too.

    Spans are appended to a file, which a forked worker shares without being told.
    """

    def __init__(self, cleanup: ExitStack) -> None:
        self._file = cleanup.enter_context(tempfile.TemporaryFile("a+b", buffering=0))  # noqa: SIM115
        self._pid = os.getpid()
        self._patches = Patches()
        cleanup.callback(self._patches.undo)

    def patch(self, owner: type, name: str, wrap: Callable[[Any], Any]) -> None:
        """Replace a method with what `wrap` makes of it, until the cleanup."""
        # Patches are told apart by their function's name, which a partial lacks.
        self._patches.wrap(owner, name, lambda method: wrap(method))

    def timed(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with self._span(name):
                return function(*args, **kwargs)

        return call

    def timed_items(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        """For a generator: the making of each item, without the time that its consumer takes."""

        @functools.wraps(function)
        def items(*args: Any, **kwargs: Any) -> Generator[Any, None, None]:
            with closing(function(*args, **kwargs)) as made:
                yield from iter(self.timed(name, lambda: next(made, None)), None)

        return items

    def spans(self) -> list[Span]:
        self._file.seek(0)
        # A worker that was ended may have left half a line.
        lines = self._file.read().split(b"\n")[:-1]
        return [Span(*json.loads(line)) for line in lines]

    @contextmanager
    def _span(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        try:
            yield
        finally:
            seconds, pid = time.perf_counter() - began, os.getpid()
            process = TRIAL if pid == self._pid else f"worker {pid}"
            span = Span(name, "stage", process, threading.current_thread().name, began, seconds)
            if not self._file.closed:
                self._file.write(json.dumps(span).encode() + b"\n")
