"""A drop-in for `tensorflow.python.eager.benchmarks_test_base`. See docs/micro.md.

It is a `tf.test.Benchmark` that reports as TensorFlow's own microbenchmarks do.
"""

import inspect
import os
import sys
import tempfile
import uuid
from collections.abc import Callable
from typing import Any, TypeAlias

from feedrate.agent.errors import MissingExtraError

try:
    import tensorflow as tf
except ModuleNotFoundError as error:
    if error.name != "tensorflow":
        raise
    needs = MissingExtraError.needs("tensorflow", "tensorflow")
    raise ModuleNotFoundError(str(needs), name=error.name) from None

from feedrate.microbench.frameworks.adapter import MOST_PROFILED_CALLS
from feedrate.microbench.frameworks.tensorflow_calls import profiling

__all__ = ["MicroBenchmarksBase"]

# Given the function, the number of calls and the execution mode, returns their total seconds.
RunBenchmark: TypeAlias = Callable[[Any, int, Any], float]

_flags = tf.compat.v1.flags
# TensorFlow's own base class defines the same flags, and may be imported before this or after.
if "xprof" not in _flags.FLAGS:
    _flags.DEFINE_bool("xprof", False, "Add two short profiled runs.", allow_override=True)
if "logdir" not in _flags.FLAGS:
    _LOGDIR = os.path.join(tempfile.gettempdir(), "xprof")
    _flags.DEFINE_string("logdir", _LOGDIR, "The folder for the profiles.", allow_override=True)


class MicroBenchmarksBase(tf.test.Benchmark):  # type: ignore[misc]
    """Reports microseconds per call, and under `--xprof` what the profiler makes of them."""

    def run_report(
        self, run_benchmark: RunBenchmark, func: Any, num_iters: int, execution_mode: Any = None
    ) -> None:
        """Time `func` without a profiler, and report under the benchmark method's name."""
        seconds = run_benchmark(func, num_iters, execution_mode)
        microseconds = _microseconds_each(seconds, num_iters)
        extras: dict[str, float | str] = {
            "examples_per_sec": round(num_iters / seconds, 3),
            "us_per_example": round(microseconds, 3),
        }
        if _flag("xprof"):
            calls, suid = min(num_iters, MOST_PROFILED_CALLS), str(uuid.uuid4())
            for python, link, cost in (
                (True, "xprof link with python trace", "us_per_example with xprof and python"),
                (False, "xprof link", "us_per_example with xprof"),
            ):
                extras[link], extras[cost] = self.run_with_xprof(
                    python, run_benchmark, func, calls, execution_mode, suid
                )
        self.report_benchmark(
            iters=num_iters, wall_time=microseconds, extras=extras, name=self._get_benchmark_name()
        )

    def run_with_xprof(
        self,
        enable_python_trace: bool,
        run_benchmark: RunBenchmark,
        func: Any,
        num_iters_xprof: int,
        execution_mode: Any,
        suid: str,
    ) -> tuple[str, float]:
        """Returns the profile's folder, below `--logdir`, and the microseconds per call."""
        name = f"{suid}_with_python" if enable_python_trace else str(suid)
        folder = os.path.join(_flag("logdir"), name)
        with profiling(folder, enable_python_trace):
            seconds = run_benchmark(func, num_iters_xprof, execution_mode)
        return folder, round(_microseconds_each(seconds, num_iters_xprof), 3)

    def _get_benchmark_name(self) -> str:
        """Subclasses override this. Helpers and decorators' wrappers are passed over."""
        methods: list[str] = []
        frame = inspect.currentframe()
        while frame := frame and frame.f_back:
            if frame.f_locals.get("self") is self:
                methods.insert(0, frame.f_code.co_name)
        return next((name for name in methods if name.startswith("benchmark")), methods[0])


def _flag(name: str) -> Any:
    """Under another runner, such as pytest, the command line also holds flags that are not ours."""
    if not _flags.FLAGS.is_parsed():
        _flags.FLAGS(sys.argv, known_only=True)
    return getattr(_flags.FLAGS, name)


def _microseconds_each(seconds: float, calls: int) -> float:
    if seconds is None or not (seconds > 0 and calls > 0):
        raise ValueError(
            "run_benchmark must return the total seconds, above zero, of at least one call. "
            f"It returned {seconds!r} for {calls!r}."
        )
    return 1e6 * seconds / calls
