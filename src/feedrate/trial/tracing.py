"""Run a workload that the probe cannot see into at the case's pace, for a trace."""

import math
import time
from collections.abc import Generator
from contextlib import AbstractContextManager, closing
from typing import Any

import psutil

from feedrate.errors import DataError
from feedrate.model.case import Case, DatasetSource
from feedrate.model.profile import Profile
from feedrate.model.spans import START_UP, STEP, WAIT, Activity, Counter, Span
from feedrate.model.tasks import ProfileTask
from feedrate.traces.activities import bounded, joined
from feedrate.traces.span_log import TRIAL
from feedrate.trial.building import Build
from feedrate.trial.pace import Clock, Step
from feedrate.workloads.workload import Workload

MOST_ITEMS = 20_000
FEWEST_ITEMS = 20
# A framework's profiler keeps several events for each record, and holds them all in memory.
MOST_PROFILED_RECORDS = 30_000
# Reading the counters takes some 100 microseconds, and a session call for TensorFlow's queues.
TICK_SECONDS = 0.02


def of_dataset(source: DatasetSource, case: Case, task: ProfileTask, build: Build) -> Profile:
    # Imported here, since a pipeline's trial needs none of the readers.
    from feedrate.workloads import dataset_tracing

    is_tensorflow = case.settings.get("engine") in ("tf-data", "tf-queue")
    inside = dataset_tracing.inside(source, case.settings)
    return trace(build(case), case, task, inside, MOST_PROFILED_RECORDS if is_tensorflow else None)


def trace(
    workload: Workload,
    case: Case,
    task: ProfileTask,
    inside: AbstractContextManager[list[Activity]],
    most_records: int | None = MOST_PROFILED_RECORDS,
) -> Profile:
    """`inside` gives a list, which it fills as it ends."""
    consumer = _Consumer(workload, case.step_seconds)
    with inside as parts:
        consumer.run(task.seconds, most_records or math.inf)
    return Profile(
        kind=workload.kind,
        seconds=consumer.seconds,
        items=consumer.items,
        records=consumer.records,
        activity=bounded(joined([consumer.activity(), *parts])),
    )


class _Consumer:
    def __init__(self, workload: Workload, step_seconds: float | None) -> None:
        self.items = self.records = 0
        self.seconds = 0.0
        self._workload = workload
        self._step = Step(step_seconds, Clock()) if step_seconds else None
        self._spans: list[Span] = []
        self._counters: dict[str, Counter] = {}
        self._sampled_at = 0.0
        self._process = psutil.Process()

    def run(self, seconds: float, most_records: float) -> None:
        now = time.perf_counter
        asked = began = now()
        with closing(self._epochs()) as items:
            for item, unclocked_seconds in items:
                arrived = now()
                asked += unclocked_seconds
                if self.items:
                    self._add("wait", WAIT, asked, arrived)
                else:
                    self._add("first item", START_UP, asked, arrived)
                    began, count = arrived, self._workload.meter_for(item).count
                self.items += 1
                self.records += count if isinstance(count, int) else count(item)
                self._sample(arrived)
                if self._step:
                    self._step.run(arrived)
                asked = now()
                if self._step:
                    self._step.settle(arrived, asked)
                    self._add("step", STEP, arrived, asked)
                self.seconds = asked - began
                is_full = self.records >= most_records and self.items >= FEWEST_ITEMS
                if self.seconds >= seconds or self.items >= MOST_ITEMS or is_full:
                    return

    def activity(self) -> Activity:
        return Activity(self._spans, list(self._counters.values()))

    def _epochs(self) -> Generator[tuple[Any, float], None, None]:
        """Each item, with the time before it that is off the clock, as in emptying a cache."""
        while True:
            began = time.perf_counter()
            if self._workload.before_epoch:
                self._workload.before_epoch()
            unclocked_seconds, items = time.perf_counter() - began, self.items
            epoch = self._workload.start_epoch()
            try:
                for item in epoch:
                    yield item, unclocked_seconds
                    unclocked_seconds = 0.0
            finally:
                getattr(epoch, "close", tuple)()
            if self.items == items:
                raise DataError("The source is empty: it yields no items.")
            if not self._workload.restartable:
                return

    def _add(self, name: str, category: str, start: float, end: float) -> None:
        # On the thread's own row, so that work done without a pool shows inside its wait.
        self._spans.append(Span(name, category, TRIAL, "MainThread", start, end - start))

    def _sample(self, at: float) -> None:
        if at - self._sampled_at < TICK_SECONDS:
            return
        self._sampled_at = at
        values = {f"queue:{name}": depth for name, depth in self._workload.gauges().items()}
        for name, value in {"memory_bytes": self._process.memory_info().rss, **values}.items():
            counter = self._counters.setdefault(name, Counter(name, TRIAL, [], []))
            counter.seconds.append(at)
            counter.values.append(value)
