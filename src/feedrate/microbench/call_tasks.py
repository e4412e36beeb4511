"""The tasks of `micro` and `cores`: find benchmarks, and profile or trace some calls."""

import os
import time
from dataclasses import dataclass
from functools import partial

from feedrate.agent.case import Build, Case
from feedrate.agent.spans import Activity, Span
from feedrate.agent.trial.sources import NamedSource
from feedrate.agent.workload import Workload
from feedrate.microbench.cores.products import Products
from feedrate.microbench.micro.frameworks import calls_of, loaded
from feedrate.microbench.micro.workload import MicroSource


@dataclass(frozen=True)
class ListTask:
    """Name the functions of a module that begin so."""

    prefix: str

    def perform(self, case: Case, build: Build) -> list[str]:
        return _names(case, self.prefix)


@dataclass(frozen=True)
class CallProfileTask:
    """Make some calls under a framework's own profiler."""

    folder: str
    python: bool
    calls: int
    # None: the framework that the function uses, and `fallback` if it uses none.
    framework: str | None
    fallback: str

    def perform(self, case: Case, build: Build) -> tuple[str, float]:
        """Whose profiler ran, and how long the calls took under it."""
        return _profile(build(case), self)


@dataclass(frozen=True)
class CallTraceTask:
    """Make some calls, and record when each thing happened."""

    calls: int

    def perform(self, case: Case, build: Build) -> Activity:
        return _trace(build(case), self.calls)


def _names(case: Case, prefix: str) -> list[str]:
    assert isinstance(case.source, MicroSource)
    assert isinstance(case.source.function, NamedSource)
    members = vars(case.source.function.load_module())
    return [name for name, value in members.items() if name.startswith(prefix) and callable(value)]


def _profile(workload: Workload, task: CallProfileTask) -> tuple[str, float]:
    # What it returns says more than what is loaded: TensorFlow imports JAX, for one.
    used = workload.facts.get("returns") or next(iter(loaded()), task.fallback)
    framework = task.framework or str(used)
    os.makedirs(task.folder, exist_ok=True)
    with calls_of(framework).profiling(task.folder, task.python):
        began = time.perf_counter()
        workload.pipeline(task.calls)
        seconds = time.perf_counter() - began
    return framework, seconds


def _trace(workload: Workload, calls: int) -> Activity:
    """The framework's own timeline, and else a span for each call."""
    work = workload.pipeline
    if isinstance(work, Products) and (activity := work.traced(calls)):
        return activity
    call = work.call if isinstance(work, Products) else partial(work, 1)
    spans = []
    for _ in range(calls):
        began = time.perf_counter()
        call()
        spans.append(Span("call", workload.kind, "CPU", "main", began, time.perf_counter() - began))
    return Activity(spans)
