"""Decoded records, in the forms that a reader delivers.

A column is one field's values for many records: an array, a masked array, or a Ragged. A block is
the columns of some records, and blocks are dealt out shuffled, in batches or record by record.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedrate.datasets.options import ReadOptions

Array = NDArray[Any]

_TIME_UNITS = {np.dtype("M8[ns]"), np.dtype("M8[us]")}


class Ragged:
    """A batch's values for a field whose length varies.

    Record `i` holds `values[offsets[i]:offsets[i + 1]]`, or nothing where `missing[i]`.
    `values` is an array, or another Ragged for lists of lists. `offsets` starts at 0.
    `missing` is None if every record has a value; an empty list is a value.
    """

    __slots__ = ("missing", "offsets", "scalar", "values")

    def __init__(
        self,
        values: "Array | Ragged",
        offsets: Array,
        missing: Array | None = None,
        scalar: bool = False,
    ) -> None:
        self.values = values
        self.offsets = offsets
        self.missing = missing if missing is not None and missing.any() else None
        # Set for a field that is a scalar in most records, so that those stay scalars
        # whichever records they share a batch with.
        self.scalar = scalar

    @classmethod
    def from_lengths(
        cls, values: "Array | Ragged", lengths: Any, missing: Array | None = None
    ) -> "Ragged":
        offsets = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=offsets[1:])
        return cls(values, offsets, missing)

    @property
    def lengths(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def nbytes(self) -> int:
        """Of the values alone: the offsets are bookkeeping, not data."""
        return payload_bytes(self.values)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __repr__(self) -> str:
        return f"<Ragged: {len(self)} records, {len(self.values)} values>"

    def __iter__(self) -> Iterator[Any]:
        values, bounds = self.values, self.offsets.tolist()
        cells: list[Any] = [values[cut] for cut in map(slice, bounds, bounds[1:])]
        if self.scalar:
            cells = [cell[0] if len(cell) == 1 else cell for cell in cells]
        if self.missing is not None:
            for index in np.flatnonzero(self.missing).tolist():
                cells[index] = None
        return iter(cells)

    def __getitem__(self, index: Any) -> Any:
        """One record's values for an integer; a Ragged for a slice or an array of positions."""
        if isinstance(index, int | np.integer):
            position = range(len(self))[index]
            return next(iter(self[position : position + 1]))
        missing = None if self.missing is None else self.missing[index]
        if isinstance(index, slice) and index.step in (None, 1):
            start, stop, _ = index.indices(len(self))
            offsets = self.offsets[start : max(start, stop) + 1]
            values = self.values[offsets[0] : offsets[-1]]
            return Ragged(values, offsets - offsets[0], missing, self.scalar)
        lengths = self.lengths[index]
        values = self.values[spans(self.offsets[:-1][index], lengths)]
        taken = Ragged.from_lengths(values, lengths, missing)
        taken.scalar = self.scalar
        return taken


def spans(starts: Array, lengths: Array) -> Array:
    """The positions in each run `start, start + 1, ...` of its length, one run after another."""
    positions = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    positions += np.arange(len(positions))
    return positions


def payload_bytes(value: Any) -> int:
    """The size of a record, a batch or a value. numpy's `nbytes` counts an object as a pointer."""
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return sum(map(payload_bytes, value.ravel().tolist()))
    if isinstance(value, bytes | str):
        return len(value)
    if isinstance(value, np.ndarray | np.generic | Ragged):
        return value.nbytes
    if isinstance(value, dict):
        return sum(map(payload_bytes, value.values()))
    if isinstance(value, list | tuple):
        return sum(map(payload_bytes, value))
    # Any other Python value counts as the 64-bit number that would hold it.
    return 0 if value is None else 8


Column = Array | Ragged


def objects(values: Sequence[Any]) -> Array:
    """One Python object a record. `np.array` would look inside lists and arrays."""
    return np.fromiter(values, object, len(values))


def stacked(values: Sequence[Any], options: ReadOptions) -> Array:
    """One array if all the values are arrays of one shape and type, else an object each."""
    if options.batch_size is None:
        # The copy would only be taken apart again.
        return objects(values)
    forms = {(v.shape, v.dtype) if isinstance(v, np.ndarray) else None for v in values}
    if len(forms) == 1 and None not in forms and values[0].ndim:
        return np.stack(values)
    return objects(values)


