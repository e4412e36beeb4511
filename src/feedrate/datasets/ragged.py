"""A batch's values for a field whose length varies."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Ragged:
    """Record `i` holds `values[offsets[i]:offsets[i + 1]]`, or nothing where `missing[i]`.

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
