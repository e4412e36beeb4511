"""The tasks of `micro`: find a module's benchmarks, and run a function under a profiler."""

import os
import time

from feedrate.frameworks.calls import calls_of, loaded
from feedrate.model.case import Case, MicroSource, NamedSource
from feedrate.model.messages import Answer
from feedrate.model.tasks import CallProfileTask, ListTask
from feedrate.trial.building import Build
from feedrate.workloads import sources


def perform(case: Case, task: ListTask | CallProfileTask, build: Build) -> Answer:
    if isinstance(task, ListTask):
        return Answer(names=_names(case, task.prefix))
    loop = build(case).pipeline
    framework = task.framework or next(iter(loaded()), task.fallback)
    os.makedirs(task.folder, exist_ok=True)
    with calls_of(framework).profiling(task.folder, task.python):
        began = time.perf_counter()
        loop(task.calls)
        seconds = time.perf_counter() - began
    return Answer(profiler=framework, seconds=seconds)


def _names(case: Case, prefix: str) -> list[str]:
    assert isinstance(case.source, MicroSource)
    assert isinstance(case.source.function, NamedSource)
    members = vars(sources.load_module(case.source.function))
    return [name for name, value in members.items() if name.startswith(prefix) and callable(value)]