def with_gaps(present: Array, missing: Array) -> Array:
    """Spread out the values that exist: masked numbers, or None among objects."""
    if not missing.any():
        return present
    shape = (len(missing), *present.shape[1:])
    if present.dtype.hasobject:
        filled = np.full(len(missing), None, object)
        filled[~missing] = present if present.ndim == 1 else objects(list(present))
        return filled
    data, mask = np.zeros(shape, present.dtype), np.zeros(shape, bool)
    data[~missing], mask[missing] = present, True
    return np.ma.MaskedArray(data, mask)


def _missing(column: Array) -> Array:
    if isinstance(column, np.ma.MaskedArray):
        mask = np.ma.getmaskarray(column)
        return np.asarray(mask.all(axis=tuple(range(1, column.ndim))))
    if column.dtype.hasobject and column.ndim == 1:
        return np.fromiter((value is None for value in column), bool, len(column))
    return np.zeros(len(column), bool)


def cells(column: Column) -> list[Any]:
    """Each record's value, with None for a missing one."""
    if not isinstance(column, np.ma.MaskedArray):
        return list(column)
    values: list[Any] = list(column.data)
    for index in np.flatnonzero(_missing(column)).tolist():
        values[index] = None
    return values


def absent(like: Column, count: int) -> Column:
    """A column of the same kind in which every value is missing."""
    missing = np.ones(count, bool)
    if isinstance(like, Ragged):
        return Ragged(like.values[:0], np.zeros(count + 1, np.int64), missing, like.scalar)
    return with_gaps(np.asarray(like[:0]), missing)


def concatenate(columns: Sequence[Column]) -> Column:
    """Join columns, in the plainest form that holds them all without changing a value."""
    arrays = [column for column in columns if isinstance(column, np.ndarray)]
    if len(arrays) == len(columns):
        arrays = _in_one_unit(arrays)
        if len({(array.dtype, array.shape[1:]) for array in arrays}) == 1:
            if any(isinstance(array, np.ma.MaskedArray) for array in arrays):
                return np.ma.concatenate(arrays)  # type: ignore[no-untyped-call,no-any-return,unused-ignore]
            return np.concatenate(arrays)
    elif all(array.ndim <= 2 for array in arrays):
        lists = [c if isinstance(c, Ragged) else _as_ragged(c) for c in columns]
        filled = [one for one in lists if len(one.values)] or lists[:1]
        if len({(one.scalar, _kind_of(one.values)) for one in filled}) == 1:
            missing = [np.zeros(len(r), bool) if r.missing is None else r.missing for r in lists]
            joined = Ragged.from_lengths(
                concatenate([one.values for one in filled]),
                np.concatenate([one.lengths for one in lists]),
                np.concatenate(missing),
            )
            joined.scalar = filled[0].scalar
            return joined
    return objects([cell for column in columns for cell in cells(column)])


def _kind_of(values: Column) -> object:
    if isinstance(values, Ragged):
        return "lists"
    return "times" if values.dtype in _TIME_UNITS else values.dtype


def _in_one_unit(arrays: list[Array]) -> list[Array]:
    """Parquet's INT96 times come in nanoseconds or, for dates too far off, in microseconds."""
    if arrays[0].dtype.kind != "M" or {array.dtype for array in arrays} != _TIME_UNITS:
        return arrays
    coarse = [array.astype("M8[us]") for array in arrays]
    exact = all(np.ma.allequal(a, c) for a, c in zip(arrays, coarse, strict=True))
    return coarse if exact else arrays


def _as_ragged(column: Array) -> Ragged:
    missing = _missing(column)
    width = column.shape[1] if column.ndim == 2 else 1
    values = np.asarray(column)[~missing].reshape(-1)
    ragged = Ragged.from_lengths(values, np.where(missing, 0, width), missing)
    ragged.scalar = column.ndim == 1
    return ragged


