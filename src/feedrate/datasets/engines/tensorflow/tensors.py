"""The native reader's batches as arrays that TensorFlow takes: fixed types, and no nulls."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedrate.agent.errors import FeedrateError, UsageError
from feedrate.datasets.columns import Array, Column, Ragged, cells, objects, spans
from feedrate.datasets.format import Dataset
from feedrate.datasets.reader import Reader
from feedrate.model.dataset import Field

SHAPE_SUFFIX = "/shape"
"""Names the tensor that holds each record's true shape, beside a field that is padded."""

_NUMBERS = {
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *("float16", "float32", "float64", "complex64", "complex128", "bool"),
}
_PICTURE_RANK = 3
_ARRAY_ENCODINGS = (None, "npy", "npz")


@dataclass(frozen=True)
class Slot:
    """One tensor. Its shape is that of a record, with None for a length that is padded."""

    name: str
    dtype: Any
    shape: tuple[int | None, ...]


class Columns:
    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        dataset, options = reader.dataset, reader.options
        fields = [field for field in dataset.fields if options.selects(field.name)]
        asked = filter(options.selects, dataset.fields_on_request if options.fields else ())
        fields += [Field(name=name, type="string", shape=()) for name in asked]
        if not fields:
            raise UsageError(
                "TensorFlow must know its tensors beforehand, and the first records have none of "
                "the selected fields. Use the engine native or torch."
            )
        self._fields = [_slot(field, dataset, options.decode) for field in fields]
        self.slots: list[Slot] = []
        for slot in self._fields:
            self.slots.append(slot)
            if None in slot.shape:
                self.slots.append(Slot(slot.name + SHAPE_SUFFIX, np.int64, (len(slot.shape),)))
        self.failure: FeedrateError | None = None
        """TensorFlow passes on only the text of an error in a callback, so it is kept here."""

    def epoch(self) -> Generator[list[Array], None, None]:
        """For each batch, an array for each slot."""
        try:
            with closing(iter(self.reader)) as batches:
                for batch in batches:
                    if late := sorted(batch.keys() - {slot.name for slot in self._fields}):
                        raise UsageError(
                            f"The dataset's first records lack the field {late[0]!r}, and "
                            "TensorFlow must know its tensors beforehand. Leave the field out "
                            "with --fields, or use the engine native or torch."
                        )
                    records = len(next(iter(batch.values())))
                    yield [
                        array
                        for slot in self._fields
                        for array in _arrays(slot, batch.get(slot.name), records)
                    ]
        except FeedrateError as error:
            self.failure = error
            raise


def _slot(field: Field, dataset: Dataset, decode: bool) -> Slot:
    if (not decode and dataset.is_encoded(field)) or field.shape is None:
        return Slot(field.name, object, ())
    dtype = np.dtype(field.type) if field.type in _NUMBERS else object
    if dataset.declares_shapes and None not in field.shape and not field.optional:
        return Slot(field.name, dtype, field.shape)
    is_picture = not dataset.declares_shapes and field.encoding not in _ARRAY_ENCODINGS
    rank = _PICTURE_RANK if is_picture and len(field.shape) == 2 else len(field.shape)
    return Slot(field.name, dtype, (None,) * rank)


def _arrays(slot: Slot, column: Column | None, records: int) -> list[Array]:
    if column is None:
        column = objects([None] * records)
    is_padded = None in slot.shape
    if type(column) is np.ndarray and column.dtype == slot.dtype and not column.dtype.hasobject:
        if not is_padded and column.shape[1:] == slot.shape:
            return [column]
        if is_padded and column.ndim == 1 + len(slot.shape):
            return [column, np.full((records, len(slot.shape)), column.shape[1:], np.int64)]
    if slot.dtype is object and not slot.shape:
        return [objects([_text(cell) for cell in cells(column)])]
    if isinstance(column, Ragged) and slot.shape == (None,) and _is_plain(column, slot):
        lengths = column.lengths
        width = int(lengths.max())
        flat = np.zeros(records * width, slot.dtype)
        flat[spans(np.arange(records) * width, lengths)] = column.values
        return [flat.reshape(records, width), lengths[:, None]]
    if isinstance(column, np.ma.MaskedArray) and column.dtype == slot.dtype and not slot.shape:
        return [column.filled(0)]
    padded, shapes = _padded([_cell(slot, cell) for cell in cells(column)], slot)
    if is_padded:
        return [padded, shapes]
    if padded.shape[1:] != slot.shape:
        raise _misfit(slot, f"the shape {padded.shape[1:]}")
    return [padded]


def _is_plain(column: Ragged, slot: Slot) -> bool:
    values = column.values
    return type(values) is np.ndarray and values.dtype == slot.dtype and slot.dtype is not object


def _cell(slot: Slot, value: Any) -> Array:
    rank = len(slot.shape)
    if value is None:
        return np.zeros((0,) * rank, slot.dtype)
    if isinstance(value, Ragged):
        inner = Slot(slot.name, slot.dtype, slot.shape[1:])
        return _padded([_cell(inner, cell) for cell in value], inner)[0]
    array: Array = np.ma.filled(value, 0) if np.ma.isMaskedArray(value) else np.asarray(value)
    if slot.dtype is object:
        array = objects([_text(cell) for cell in array.flat]).reshape(array.shape)
    elif array.size and not _holds(slot.dtype, array.dtype):
        raise _misfit(slot, f"the type {array.dtype}")
    if array.ndim > rank:
        raise _misfit(slot, f"the shape {array.shape}")
    # A grey picture among colour ones has one channel.
    return array.reshape(array.shape + (1,) * (rank - array.ndim))


def _holds(wide: Any, narrow: Any) -> bool:
    """numpy calls it safe to cast 64-bit integers to floats, which keep 53 of the bits."""
    is_rounded = narrow.kind in "iu" and narrow.itemsize == 8 and wide.kind in "fc"
    return bool(np.can_cast(narrow, wide)) and not is_rounded


def _padded(arrays: list[Array], slot: Slot) -> tuple[Array, Array]:
    shapes = np.array([a.shape for a in arrays], np.int64).reshape(len(arrays), len(slot.shape))
    shape = (len(arrays), *shapes.max(axis=0, initial=0))
    padded = np.full(shape, b"", object) if slot.dtype is object else np.zeros(shape, slot.dtype)
    for index, array in enumerate(arrays):
        corner: Any = (index, *map(slice, array.shape))
        padded[corner] = array
    return padded, shapes


def _text(value: Any) -> bytes:
    if isinstance(value, bytes):
        return bytes(value)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.tobytes()
    return b"" if value is None else str(value).encode(errors="backslashreplace")


def _misfit(slot: Slot, found: str) -> UsageError:
    return UsageError(
        f"A value of {slot.name!r} has {found}, which does not fit the tensor that was declared "
        "for it. Leave the field out with --fields, or use the engine native or torch."
    )
