"""Time the Python functions of a serial copy, and find their costly lines."""

from __future__ import annotations

import random
import resource
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ...profiler import collector
from . import origins, profile_runs, traits
from .op_graph import Plan, Stage

_SAMPLE_SECONDS = 0.001
# With the usual 5 ms, a sampler sees only the lines that give up the GIL of their own accord.
_SWITCH_SECONDS = 1e-5
# A thread that was only woken and put back has used less.
_IDLE_SECONDS = 3e-5
_THREAD_USAGE = getattr(resource, "RUSAGE_THREAD", None)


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
    # False if the system did not say, in some sample, whether the thread was blocked.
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
        known = running > 0 and self.is_divided and _THREAD_USAGE is not None
        return min(1.0, self.gil_seconds / running) if known else None


@dataclass
class Calls:
    spent: Spent = field(default_factory=Spent)
    # Each call's time, less its wait for a core.
    each_seconds: list[float] = field(default_factory=list)
    # With the reading of the clocks.
    wrapped_seconds: float = 0.0
    whole: Sampled = field(default_factory=Sampled)
    lines: dict[origins.Line, Sampled] = field(default_factory=lambda: defaultdict(Sampled))


class PythonCalls:
    """Makes the copy call timed wrappers. The original's functions stay as they were."""

    def __init__(self, plan: Plan) -> None:
        self.of: dict[Stage, Calls] = defaultdict(Calls)
        self._timing = False
        self._running: tuple[Stage, int, int] | None = None
        # TensorFlow's registry holds its functions weakly.
        self._wrappers: dict[bytes, Any] = {}
        for stage in plan.stages:
            for function in traits.functions(plan, stage):
                for node in function.node_def:
                    if node.op in traits.PYTHON_OPS and node.attr["token"].s not in self._wrappers:
                        self._redirect(node, stage)

    @contextmanager
    def timing(self) -> Iterator[None]:
        self._timing = True
        try:
            yield
        finally:
            self._timing = False

    @contextmanager
    def sampling(self) -> Iterator[None]:
        stop, interval = threading.Event(), sys.getswitchinterval()
        sampler = threading.Thread(target=self._sample, args=(stop,), daemon=True)
        sys.setswitchinterval(_SWITCH_SECONDS)
        sampler.start()
        try:
            yield
        finally:
            stop.set()
            sampler.join()
            sys.setswitchinterval(interval)

    def _redirect(self, node: Any, stage: Stage) -> None:
        from tensorflow.python.ops import script_ops

        function = script_ops._py_funcs.get(node.attr["token"].s.decode())
        if isinstance(function, script_ops.EagerFunc):
            timed = self._timed(function._func, stage)
            wrapper = script_ops.EagerFunc(timed, function._out_dtypes, function._is_grad_func)
        else:
            wrapper = self._timed(function, stage)
        token = script_ops._py_funcs.insert(wrapper).encode()
        self._wrappers[token] = wrapper
        node.attr["token"].s = token

    def _timed(self, function: Callable[..., Any], stage: Stage) -> Callable[..., Any]:
        calls = self.of[stage]
        spent = calls.spent

        def timed(*args: Any) -> Any:
            self._running = (stage, threading.get_ident(), threading.get_native_id())
            timing, entered = self._timing, time.perf_counter()
            # The whole process's CPU time, since a library may hand its work to other threads.
            waited = profile_runs.own_core_wait() if timing else 0.0
            cpu, start = time.process_time(), time.perf_counter()
            try:
                return function(*args)
            finally:
                self._running = None
                if timing:
                    seconds = time.perf_counter() - start
                    spent.cpu_seconds += time.process_time() - cpu
                    waited = profile_runs.own_core_wait() - waited
                    spent.seconds += seconds
                    spent.core_wait_seconds += waited
                    calls.each_seconds.append(max(0.0, seconds - waited))
                    calls.wrapped_seconds += time.perf_counter() - entered

        return timed

    def _sample(self, stop: threading.Event) -> None:
        jitter = random.Random(0)
        used: dict[int, float | None] = {}
        while not stop.is_set():
            start, switches = time.perf_counter(), _switches()
            time.sleep(_SAMPLE_SECONDS * jitter.uniform(0.5, 1.5))
            # Sleeping is one switch. A second is a wait for the GIL, which the call then held.
            held = _switches() - switches > 1
            seconds = time.perf_counter() - start
            if (running := self._running) is None:
                continue
            stage, ident, thread_id = running
            with collector.paused():
                line = origins.frame_line(sys._current_frames().get(ident))
            before, used[ident] = used.get(ident), profile_runs.cpu_seconds(thread_id)
            is_blocked = not held and profile_runs.is_blocked(thread_id)
            if is_blocked is None:
                sample = Sampled(seconds, is_divided=False)
            elif is_blocked:
                sample = Sampled(seconds, blocked_seconds=seconds)
            else:
                if before is not None and (now := used[ident]) is not None:
                    # Time in which the call waited for a core is no cost of its line's.
                    ran = now - before
                    seconds = min(seconds, max(ran, _SAMPLE_SECONDS)) if ran > _IDLE_SECONDS else 0
                sample = Sampled(seconds, gil_seconds=seconds if held else 0.0)
            calls = self.of[stage]
            calls.whole.add(sample)
            if line and sample.seconds:
                calls.lines[line].add(sample)


def _switches() -> int:
    return 0 if _THREAD_USAGE is None else resource.getrusage(_THREAD_USAGE).ru_nvcsw