@dataclass(frozen=True)
class Block:
    records: int
    columns: dict[str, Column]

    def cut(self, start: int, stop: int) -> "Block":
        if stop - start == self.records:
            return self
        return Block(stop - start, {name: c[start:stop] for name, c in self.columns.items()})

    def take(self, positions: Any) -> "Block":
        return Block(len(positions), {name: c[positions] for name, c in self.columns.items()})

    def batches(self, size: int) -> Iterator[dict[str, Column]]:
        """`size` must divide the number of records."""
        if not self.columns:
            return self.cut(0, self.records // size).rows()
        if self.records == size:
            return iter([{name: _unmasked(column) for name, column in self.columns.items()}])
        values = zip(*(_equal_parts(c, size) for c in self.columns.values()), strict=True)
        return map(dict, map(zip, repeat(tuple(self.columns)), values))

    def rows(self) -> Iterator[dict[str, Any]]:
        if not self.columns:
            return ({} for _ in range(self.records))
        # Making each scalar only as it is needed lets its memory be used again at once.
        lazy = (cells(c) if isinstance(c, np.ma.MaskedArray) else c for c in self.columns.values())
        values = zip(*lazy, strict=True)
        return map(dict, map(zip, repeat(tuple(self.columns)), values))


def _has_mask(column: Column) -> bool:
    return _has_mask(column.values) if isinstance(column, Ragged) else np.ma.isMaskedArray(column)


def _unmasked(column: Column) -> Column:
    """A batch has a mask only for its own gaps, and not for those of the block it was cut from."""
    if isinstance(column, Ragged):
        return Ragged(_unmasked(column.values), column.offsets, column.missing, column.scalar)
    is_whole = isinstance(column, np.ma.MaskedArray) and not np.ma.getmaskarray(column).any()
    return np.asarray(column) if is_whole else column


def _equal_parts(column: Column, size: int) -> Iterable[Column]:
    """As slicing gives them, with fewer calls for each."""
    count = len(column) // size
    if type(column) is np.ndarray:
        return column.reshape(count, size, *column.shape[1:])
    if not isinstance(column, Ragged) or column.missing is not None or _has_mask(column):
        return (_unmasked(column[at : at + size]) for at in range(0, len(column), size))
    bounds, offsets = column.offsets[::size], np.zeros((count, size + 1), column.offsets.dtype)
    offsets[:, 1:] = column.offsets[1:].reshape(count, size) - bounds[:-1, None]
    values = (column.values[start:stop] for start, stop in pairwise(bounds.tolist()))
    return map(Ragged, values, offsets, repeat(None), repeat(column.scalar))


def join(blocks: Sequence[Block]) -> Block:
    """A field that only some of the blocks have is missing in the records of the others."""
    if len(blocks) == 1:
        return blocks[0]
    examples = {name: column for block in blocks for name, column in block.columns.items()}
    columns = {
        name: concatenate(
            [b.columns[name] if name in b.columns else absent(example, b.records) for b in blocks]
        )
        for name, example in examples.items()
    }
    return Block(sum(block.records for block in blocks), columns)


def batched(blocks: Iterable[Block], size: int) -> Iterator[dict[str, Column]]:
    held: list[Block] = []
    held_records = 0
    for block in blocks:
        start = 0
        if held and block.records >= size - held_records:
            start = size - held_records
            yield from join([*held, block.cut(0, start)]).batches(size)
            held, held_records = [], 0
        if whole := (block.records - start) // size * size:
            yield from block.cut(start, start + whole).batches(size)
            start += whole
        if start < block.records:
            held.append(block.cut(start, block.records))
            held_records += block.records - start
    if held:
        yield from join(held).batches(held_records)


def shuffled(blocks: Iterable[Block], size: int, random: np.random.Generator) -> Iterator[Block]:
    """Draw records at random from a buffer that holds at least `size` until the input ends."""
    held: list[Block] = []
    held_records = 0
    for block in blocks:
        held.append(block)
        held_records += block.records
        # A draw copies the whole buffer. Drawing half a buffer at once keeps the cost
        # of each record the same at any size.
        if held_records > size + size // 2:
            pool, order = join(held), random.permutation(held_records)
            held, held_records = [pool.take(order[:size])], size
            drawn = pool.take(order[size:])
            del pool
            yield drawn
    if held:
        yield join(held).take(random.permutation(held_records))
