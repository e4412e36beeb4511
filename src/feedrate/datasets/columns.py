"""One field's values for many records: an array, a masked array, or a Ragged."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedrate.datasets.options import ReadOptions
from feedrate.datasets.ragged import Array, Ragged

Column = Array | Ragged
_TIME_UNITS = {np.dtype("M8[ns]"), np.dtype("M8[us]")}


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
