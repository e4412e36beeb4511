"""Parse a chunk of Examples by walking the wire format of all of them at once, in numpy.

It takes only what ordinary writers produce. Anything else, valid or not, is left to the plain
parser in `examples.py`.

    Example   = 0A size Entry*
    Entry     = 0A size  0A size key  12 size [kind size List]
    List      = [0A size packed numbers]  or  (0A size bytes)*
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from feedrate.datasets.columns import Array, Ragged, objects
from feedrate.datasets.faults import MAX_FIELDS
from feedrate.datasets.formats.tfrecord.examples import UNSET, Feature
from feedrate.datasets.formats.tfrecord.framing import Records

# Tags of the fields numbered 1, 2 and 3, each followed by a size.
_FIRST, _SECOND, _THIRD = 0x0A, 0x12, 0x1A
_TYPES = {_FIRST: "bytes", _SECOND: "float32", _THIRD: "int64"}
_MAX_SIZE_BYTES = 5
_MAX_VARINT_BYTES = 10


class _Unusual(Exception):
    pass


def _expect(condition: Any) -> None:
    if not (condition.all() if isinstance(condition, np.ndarray) else condition):
        raise _Unusual


def parse(records: Records, wanted: Callable[[str], bool]) -> dict[str, Feature] | None:
    try:
        return _Wire(records).features(wanted)
    except (_Unusual, UnicodeDecodeError, IndexError):
        return None


class _Wire:
    def __init__(self, records: Records) -> None:
        self.records, self.buffer = records, records.buffer
        self.data = np.frombuffer(self.buffer, np.uint8)

    def features(self, wanted: Callable[[str], bool]) -> dict[str, Feature]:
        ends = self.records.ends
        starts = self._filling(self.records.starts, ends, _FIRST)
        owners, starts, ends = self._repeated(starts, ends)
        key_starts, key_ends = self._field(starts, ends, _FIRST)
        starts = self._filling(key_ends, ends, _SECOND)
        features = {}
        for count, (name, entries) in enumerate(self._by_key(key_starts, key_ends)):
            _expect(count < MAX_FIELDS)
            if wanted(name):
                features[name] = self._feature(owners[entries], starts[entries], ends[entries])
        return features

    def _field(self, at: Array, limits: Array, tag: int) -> tuple[Array, Array]:
        """The bounds of the content of the field that starts at each position."""
        _expect(self.data.take(at) == tag)
        byte = self.data[1:].take(at)
        starts, longer, shift = at + 2, byte > 0x7F, 7
        ends = starts + (byte & 0x7F)
        while longer.any():
            _expect(shift < 7 * _MAX_SIZE_BYTES)
            byte = self.data.take(starts) * longer
            starts += longer
            ends += np.left_shift(byte & 0x7F, shift, dtype=np.int64) + longer
            longer, shift = byte > 0x7F, shift + 7
        _expect(ends <= limits)
        return starts, ends

    def _filling(self, at: Array, limits: Array, tag: int) -> Array:
        """The start of the content of a field that must reach exactly to its limit."""
        starts, ends = self._field(at, limits, tag)
        _expect(ends == limits)
        return starts

    def _repeated(self, at: Array, limits: Array) -> tuple[Array, Array, Array]:
        """Every item of each list, in file order: the list that it is in, and its bounds."""
        owners = np.arange(len(at))
        found = [(owners[:0], at[:0], at[:0])]
        while (unfinished := at < limits).any():
            if not unfinished.all():
                owners, at, limits = owners[unfinished], at[unfinished], limits[unfinished]
            starts, at = self._field(at, limits, _FIRST)
            found.append((owners, starts, at))
        owners, starts, ends = (np.concatenate(arrays) for arrays in zip(*found, strict=True))
        order = np.argsort(starts, kind="stable")
        return owners[order], starts[order], ends[order]

    def _by_key(self, starts: Array, ends: Array) -> Iterator[tuple[str, Array]]:
        sizes = ends - starts
        _expect(sizes > 0)
        for size in np.flatnonzero(np.bincount(sizes)).tolist():
            entries = np.flatnonzero(sizes == size)
            windows = np.ndarray(len(self.buffer) - size + 1, f"S{size}", self.buffer, strides=(1,))
            keys = windows[starts[entries]]
            groups = [entries]
            if not (keys == keys[0]).all():
                order = np.argsort(keys, kind="stable")
                keys = keys[order]
                groups = np.split(entries[order], np.flatnonzero(keys[1:] != keys[:-1]) + 1)
            for group in groups:
                yield self.buffer[starts[group[0]] : ends[group[0]]].decode(), group

    def _feature(self, owners: Array, starts: Array, ends: Array) -> Feature:
        _expect(owners[1:] > owners[:-1])
        stored_bytes = int((ends - starts).sum())
        lengths, missing = np.zeros(len(self.records), np.int64), np.ones(len(self.records), bool)
        owners, starts, ends = _nonempty(owners, starts, ends)
        if not len(owners):
            return Feature(UNSET, Ragged.from_lengths(objects([]), lengths, missing), stored_bytes)
        tag = int(self.data[starts[0]])
        _expect(tag in _TYPES)
        missing[owners] = False
        starts = self._filling(starts, ends, tag)
        if tag == _FIRST:
            lists, starts, ends = self._repeated(starts, ends)
            values = objects(list(Records(self.buffer, starts, ends)))
            lengths[owners] = np.bincount(lists, minlength=len(owners))
        else:
            owners, starts, ends = _nonempty(owners, starts, ends)
            owners, starts, ends = _nonempty(owners, self._filling(starts, ends, _FIRST), ends)
            unpack = _floats if tag == _SECOND else _varints
            values, lengths[owners] = unpack(self._gather(starts, ends), ends - starts)
        return Feature(_TYPES[tag], Ragged.from_lengths(values, lengths, missing), stored_bytes)

    def _gather(self, starts: Array, ends: Array) -> Array:
        """These runs of bytes, end to end. To Arrow they are every other string of an array."""
        if not len(starts):
            return np.empty(0, np.uint8)
        bounds = np.stack([starts, ends], axis=1).reshape(-1)
        buffers = [None, pa.py_buffer(bounds), pa.py_buffer(self.buffer)]
        runs = pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, buffers)
        # Given a numpy array, pyarrow would import pandas.
        even = pa.py_buffer(np.arange(0, len(bounds), 2))
        taken = runs.take(pa.Array.from_buffers(pa.int64(), len(starts), [None, even]))
        return np.frombuffer(taken.buffers()[2], np.uint8, (ends - starts).sum())


def _nonempty(owners: Array, starts: Array, ends: Array) -> tuple[Array, Array, Array]:
    kept = starts < ends
    return (owners, starts, ends) if kept.all() else (owners[kept], starts[kept], ends[kept])


def _floats(packed: Array, sizes: Array) -> tuple[Array, Array]:
    _expect(sizes % 4 == 0)
    return packed.view("<f4"), sizes // 4


def _varints(packed: Array, sizes: Array) -> tuple[Array, Array]:
    """Seven bits a byte, lowest first; a set top bit says that more follow."""
    if not len(packed) or packed.max() < 0x80:
        return packed.astype(np.int64), sizes
    list_ends = np.cumsum(sizes)
    _expect(packed[list_ends - 1] < 0x80)
    # With a last byte put in front, each value starts one after a last byte.
    padded = np.zeros(1 + len(packed) + _MAX_VARINT_BYTES, np.uint8)
    padded[1 : 1 + len(packed)] = packed
    before = np.flatnonzero(padded[: len(packed)] < 0x80)
    digits = [padded[1:].take(before)]
    while digits[-1].max() > 0x7F:
        _expect(len(digits) < _MAX_VARINT_BYTES)
        digits.append(padded[1 + len(digits) :].take(before) * (digits[-1] >> 7))
    _expect(len(digits) < _MAX_VARINT_BYTES or digits[-1].max() <= 1)
    values: Any = digits.pop().astype(np.int32 if 7 * (len(digits) + 1) < 32 else np.int64)
    for digit in reversed(digits):
        values <<= 7
        values |= digit & 0x7F
    counts = np.diff(np.searchsorted(before, list_ends), prepend=0)
    return values.astype(np.int64, copy=False), counts
