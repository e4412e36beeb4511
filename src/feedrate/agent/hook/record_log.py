"""For `compare --commands`: fingerprints of the records that a job's loaders give.

A log has a line of JSON for each item. Taking them slows the job, so only untimed runs ask for it.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable
from typing import Any

from ..items.leaves import leaves, shape_of
from ..record_check.digest import DIGESTED_EPOCHS, MOST_DIGESTED_RECORDS, OpaqueError
from ..record_check.fingerprints import fingerprints, structure

# Files in the hook's folder. The reader makes the first for any run that it compares, whose stages
# must not be sampled as that would be in its rate, and the second if it wants the logs.
COMPARED, WANTED = "compared", "records-wanted"


def is_compared(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, COMPARED))


def path_of(folder: str, name: str) -> str:
    return os.path.join(folder, f"{name}.records")


def writer(folder: str, name: str) -> Callable[[Any, int], None] | None:
    """None unless the command that started the job has asked for them."""
    is_wanted = os.path.exists(os.path.join(folder, WANTED))
    return _Log(path_of(folder, name)).add if is_wanted else None


class _Log:
    def __init__(self, path: str) -> None:
        self._path = path
        self._columns: int | None = None
        self._room_records = DIGESTED_EPOCHS * MOST_DIGESTED_RECORDS

    def add(self, item: Any, records: int) -> None:
        """After any failure the log ends, so that a line's number is always its item's."""
        if self._room_records <= 0:
            return
        room_records, self._room_records = self._room_records - records, 0
        try:
            line = self._line(item, records)
        except Exception as error:
            opaque = str(error) if isinstance(error, OpaqueError) else type(item).__name__
            line, room_records = {"opaque": opaque}, 0
        with contextlib.suppress(OSError):
            with open(self._path, "a", encoding="ascii") as file:
                file.write(json.dumps(line) + "\n")
            self._room_records = room_records

    def _line(self, item: Any, records: int) -> dict[str, Any]:
        found = fingerprints(item, records, self._columns)
        self._columns = found.columns
        return {
            "columns": found.columns,
            "rows": found.rows.hex(),
            "structure": structure(item, records),
            # Of one record. They vary where each batch is padded to its longest.
            "shapes": str(sorted({str(shape_of(part)[1:]) for part in leaves(item)})),
        }
