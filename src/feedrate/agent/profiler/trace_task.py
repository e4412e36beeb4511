"""Run a workload that the probe cannot see into at the case's pace, for a trace."""

import time
from contextlib import AbstractContextManager, closing

import psutil

from ..case import Case
from ..profile import Profile
from ..spans import START_UP, Activity, Counter, Span, bounded, joined
from ..timeline.consumer import Consumer
from ..workload import Workload
from .span_log import TRIAL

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
        self._process = psutil.Process()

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
        for name, value in {"memory_bytes": self._process.memory_info().rss, **values}.items():
            counter = self.counters.setdefault(name, Counter(name, TRIAL, [], []))
            counter.seconds.append(at)
            counter.values.append(value)
