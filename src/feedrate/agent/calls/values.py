"""Tell whether a call is given the same again, and keep its results on a tape."""

from __future__ import annotations

import contextlib
import io
import math
import numbers
import os
import pickle
import sys
import zlib
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any, BinaryIO

from ..items.leaves import shape_of
from ..items.sizes import rough_size_bytes
from .call import Chunked

# A larger result would take longer to record and to load than a trial lasts.
MOST_RESULT_BYTES = 256 << 20
# Of a table's cell, where only its shape is known.
_CELL_BYTES = 8
_PLAIN = (type(None), numbers.Number, str, os.PathLike)
_OPAQUE = (*_PLAIN, type, ModuleType)


class UnrecordableError(Exception):
    pass


def inputs_of(chains: Sequence[tuple[str, ...]], roots: Iterator[Sequence[Any]]) -> list[Any]:
    """Each chain is followed through plain attributes only, so no code of the user's runs.

    One that ends in a method stands for the object's numbers and names too, which that may read.
    """
    try:
        found, states = list(next(roots)), []
    except NameError:
        return [math.nan * len(chains)]  # which equals no other
    for place, chain in enumerate(chains):
        for name in chain[1:]:
            state = (
                {} if isinstance(found[place], _OPAQUE) else getattr(found[place], "__dict__", {})
            )
            if name not in state:
                states += [each for each in state.values() if isinstance(each, _PLAIN)]
                break
            found[place] = state[name]
    return [*found, *states]


def varying(chains: Sequence[tuple[str, ...]], inputs: Sequence[Any]) -> tuple[str, ...]:
    """The names of those that are numbers, texts or files, which may change later in an epoch."""
    own = (chain for chain, value in zip(chains, inputs) if not isinstance(_key(value), int))
    return tuple(".".join(chain) for chain in own)


def key_of(inputs: Sequence[Any]) -> tuple[Any, ...]:
    """Equal for the same inputs, for as long as those are kept alive."""
    return tuple(map(_key, inputs))


def are_same(inputs: Sequence[Any], others: Sequence[Any]) -> bool | None:
    """None if all that differs is the identity of some objects."""
    if len(inputs) != len(others):
        return False
    unlike = [own for own, other in zip(key_of(inputs), key_of(others)) if own != other]
    return not unlike or (None if all(isinstance(each, int) for each in unlike) else False)


def _key(value: Any) -> Any:
    if isinstance(value, _PLAIN) and type(value).__hash__:
        return type(value), value
    if isinstance(value, io.IOBase) and isinstance(name := getattr(value, "name", None), str):
        return io.IOBase, name
    return id(value)


def size_of(value: Any) -> float | None:
    with contextlib.suppress(Exception):
        size, shape = rough_size_bytes(value), shape_of(value)
        if size is not None or not shape:
            return size
        # A sparse matrix holds only the cells that are not zero.
        return _CELL_BYTES * (value.nnz if hasattr(type(value), "nnz") else math.prod(shape))
    return None


def chunked_read(array: Any, index: Any) -> Chunked | None:
    """None unless the array is stored in chunks, and is indexed by numbers and slices."""
    if not hasattr(type(array), "chunks"):
        return None
    with contextlib.suppress(Exception):
        parts = list(index) if isinstance(index, tuple) else [index]
        rest = [slice(None)] * (len(array.shape) - sum(each is not ... for each in parts))
        at = next((place for place, each in enumerate(parts) if each is ...), len(parts))
        parts[at : at + 1] = rest
        touched_bytes, extents = float(array.dtype.itemsize), []
        for part, length, chunk in zip(parts, array.shape, array.chunks):
            picked = range(length)[part]
            first, last = (picked, picked) if isinstance(picked, int) else (picked[0], picked[-1])
            touched_bytes *= (abs(last // chunk - first // chunk) + 1) * chunk
            extents.append(abs(last - first) + 1)
        return Chunked(tuple(map(int, array.chunks)), tuple(extents), touched_bytes)
    return None


def record(value: Any, tape: BinaryIO | None) -> int:
    """Returns a checksum of its contents. Raises UnrecordableError, and may leave a part of it."""
    if isinstance(value, Iterator) or (size_of(value) or 0) > MOST_RESULT_BYTES:
        raise UnrecordableError
    writer = _Writer(tape)
    try:
        _Pickler(writer, pickle.HIGHEST_PROTOCOL).dump(value)
        # A dictionary that native code has built may come in any order.
        is_flat = type(value) is dict and set(map(type, value.values())) <= {int, float, str}
        return hash(frozenset(value.items())) if is_flat else writer.checksum
    except Exception:
        raise UnrecordableError from None


def recorded(path: str) -> list[Any]:
    """Of a tape that a survey of this command has written. Its last result may be cut short.

    A call may serve several purposes in turn, as for a picture and its mask. So the results are
    whole rounds of up to four, and the first is the one for a pipeline's first call.
    """
    results = []
    with open(path, "rb") as tape, contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            results.append(pickle.load(tape))
    first_call, *results = results
    rounds = next(size for size in (12, 6, 4, 2, 1) if size <= len(results))
    del results[len(results) // rounds * rounds :]
    start = -first_call % len(results)
    return [*results[start:], *results[:start]]


class _Writer:
    def __init__(self, tape: BinaryIO | None) -> None:
        self.checksum = self._written_bytes = 0
        self._tape = tape

    def write(self, data: Any) -> None:
        view = data.raw() if isinstance(data, pickle.PickleBuffer) else data
        self._written_bytes += len(view)
        if self._written_bytes > MOST_RESULT_BYTES:
            raise UnrecordableError
        self.checksum = zlib.crc32(view, self.checksum)
        if self._tape:
            self._tape.write(view)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """A tensor's own pickle holds its address, and all of the storage that it is a view of."""
        torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
        if torch and numpy and type(value) is torch.Tensor:
            return torch.as_tensor, (value.detach().numpy().copy(),)
        if numpy and isinstance(value, numpy.memmap):  # which would be read whole
            raise UnrecordableError
        return NotImplemented
