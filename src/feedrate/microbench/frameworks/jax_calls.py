"""JAX's barrier and its profiler."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

from feedrate.microbench.micro.frameworks import Call

# XLA runs a computation of under 1,000 FLOPs at once, in the caller's thread and out of turn.
_QUEUED_SIZE = 16


def barrier() -> Call | None:
    """JAX has none for a result that was dropped, but a device takes its work in order."""
    bridge = sys.modules.get("jax._src.xla_bridge")
    if not getattr(bridge, "backends_are_initialized", lambda: True)():
        return None
    square = jax.jit(lambda matrix: matrix @ matrix)
    zeros = np.zeros((_QUEUED_SIZE, _QUEUED_SIZE), np.float32)
    matrices = [jax.device_put(zeros, device) for device in jax.local_devices()]
    return lambda: [square(matrix).block_until_ready() for matrix in matrices]


def small_op(op: Callable[[Any, Any], Any], mode: str) -> Call:
    ones = jax.numpy.ones((2, 2))
    return partial(jax.jit(op) if mode == "jit" else op, ones, ones.copy())


@contextlib.contextmanager
def profiling(folder: str, python: bool) -> Iterator[None]:
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = int(python)
    with jax.profiler.trace(folder, profiler_options=options):
        yield
