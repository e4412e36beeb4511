"""Time the Python functions of a serial copy, and find their costly lines."""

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

from feedrate.frameworks.tensorflow.graph import origins, traits
from feedrate.frameworks.tensorflow.graph.plan import Plan, Stage
from feedrate.frameworks.tensorflow.profiling import clocks

_SAMPLE_SECONDS = 0.001
# With the usual 5 ms, a sampler sees only the lines that give up the GIL of their own accord.
_SWITCH_SECONDS = 1e-5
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

    @property
    def gil_share(self) -> float | None:
        running = self.seconds - self.blocked_seconds
        known = running > 0 and _THREAD_USAGE is not None
        return min(1.0, self.gil_seconds / running) if known else None


@dataclass
class Calls:
    spent: Spent = field(default_factory=Spent)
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
        spent = self.of[stage].spent

        def timed(*args: Any) -> Any:
            self._running = (stage, threading.get_ident(), threading.get_native_id())
            timing = self._timing
            # The whole process's CPU time, since a library may hand its work to other threads.
            waited = clocks.own_core_wait() if timing else 0.0
            cpu, start = time.process_time(), time.perf_counter()
            try:
                return function(*args)
            finally:
                self._running = None
                if timing:
                    spent.seconds += time.perf_counter() - start
                    spent.cpu_seconds += time.process_time() - cpu
                    spent.core_wait_seconds += clocks.own_core_wait() - waited

        return timed

    def _sample(self, stop: threading.Event) -> None:
        jitter = random.Random(0)
        while not stop.is_set():
            start, switches = time.perf_counter(), _switches()
            time.sleep(_SAMPLE_SECONDS * jitter.uniform(0.5, 1.5))
            # Sleeping is one switch. A second is a wait for the GIL, which the call then held.
            held = _switches() - switches > 1
            seconds = time.perf_counter() - start
            if (running := self._running) is None:
                continue
            stage, ident, thread_id = running
            line = origins.frame_line(sys._current_frames().get(ident))
            blocked = not held and clocks.is_blocked(thread_id)
            calls = self.of[stage]
            for sampled in (calls.whole, *([calls.lines[line]] if line else [])):
                sampled.seconds += seconds
                sampled.gil_seconds += seconds if held else 0.0
                sampled.blocked_seconds += seconds if blocked else 0.0


def _switches() -> int:
    return 0 if _THREAD_USAGE is None else resource.getrusage(_THREAD_USAGE).ru_nvcsw
