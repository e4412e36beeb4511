"""Parse a chunk of Examples by walking the wire format of all of them at once, in numpy.

It takes only what ordinary writers produce. Anything else, valid or not, is left to the plain
parser in `examples.py`.

    Example   = 0A size Entry*
    Entry     = 0A size  0A size key  12 size [kind size List]
    List      = [0A size packed numbers]  or  (0A size bytes)*
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from feedrate.datasets.columns import Array, Ragged, objects, spans
from feedrate.datasets.faults import MAX_FIELDS
from feedrate.datasets.formats.tfrecord.examples import UNSET, Feature

# Tags of the fields numbered 1, 2 and 3, each followed by a size.
_FIRST, _SECOND, _THIRD = 0x0A, 0x12, 0x1A
_TYPES = {_FIRST: "bytes", _SECOND: "float32", _THIRD: "int64"}
_MAX_SIZE_BYTES = 5
_MAX_VARINT_BYTES = 10
# Measured: above this mean size, slicing each run beats indexing each byte.
_SLICE_BYTES = 64


class _Unusual(Exception):
    pass


def _expect(condition: Any) -> None:
    if not np.all(condition):
        raise _Unusual


def parse(records: Sequence[bytes], wanted: Callable[[str], bool]) -> dict[str, Feature] | None:
    try:
        return _Wire(records).features(wanted)
    except (_Unusual, UnicodeDecodeError):
        return None


class _Wire:
    def __init__(self, records: Sequence[bytes]) -> None:
        # The padding lets a size be read at the very end without a check on each byte.
        self.buffer = b"".join([*records, bytes(_MAX_SIZE_BYTES + 2)])
        self.data = np.frombuffer(self.buffer, np.uint8)
        self.sizes = np.fromiter(map(len, records), np.int64, len(records))

    def features(self, wanted: Callable[[str], bool]) -> dict[str, Feature]:
        ends = np.cumsum(self.sizes)
        starts = self._filling(ends - self.sizes, ends, _FIRST)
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
        _expect(self.data[at] == tag)
        byte = self.data[at + 1]
        sizes, starts = (byte & 0x7F).astype(np.int64), at + 2
        longer = np.flatnonzero(byte > 0x7F)
        shift = 7
        while len(longer):
            _expect(shift < 7 * _MAX_SIZE_BYTES)
            byte = self.data[starts[longer]]
            sizes[longer] |= (byte & 0x7F).astype(np.int64) << shift
            starts[longer] += 1
            longer, shift = longer[byte > 0x7F], shift + 7
        ends = starts + sizes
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
        lengths, missing = np.zeros(len(self.sizes), np.int64), np.ones(len(self.sizes), bool)
        owners, starts, ends = _nonempty(owners, starts, ends)
        if not len(owners):
            return Feature(UNSET, Ragged.from_lengths(objects([]), lengths, missing), stored_bytes)
        tag = int(self.data[starts[0]])
        _expect(tag in _TYPES)
        missing[owners] = False
        starts = self._filling(starts, ends, tag)
        if tag == _FIRST:
            lists, starts, ends = self._repeated(starts, ends)
            values = objects(self._slices(starts, ends))
            lengths[owners] = np.bincount(lists, minlength=len(owners))
        else:
            owners, starts, ends = _nonempty(owners, starts, ends)
            owners, starts, ends = _nonempty(owners, self._filling(starts, ends, _FIRST), ends)
            unpack = _floats if tag == _SECOND else _varints
            values, lengths[owners] = unpack(self._gather(starts, ends), ends - starts)
        return Feature(_TYPES[tag], Ragged.from_lengths(values, lengths, missing), stored_bytes)

    def _slices(self, starts: Array, ends: Array) -> list[bytes]:
        buffer = self.buffer
        return [buffer[a:b] for a, b in zip(starts.tolist(), ends.tolist(), strict=True)]

    def _gather(self, starts: Array, ends: Array) -> Array:
        sizes = ends - starts
        if sizes.sum() <= _SLICE_BYTES * len(sizes):
            return self.data[spans(starts, sizes)]
        return np.frombuffer(bytearray().join(self._slices(starts, ends)), np.uint8)


def _nonempty(owners: Array, starts: Array, ends: Array) -> tuple[Array, Array, Array]:
    kept = starts < ends
    return (owners, starts, ends) if kept.all() else (owners[kept], starts[kept], ends[kept])


def _floats(packed: Array, sizes: Array) -> tuple[Array, Array]:
    _expect(sizes % 4 == 0)
    return packed.view("<f4"), sizes // 4


def _varints(packed: Array, sizes: Array) -> tuple[Array, Array]:
    """Seven bits a byte, lowest first; a set top bit says that more follow."""
    is_last = packed < 0x80
    if is_last.all():
        return packed.astype(np.int64), sizes
    list_ends = np.cumsum(sizes)
    _expect(is_last[list_ends - 1])
    lasts = np.flatnonzero(is_last)
    widths = np.diff(lasts, prepend=-1)
    _expect(widths.max() <= _MAX_VARINT_BYTES)
    values = packed[lasts].astype(np.int64)
    _expect(widths.max() < _MAX_VARINT_BYTES or values[widths == _MAX_VARINT_BYTES] <= 1)
    for back in range(1, int(widths.max())):
        grown = (values << 7) | (packed.take(lasts - back, mode="clip") & 0x7F)
        np.copyto(values, grown, where=widths > back)
    return values, np.diff(np.searchsorted(lasts, list_ends), prepend=0)
