"""Sort more rows than fit in memory."""

import heapq
import marshal
import tempfile
from collections.abc import Iterator
from typing import IO, TypeAlias

from feedrate.agent.errors import UsageError

Row: TypeAlias = tuple[int, ...]

# A row takes about 150 bytes in memory and 40 on the disk.
RUN_ROWS = 300_000
_BLOCK_ROWS = 1000


class Sorter:
    """Keeps sorted runs in a temporary file without a name, and merges them."""

    def __init__(self) -> None:
        self._rows: list[Row] = []
        self._file: IO[bytes] | None = None
        self._runs: list[list[tuple[int, int]]] = []

    def add(self, row: Row) -> None:
        self._rows.append(row)
        if len(self._rows) >= RUN_ROWS:
            self._spill()

    def drain(self) -> Iterator[Row]:
        rows, self._rows = self._rows, []
        try:
            rows.sort()
            yield from heapq.merge(rows, *map(self._read, self._runs))
        finally:
            self.close()

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _spill(self) -> None:
        self._rows.sort()
        blocks = []
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            for first in range(0, len(self._rows), _BLOCK_ROWS):
                block = marshal.dumps(self._rows[first : first + _BLOCK_ROWS], 2)
                blocks.append((self._file.tell(), self._file.write(block)))
            self._file.flush()
        except OSError as error:
            raise UsageError(
                f"Cannot sort the trace's events in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with room."
            ) from error
        self._runs.append(blocks)
        self._rows = []

    def _read(self, blocks: list[tuple[int, int]]) -> Iterator[Row]:
        assert self._file is not None
        for offset, size in blocks:
            self._file.seek(offset)
            yield from marshal.loads(self._file.read(size))
