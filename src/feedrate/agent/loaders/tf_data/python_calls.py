"""Time the Python functions of a serial copy, and have feedrate's profiler find their costly lines.

That profiler divides up whole threads' clocks, and TensorFlow's threads also run its own ops. So
each call is timed here, and the samples only divide that time among the lines.
"""

from __future__ import annotations

import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ...profiler.kernel import kernel
from ...profiler.profiler import Profiler
from ...profiler.stage_costs import rows
from ...profiler.state import CONSUMER, OFF, STATE, TIMING
from ...profiler.tally import Tally
from . import origins, traits
from .op_graph import Plan, Stage

_numbers = itertools.count()


@dataclass
class Spent:
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    core_wait_seconds: float = 0.0

    @property
    def blocked_seconds(self) -> float:
        return max(0.0, self.seconds - self.cpu_seconds - self.core_wait_seconds)


@dataclass
class Sampled:
    seconds: float = 0.0
    blocked_seconds: float = 0.0
    gil_seconds: float = 0.0
    # False if the system does not say what a thread waits for.
    is_divided: bool = True

    def add(self, other: Sampled) -> None:
        self.is_divided &= other.is_divided
        self.seconds += other.seconds
        self.blocked_seconds += other.blocked_seconds
        self.gil_seconds += other.gil_seconds

    @property
    def blocked_share(self) -> float | None:
        return self.blocked_seconds / self.seconds if self.is_divided else None

    @property
    def gil_share(self) -> float | None:
        running = self.seconds - self.blocked_seconds
        return min(1.0, self.gil_seconds / running) if running > 0 and self.is_divided else None


@dataclass
class Calls:
    """Of one stage's Python functions."""

    # The profiler keeps their samples under this name, for as long as the process lives.
    name: str = field(default_factory=lambda: f"tf.data stage {next(_numbers)}")
    spent: Spent = field(default_factory=Spent)
    # Each call's time, less its wait for a core.
    each_seconds: list[float] = field(default_factory=list)
    # With the reading of the clocks.
    wrapped_seconds: float = 0.0
    whole: Sampled = field(default_factory=Sampled)
    lines: dict[origins.Line, Sampled] = field(default_factory=lambda: defaultdict(Sampled))

    def time(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        entered, waited = time.perf_counter(), _core_wait_seconds()
        # The whole process's CPU time, since a library may hand its work to other threads.
        cpu, start = time.process_time(), time.perf_counter()
        try:
            return function(*args)
        finally:
            seconds = time.perf_counter() - start
            self.spent.cpu_seconds += time.process_time() - cpu
            waited = _core_wait_seconds() - waited
            self.spent.seconds += seconds
            self.spent.core_wait_seconds += waited
            self.each_seconds.append(max(0.0, seconds - waited))
            self.wrapped_seconds += time.perf_counter() - entered

    def add_samples(self, raw: dict[str, Any]) -> None:
        """Time in which a call waited for a core is no cost of its line's, and is left out."""
        tally = Tally()
        tally.merge(raw)
        for (group, _, where, function), site in rows(tally.sums, "site").items():
            blocked = site["blocked"] + site["waiting"]
            sampled = Sampled(site["run"] + blocked, blocked, site["held"], kernel() is not None)
            # The threads that a function starts are seen in its own wait for them.
            if group == CONSUMER and sampled.seconds:
                self.whole.add(sampled)
                if where and (line := origins.source_line(where, function)):
                    self.lines[line].add(sampled)


class PythonCalls:
    """Makes the copy call wrappers. The original's functions stay as they were."""

    def __init__(self, plan: Plan) -> None:
        self.of: dict[Stage, Calls] = defaultdict(Calls)
        self._timing = False
        self._profiler: Profiler | None = None
        # TensorFlow's registry holds its functions weakly.
        self._wrappers: dict[bytes, Any] = {}
        for stage in plan.stages:
            for function in traits.functions(plan, stage):
                for node in function.node_def:
                    if node.op in traits.PYTHON_OPS and node.attr["token"].s not in self._wrappers:
                        self._redirect(node, self.of[stage])

    @contextmanager
    def timing(self) -> Iterator[None]:
        self._timing = True
        try:
            yield
        finally:
            self._timing = False

    @contextmanager
    def sampling(self) -> Iterator[None]:
        """Apart from the timing, since being sampled slows a function."""
        with _profiler() as profiler:
            profiler.switch(TIMING)
            self._profiler = profiler
            try:
                yield
            finally:
                self._profiler = None
                profiler.switch(OFF)
            for calls in self.of.values():
                calls.add_samples(profiler.collect(calls.name))

    def _redirect(self, node: Any, calls: Calls) -> None:
        from tensorflow.python.ops import script_ops

        function = script_ops._py_funcs.get(node.attr["token"].s.decode())
        if isinstance(function, script_ops.EagerFunc):
            wrapped = self._wrapped(function._func, calls)
            wrapper = script_ops.EagerFunc(wrapped, function._out_dtypes, function._is_grad_func)
        else:
            wrapper = self._wrapped(function, calls)
        token = script_ops._py_funcs.insert(wrapper).encode()
        self._wrappers[token] = wrapper
        node.attr["token"].s = token

    def _wrapped(self, function: Callable[..., Any], calls: Calls) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            if (profiler := self._profiler) is None:
                return calls.time(function, args) if self._timing else function(*args)
            profiler.enter(calls.name, counting=False)
            try:
                return function(*args)
            finally:
                profiler.leave()

        return call


@contextmanager
def _profiler() -> Iterator[Profiler]:
    """A process has one profiler. If a task or the hook has installed it, that one closes it."""
    was_installed = STATE.installed
    profiler = Profiler(STATE.own, STATE.activity, STATE.whole_process)
    try:
        yield profiler
    finally:
        if not was_installed:
            profiler.close()


def _core_wait_seconds() -> float:
    """The calling thread's, so far."""
    times = linux.times(threading.get_native_id()) if (linux := kernel()) else None
    return times[1] if times else 0.0
