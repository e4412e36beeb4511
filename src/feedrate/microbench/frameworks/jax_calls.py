"""JAX: its barrier and profiler, a product, and its transfer paths.

Each of its calls returns before the work is done.
"""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

from feedrate.agent.errors import CaseSkippedError
from feedrate.microbench import affinity
from feedrate.microbench.frameworks.adapter import Call, Products, ProductShape
from feedrate.microbench.frameworks.arrays import Array, Link, Pattern, operands
from feedrate.model.transfer import ELEMENT_BYTES, TransferShape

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


def products(source: ProductShape) -> Products:
    """JAX has no setting for its threads, and starts one for each allowed CPU."""
    cpus = affinity.confine(source.cores)
    jax.config.update("jax_platforms", "cpu")
    left, right = map(jax.device_put, operands(source.size))
    product = jax.jit(jax.numpy.matmul)
    return Products(
        lambda: product(left, right).block_until_ready(),
        facts={"threads": len(cpus), "setting": affinity.taskset(cpus)},
    )


def link(source: TransferShape) -> Link:
    # Otherwise JAX narrows 64-bit values without a word, and half of the bytes never travel.
    if ELEMENT_BYTES[source.dtype] == 8:
        jax.config.update("jax_enable_x64", True)
    if source.route.device == "cpu":
        jax.config.update("jax_platforms", "cpu")
        return _Host(source.route.path)
    # By default it takes three quarters of the device's memory at once.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    try:
        device = jax.devices("cuda")[0]
    except RuntimeError:
        raise CaseSkippedError(f"JAX {jax.__version__} sees no CUDA device.") from None
    return _Cuda(device, pinned=source.route.path == "pinned")


class _Host(Link):
    def __init__(self, path: str) -> None:
        self._path = path

    def sender(self, array: Array) -> Call:
        put = jax.dlpack.from_dlpack if self._path == "dlpack" else jax.device_put
        return lambda: put(array).block_until_ready()

    def fetcher(self, pattern: Pattern) -> Call:
        calls = {"copy": np.array, "view": jax.device_get, "dlpack": np.from_dlpack}
        value = jax.device_put(pattern.array(aligned=True)).block_until_ready()
        return partial(calls[self._path], value)


class _Cuda(Link):
    def __init__(self, device: Any, pinned: bool) -> None:
        self._device = jax.sharding.SingleDeviceSharding(device, memory_kind="device")
        self._pinned = self._device.with_memory_kind("pinned_host") if pinned else None

    def sender(self, array: Array) -> Call:
        return partial(_put, _put(array, self._pinned) if self._pinned else array, self._device)

    def fetcher(self, pattern: Pattern) -> Call:
        value = _put(pattern.array(), self._device)
        if self._pinned:
            return partial(_put, value, self._pinned)
        # An array keeps the host copy that it has once made, so each call needs a new handle.
        handle = partial(jax.make_array_from_single_device_arrays, value.shape, self._device)
        return lambda: jax.device_get(handle([value]))


def _put(value: Any, place: Any) -> Any:
    return jax.device_put(value, place).block_until_ready()
