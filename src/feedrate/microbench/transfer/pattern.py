"""Contents for a transferred array, which can be checked without keeping a copy of it."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

# A prime, so that a block which is lost, repeated or moved by any round number of bytes shows.
PERIOD = 65_521
# TensorFlow and JAX take over an array at such an address instead of copying it.
ALIGNMENT = 64
# Where glibc puts a large array. The other allocators would align it.
USUAL_OFFSET = 16


class Pattern:
    def __init__(self, dtype: str, elements: int, seed: int) -> None:
        """The patterns of the seeds 0 and 1 differ, even at a length of one."""
        self.dtype = np.dtype(dtype)
        self.elements = elements
        random, length = np.random.default_rng(seed), min(PERIOD, elements)
        # Every bit is in use, so that a detour through a narrower type shows.
        if self.dtype.kind == "f":
            self.period: Array = random.random(length).astype(self.dtype)
        elif self.dtype.kind == "b":
            self.period = random.random(length) < 0.5
        else:
            self.period = np.frombuffer(random.bytes(length * self.dtype.itemsize), dtype).copy()
        self.period[0] = seed

    def array(self, aligned: bool = False) -> Array:
        """At an address that does not depend on the allocator, which would else decide the path."""
        size_bytes = self.elements * self.dtype.itemsize
        room = np.empty(size_bytes + ALIGNMENT, np.uint8)
        start = ((0 if aligned else USUAL_OFFSET) - room.ctypes.data) % ALIGNMENT
        array = room[start : start + size_bytes].view(self.dtype)
        self.fill(array)
        return array

    def fill(self, array: Array) -> None:
        rows, rest = self._split(array)
        rows[:] = self.period
        rest[:] = self.period[: len(rest)]

    def matches(self, array: Array) -> bool:
        if array.dtype != self.dtype or array.shape != (self.elements,):
            return False
        rows, rest = self._split(array)
        return all(np.array_equal(row, self.period[: len(row)]) for row in (*rows, rest))

    def _split(self, array: Array) -> tuple[Array, Array]:
        whole = len(array) - len(array) % len(self.period)
        return array[:whole].reshape(-1, len(self.period)), array[whole:]
