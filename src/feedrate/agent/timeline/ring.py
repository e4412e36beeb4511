"""A watched loop's latest points, in memory that is shared with their reader.

What is written there outlives a killed process, and a reader that is slow or gone holds nobody up.
Rows hold running totals, so one that is overwritten unread costs only detail.
"""

from __future__ import annotations

import mmap
import os
import struct

from .marks import POINT_COLUMNS

# A row is a point, and then these. AT is its moment on `time.perf_counter`. STEP is the step that
# led up to it, and is negative for the first item of a pass, whose wait is OPENING. PASSES and
# OPENED are the running count and time of such waits. STEPPED is the running time from each item
# until any loader was asked again, which no two loaders share. OVERLAP is the running time of the
# other waits during which the device was seen to work, and OPENED_OVERLAP that of the openings.
# ASIDE is the running time between passes that was not the job's.
COLUMNS = POINT_COLUMNS + 9
AT, STEP, OPENING, PASSES, OPENED, STEPPED, OVERLAP, OPENED_OVERLAP, ASIDE = range(
    POINT_COLUMNS, COLUMNS
)
# ASKED_AT is 0 unless an item is being waited for. The reader sets ENOUGH once it has reported.
# It sets LAST_ITEM to have the script exit in place of asking for more than so many items.
# It sets HOLD_AT to have the script take orders for experiments, once it has had so many.
ASKED_AT, ENOUGH, LAST_ITEM, HOLD_AT = range(4)
# As LAST_ITEM, this has the script pause once between two steps, where it can be killed unharmed.
PAUSE = -1

# The reader comes up to five times a second, and then sees every item up to 20,000 a second.
ROWS = 4096
BOUNDARY_ROWS = 256
_NUMBER_BYTES = struct.calcsize("d")
_ROW = struct.Struct(f"{COLUMNS}d")
_HEAD_BYTES = 4 * _NUMBER_BYTES
_MARK_BYTES = _NUMBER_BYTES + ROWS * _ROW.size
_BYTES = _HEAD_BYTES + _MARK_BYTES + _NUMBER_BYTES + BOUNDARY_ROWS * _ROW.size


class Rows:
    """The number of rows written so far, and the latest of them."""

    def __init__(self, memory: memoryview) -> None:
        self._written = memory[:_NUMBER_BYTES].cast("d")
        self._rows = memory[_NUMBER_BYTES:]
        self._room = len(self._rows) // _ROW.size
        self._next_written = self._next_read = 0

    def write(self, *row: float) -> None:
        _ROW.pack_into(self._rows, self._next_written % self._room * _ROW.size, *row)
        self._next_written += 1
        self._written[0] = self._next_written

    def read(self) -> bytes:
        """Those that have come since the last call, as far as they are still there."""
        first, end = self._next_read, int(self._written[0])
        if end == first:
            return b""
        rows, self._next_read = self._rows.tobytes(), end
        # The writer has gone on during the copy, and may be in the middle of one more row.
        first = max(first, int(self._written[0]) + 1 - self._room)
        start = first % self._room * _ROW.size
        return (rows[start:] + rows[:start])[: max(end - first, 0) * _ROW.size]


class Ring:
    def __init__(self, memory: mmap.mmap) -> None:
        whole = memoryview(memory)
        self.head = whole[:_HEAD_BYTES].cast("d")
        self.marks = Rows(whole[_HEAD_BYTES : _HEAD_BYTES + _MARK_BYTES])
        # The epochs' ends, and the first mark of each pass once more. They have rows of their own,
        # so that a fast loop's items cannot overwrite them.
        self.boundaries = Rows(whole[_HEAD_BYTES + _MARK_BYTES :])

    @classmethod
    def create(cls, path: str | None) -> Ring:
        if path is None:
            return cls(mmap.mmap(-1, _BYTES))
        # Written out, since a store to a sparse file on a full disk would kill the process.
        with open(path, "xb", buffering=0) as file:
            try:
                while file.tell() < _BYTES:
                    file.write(bytes(_BYTES - file.tell()))
            except OSError:
                os.remove(path)  # which leaves room to say what went wrong
                raise
        return cls.open(path)

    @classmethod
    def open(cls, path: str) -> Ring:
        with open(path, "r+b") as file:
            return cls(mmap.mmap(file.fileno(), _BYTES))
