"""What a trial of `micro` does: time a function or a small op, list functions, or profile."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from feedrate.agent.case import Build, Case
from feedrate.agent.loaders.pipeline import parameters_of, refuse_allocator
from feedrate.agent.trial.sources import LiveSource, NamedSource
from feedrate.agent.workload import Workload
from feedrate.microbench.frameworks.adapter import adapter_of, loaded
from feedrate.microbench.micro.call_loop import bound, calibrated, prepare


def _ten_ops(x: Any, y: Any) -> Any:
    return ((((x * y + y) * y + y) * y + y) * y + y) * y + y


OPS: dict[str, Callable[[Any, Any], Any]] = {"add": lambda x, y: x + y, "10 ops": _ten_ops}


@dataclass(frozen=True)
class MicroSource:
    """A function to call over and over. The case's settings are its keyword arguments."""

    function: NamedSource | LiveSource
    # TensorFlow's execution mode. None runs it as it is written.
    mode: str | None = None

    @property
    def can_be_sent(self) -> bool:
        return isinstance(self.function, NamedSource) or self.function.can_be_sent

    def build(self, case: Case) -> Workload:
        return of_function(*self.function.load(), case)


@dataclass(frozen=True)
class DispatchSource:
    """A built-in op on arrays so small that it costs only its dispatch."""

    framework: str
    mode: str
    op: str

    def build(self, case: Case) -> Workload:
        return calibrated(prepare(adapter_of(self.framework).small_op(OPS[self.op], self.mode)))


def of_function(function: Any, arguments: dict[str, Any], case: Case) -> Workload:
    """The case's settings are keyword arguments too, apart from those that the harness applies."""
    assert isinstance(case.source, MicroSource)
    mode = case.source.mode
    passed = {name: value for name, value in case.settings.items() if name != "mode" or not mode}
    if not (callable(function) and "allocator" in parameters_of(function)):
        refuse_allocator(passed)
    elif case.process.allocator:
        passed["allocator"] = case.process.allocator
    return calibrated(prepare(bound(function, arguments | passed, case.name), mode))


@dataclass(frozen=True)
class ListTask:
    """Name the functions of a module that begin so."""

    prefix: str

    def perform(self, case: Case, build: Build) -> list[str]:
        assert isinstance(case.source, MicroSource)
        assert isinstance(case.source.function, NamedSource)
        members = vars(case.source.function.load_module()).items()
        return [name for name, value in members if name.startswith(self.prefix) and callable(value)]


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
        workload = build(case)
        # What it returns says more than what is loaded: TensorFlow imports JAX, for one.
        used = workload.facts.get("returns") or next(iter(loaded()), self.fallback)
        framework = self.framework or str(used)
        os.makedirs(self.folder, exist_ok=True)
        with adapter_of(framework).profiling(self.folder, self.python):
            began = time.perf_counter()
            workload.pipeline(self.calls)
            seconds = time.perf_counter() - began
        return framework, seconds
