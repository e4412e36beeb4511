"""Where a row group's columns lie in the file, and how they are compressed."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from feedrate.datasets.limits import PARQUET_FREE_BYTES, check_expansion
from feedrate.datasets.storage import Positioned


@dataclass(frozen=True)
class StoredColumn:
    index: int
    name: str
    """Of the field that it is part of."""
    offset: int
    stored_bytes: int
    unpacked_bytes: int
    codec: str
    hides_size: bool
    """Its values are of any length, and stored once each in a dictionary."""


@dataclass
class Storage:
    """Totals over some row groups."""

    stored_bytes: Counter[str] = field(default_factory=Counter)
    codecs: set[str] = field(default_factory=set)

    def add(self, columns: list[StoredColumn]) -> None:
        for column in columns:
            self.stored_bytes[column.name] += column.stored_bytes
            self.codecs.add(column.codec)


class _NoData(Positioned):
    """As long as the real file, but refuses to be read."""

    asked = False

    def read(self, size: int = -1) -> bytes:
        self.asked = True
        raise OSError("no data")


class Layout:
    """pyarrow aborts the process when asked about a corrupt or encrypted column's metadata, but
    raises when asked to read that column. So each is first "read", as far as its first byte.
    """

    def __init__(self, metadata: Any, size_bytes: int) -> None:
        self.metadata = metadata
        self._source = _NoData(size_bytes)
        parquet = pq.ParquetFile(self._source, metadata=metadata, buffer_size=1, pre_buffer=False)
        self._reader = parquet.reader
        self._names = [path[0] for path in self._reader.column_paths]

    def columns(self, group: int, wanted: Callable[[str], bool]) -> list[StoredColumn]:
        """Not for two threads at once."""
        indices = [index for index, name in enumerate(self._names) if wanted(name)]
        self._source.asked = False
        try:
            self._reader.read_row_group(group, indices, False)
        except (OSError, pa.ArrowException):
            if not self._source.asked:
                raise
        row_group = self.metadata.row_group(group)
        return [self._column(index, row_group.column(index)) for index in indices]

    def _column(self, index: int, facts: Any) -> StoredColumn:
        stored_bytes, unpacked_bytes = facts.total_compressed_size, facts.total_uncompressed_size
        check_expansion(stored_bytes, unpacked_bytes, PARQUET_FREE_BYTES)
        offset = min(
            filter(None, (facts.dictionary_page_offset, facts.data_page_offset)), default=0
        )
        codec = facts.compression.lower().replace("uncompressed", "none")
        hides_size = facts.physical_type == "BYTE_ARRAY" and facts.has_dictionary_page
        name = self._names[index]
        return StoredColumn(index, name, offset, stored_bytes, unpacked_bytes, codec, hides_size)
