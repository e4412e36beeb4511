"""JAX's ways to and from NumPy. Each of its calls returns before the work is done."""

import os
from functools import partial
from typing import Any

import jax
import numpy as np

from feedrate.agent.errors import CaseSkippedError
from feedrate.microbench.transfer.link import Call, Link
from feedrate.microbench.transfer.pattern import Array, Pattern
from feedrate.model.transfer import TransferShape


def link(source: TransferShape) -> Link:
    # Otherwise JAX narrows 64-bit values without a word, and half of the bytes never travel.
    if np.dtype(source.dtype).itemsize == 8:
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
