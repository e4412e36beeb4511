"""The tasks of `micro` and `cores`: find benchmarks, and profile or trace some calls."""

import os
import time
from functools import partial

from feedrate.frameworks.calls import calls_of, loaded
from feedrate.frameworks.products import Products
from feedrate.model.case import Case, MicroSource, NamedSource
from feedrate.model.messages import Answer
from feedrate.model.spans import Activity, Span
from feedrate.model.tasks import CallProfileTask, CallTask, CallTraceTask, ListTask
from feedrate.trial.building import Build
from feedrate.workloads import sources
from feedrate.workloads.workload import Workload


def perform(case: Case, task: CallTask, build: Build) -> Answer:
    if isinstance(task, ListTask):
        return Answer(names=_names(case, task.prefix))
    if isinstance(task, CallTraceTask):
        return Answer(activity=_trace(build(case), task.calls))
    return _profile(build(case), task)


def _names(case: Case, prefix: str) -> list[str]:
    assert isinstance(case.source, MicroSource)
    assert isinstance(case.source.function, NamedSource)
    members = vars(sources.load_module(case.source.function))
    return [name for name, value in members.items() if name.startswith(prefix) and callable(value)]


def _profile(workload: Workload, task: CallProfileTask) -> Answer:
    # What it returns says more than what is loaded: TensorFlow imports JAX, for one.
    used = workload.facts.get("returns") or next(iter(loaded()), task.fallback)
    framework = task.framework or str(used)
    os.makedirs(task.folder, exist_ok=True)
    with calls_of(framework).profiling(task.folder, task.python):
        began = time.perf_counter()
        workload.pipeline(task.calls)
        seconds = time.perf_counter() - began
    return Answer(profiler=framework, seconds=seconds)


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
