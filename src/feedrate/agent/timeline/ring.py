"""A loader's latest rows, in memory that is shared with their reader.

What is written there outlives a killed process, and a reader that is slow or gone holds nobody up.
Rows hold running totals, so one that is overwritten unread costs only detail.
"""

from __future__ import annotations

import mmap
import os
import struct

# The first six are the columns of `stats.timeline`, on a clock that runs only during the loader's
# own steps and waits. The first item of an epoch adds to none of them but EPOCHS and WAIT.
SECONDS, ITEMS, RECORDS, WAITED, EPOCHS, WAIT = range(6)
# STEP is the step before the item, and negative for the first item of an epoch. AT is on
# `time.perf_counter`. The rest count every item.
STEP, AT, ALL_ITEMS, ALL_RECORDS, RESTARTS, RESTART_SECONDS = range(6, 12)
COLUMNS = 12
# ASKED_AT is 0 unless an item is being waited for. The reader sets ENOUGH once it has reported.
# It sets LAST_ITEM to have the script exit in place of asking for more than so many items.
WRITTEN, ASKED_AT, ENOUGH, LAST_ITEM = range(4)

# The reader comes up to five times a second, and then sees every item up to 20,000 a second.
ROWS = 4096
_HEAD = struct.Struct("4d")
_ROW = struct.Struct(f"{COLUMNS}d")
_BYTES = _HEAD.size + ROWS * _ROW.size


class Ring:
    def __init__(self, memory: mmap.mmap) -> None:
        self._memory = memory
        self._next = 0
        self.head = memoryview(memory)[: _HEAD.size].cast("d")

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

    def write(self, *row: float) -> None:
        _ROW.pack_into(self._memory, _HEAD.size + self._next % ROWS * _ROW.size, *row)
        self._next += 1
        self.head[WRITTEN] = self._next

    def read(self, first: int) -> tuple[bytes, int]:
        """The rows from number `first` on that are still there, and the next row's number."""
        end = int(self.head[WRITTEN])
        if end == first:
            return b"", end
        rows = self._memory[_HEAD.size :]
        # The writer has gone on during the copy, and may be in the middle of one more row.
        first = max(first, int(self.head[WRITTEN]) + 1 - ROWS)
        start = first % ROWS * _ROW.size
        return (rows[start:] + rows[:start])[: max(end - first, 0) * _ROW.size], end
