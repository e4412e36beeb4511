"""The arrays that the benchmarks hand to a framework, and the link that a transfer takes."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from feedrate.model.transfer import TransferShape

Array: TypeAlias = NDArray[Any]
# One whole transfer. When it returns, the bytes have arrived.
Move: TypeAlias = Callable[[], Any]
# The transfer, whether a result of it is right, and whether it only shares memory.
Prepared: TypeAlias = tuple[Move, Callable[[Any], bool], bool]

# A prime, so that a block which is lost, repeated or moved by any round number of bytes shows.
PERIOD = 65_521
# TensorFlow and JAX take over an array at such an address instead of copying it.
ALIGNMENT = 64
# Where glibc puts a large array. The other allocators would align it.
USUAL_OFFSET = 16


def operands(size: int) -> list[Array]:
    """Two matrices for a product. Float64, or an unaligned one, would be copied in every call."""
    random = np.random.default_rng(0)
    matrices = [_empty("float32", size * size, offset=0).reshape(size, size) for _ in range(2)]
    return [random.random(dtype=np.float32, out=matrix) for matrix in matrices]


def _empty(dtype: DTypeLike, elements: int, offset: int) -> Array:
    """At an address that lies `offset` bytes after an aligned one."""
    size_bytes = elements * np.dtype(dtype).itemsize
    room = np.empty(size_bytes + ALIGNMENT, np.uint8)
    start = (offset - room.ctypes.data) % ALIGNMENT
    return room[start : start + size_bytes].view(dtype)


class Pattern:
    """Contents for a transferred array, which can be checked without keeping a copy of it."""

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
        array = _empty(self.dtype, self.elements, 0 if aligned else USUAL_OFFSET)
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


class Link:
    """The calls of one path. As it stands, NumPy's own copy into a new array."""

    def sender(self, array: Array) -> Move:
        return array.copy

    def fetcher(self, pattern: Pattern) -> Move:
        """Gives the framework a value with these contents, which the call then fetches."""
        return pattern.array().copy

    def holds(self, result: Any, pattern: Pattern) -> bool:
        """Whether what a sender returned, or the place that it sent to, has these contents."""
        return pattern.matches(np.asarray(result))

    def prepared(self, source: TransferShape) -> Prepared:
        pattern = Pattern(source.dtype, source.elements, 1)
        may_share = source.route.server != "worker" and not source.is_known_to_copy
        if source.direction == "to-python":
            fetch = self.fetcher(pattern)
            # Two copies that are alive together cannot be at one address.
            shares = may_share and np.may_share_memory(np.asarray(fetch()), np.asarray(fetch()))
            return fetch, lambda result: pattern.matches(np.asarray(result)), shares
        first = Pattern(source.dtype, source.elements, 0) if may_share else pattern
        array, shares = first.array(aligned=source.route.meant_to_share), False
        if may_share:
            # A copy keeps the old contents. It also cannot pass for the result of a later call.
            sent = self.sender(array)()
            pattern.fill(array)
            shares = self.holds(sent, pattern)
        return self.sender(array), lambda result: self.holds(result, pattern), shares
