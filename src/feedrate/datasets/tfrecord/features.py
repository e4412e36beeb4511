"""One feature across the records of a chunk: as parsed, and as the column that is delivered."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feedrate.datasets.columns import Column, cells, objects, with_gaps
from feedrate.datasets.ragged import Array, Ragged
from feedrate.model.dataset import Field

DTYPES: dict[str, Any] = {"bytes": object, "float32": np.float32, "int64": np.int64}
UNSET = "unset"
"""The type of a feature that no record gives a kind."""
MIXED = "mixed"
"""The type of a feature whose kind differs between records."""


@dataclass(frozen=True)
class Feature:
    type: str
    lists: Ragged
    """A list for each record; for a feature list, a list of such lists."""
    stored_bytes: int

    @property
    def is_sequence(self) -> bool:
        return isinstance(self.lists.values, Ragged)

    def shape(self) -> tuple[int | None, ...] | None:
        """None if no record has a value. The count of a sequence's steps is always free."""
        inner = self.lists.values if isinstance(self.lists.values, Ragged) else self.lists
        lengths = inner.lengths if inner.missing is None else inner.lengths[~inner.missing]
        if not len(lengths):
            return None
        length = int(lengths[0]) if lengths.min() == lengths.max() > 0 else None
        last = () if length == 1 else (length,)
        return (None, *last) if self.is_sequence else last

    def column(self, field: Field | None) -> Column:
        """In the form that the field had in the first records, or as a Ragged if it won't fit."""
        shape = field.shape if field else None
        if isinstance(steps := self.lists.values, Ragged):
            inner = _fitted(steps, shape[1:] if shape else None)
            return Ragged(inner, self.lists.offsets, self.lists.missing)
        column = _fitted(self.lists, shape)
        if self.type == MIXED:
            return objects([_typed(cell) for cell in cells(column)])
        return column


def absent_feature(field: Field, records: int, is_sequence: bool) -> Feature:
    values: Any = np.empty(0, DTYPES.get(field.type, object))
    if is_sequence:
        values = Ragged(values, np.zeros(1, np.int64))
    missing = np.ones(records, bool)
    return Feature(field.type, Ragged(values, np.zeros(records + 1, np.int64), missing), 0)


def _fitted(lists: Ragged, shape: tuple[int | None, ...] | None) -> Column:
    if shape is None or None in shape or len(shape) > 1:
        return lists
    assert isinstance(lists.values, np.ndarray)
    length = shape[0] if shape else 1
    assert length is not None
    missing = np.zeros(len(lists), bool) if lists.missing is None else lists.missing
    if not ((lists.lengths == length) | missing).all():
        return Ragged(lists.values, lists.offsets, lists.missing, scalar=not shape)
    return with_gaps(lists.values.reshape(-1, length) if shape else lists.values, missing)


def _typed(cell: Any) -> Any:
    """A list from a column of mixed kinds, as the array that it would be in a pure one."""
    if not isinstance(cell, np.ndarray) or not len(cell) or isinstance(cell[0], bytes):
        return cell
    typed: Array = np.array(cell.tolist())
    return typed
