"""What the footers of Parquet files say: one schema, the row groups, and where each column lies."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from feedrate.agent.errors import DataError
from feedrate.datasets.arrow.reading import ARROW_ERRORS, fault_of, opened
from feedrate.datasets.arrow.schemas import Schemas
from feedrate.datasets.faults import (
    PARQUET_FREE_BYTES,
    Damage,
    Unsupported,
    check_expansion,
    check_field_count,
)
from feedrate.datasets.storage import DataFile, Positioned, map_files

_VERSION = int(pa.__version__.partition(".")[0])
HAS_PAGE_CHECKSUMS = _VERSION >= 15
# Earlier versions crash on reading several row groups in one call, if the footer is corrupt.
_READS_ACROSS = _VERSION >= 17
# Stored columns to look at on opening: some 50 ms of work. A large dataset has millions.
_COLUMNS_AT_OPEN = 2000
# The last 8 bytes are the footer's length and the magic word.
_TAIL_BYTES = 8
# Where only columns are encrypted, the footer stays plain and ends with a nonce and a tag.
_SIGNATURE_BYTES = 28
# From the format: the size of each physical type, and of the length before each plain string.
_WIDTH_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 12}
_LENGTH_BYTES = 4


@dataclass(frozen=True)
class StoredColumn:
    index: int
    name: str
    """Of the field that it is part of."""
    offset: int
    stored_bytes: int
    unpacked_bytes: int
    memory_bytes: int
    """Once it is read. Encoded numbers take more, and so may what `hides_size`."""
    codec: str
    hides_size: bool
    """Its values are of any length, and stored once each in a dictionary."""
    is_categories: bool
    """It is a whole field, whose dictionary is small beside its number of rows."""


class Storage:
    """Totals over some row groups."""

    def __init__(self) -> None:
        self.stored_bytes: Counter[str] = Counter()
        self.codecs: set[str] = set()

    def add(self, columns: list[StoredColumn]) -> None:
        for column in columns:
            self.stored_bytes[column.name] += column.stored_bytes
            self.codecs.add(column.codec)


class _NoData(Positioned):
    """As long as the real file, but ends wherever it is read. Raising would cost far more."""

    asked = False

    def read(self, size: int = -1) -> bytes:
        self.asked = True
        return b""


class Layout:
    """pyarrow aborts the process when asked about a corrupt or encrypted column's metadata, but
    raises when asked to read that column. So each is first "read", as far as its first byte.
    """

    def __init__(self, metadata: Any, size_bytes: int, wanted: Callable[[str], bool]) -> None:
        self.metadata = metadata
        self._source, self._asking = _NoData(size_bytes), threading.Lock()
        parquet = pq.ParquetFile(self._source, metadata=metadata, buffer_size=1, pre_buffer=False)
        self._reader = parquet.reader
        self._paths = self._reader.column_paths
        # By number, because pyarrow takes a dot in a name for a path into a struct.
        self.indices = [index for index, path in enumerate(self._paths) if wanted(path[0])]
        self._widths = {
            index: _width_bytes(metadata.schema.column(index)) for index in self.indices
        }
        self.varying = [
            index
            for index, width in self._widths.items()
            if not width or metadata.schema.column(index).max_repetition_level
        ]
        """Those of them whose size in a row the schema does not give."""
        self.fixed_bytes = sum(self._widths.values()) - sum(
            map(self._widths.__getitem__, self.varying)
        )
        """Of the others, in a row."""
        self.may_be_read_across = _READS_ACROSS and all(
            len(self._paths[index]) == 1 and metadata.schema.column(index).max_definition_level == 1
            for index in self.indices
        )
        """Whether every wanted column is flat and may have nulls, and none has been met."""

    def columns(self, group: int, indices: list[int]) -> list[StoredColumn]:
        if not indices:
            return []
        with self._asking:
            self._source.asked = False
            try:
                self._reader.read_row_group(group, indices, False)
            except (OSError, pa.ArrowException):
                if not self._source.asked:
                    raise
        row_group = self.metadata.row_group(group)
        return [self._column(index, row_group.column(index)) for index in indices]

    def offset(self, group: int) -> int:
        """Where the wanted columns start. Only for a row group that a read has got into."""
        return (
            _offset(self.metadata.row_group(group).column(self.indices[0])) if self.indices else 0
        )

    def check_rows(self, group: int, rows: int) -> None:
        """pyarrow stops at a count that is too low. Only for a row group that it has read."""
        if self.indices:
            values = self.metadata.row_group(group).column(self.indices[0]).num_values
            if (
                values != rows
                and not self.metadata.schema.column(self.indices[0]).max_repetition_level
            ):
                raise Damage(f"row group {group} has {values} rows, and the footer says {rows}")

    def _column(self, index: int, facts: Any) -> StoredColumn:
        stored_bytes, unpacked_bytes = facts.total_compressed_size, facts.total_uncompressed_size
        check_expansion(stored_bytes, unpacked_bytes, PARQUET_FREE_BYTES)
        path = self._paths[index]
        hides_size = facts.physical_type == "BYTE_ARRAY" and facts.has_dictionary_page
        # So small a column has no room for many values outside its dictionary.
        is_small = unpacked_bytes < _LENGTH_BYTES * facts.num_values
        return StoredColumn(
            index=index,
            name=path[0],
            offset=_offset(facts),
            stored_bytes=stored_bytes,
            unpacked_bytes=unpacked_bytes,
            memory_bytes=max(
                unpacked_bytes, facts.num_values * (self._widths[index] or _LENGTH_BYTES)
            ),
            codec=facts.compression.lower().replace("uncompressed", "none"),
            hides_size=hides_size,
            is_categories=hides_size and is_small and len(path) == 1,
        )


def _width_bytes(column: Any) -> int:
    """Of one value, or 0 where that varies."""
    is_fixed = column.physical_type == "FIXED_LEN_BYTE_ARRAY"
    return int(column.length) if is_fixed else _WIDTH_BYTES.get(column.physical_type, 0)


def _offset(facts: Any) -> int:
    return int(min(filter(None, (facts.dictionary_page_offset, facts.data_page_offset)), default=0))


@dataclass(frozen=True)
class RowGroup:
    index: int
    first_row: int
    rows: int
    size_bytes: int
    """Of all its columns, decompressed, as the footer claims."""


@dataclass(frozen=True)
class Part:
    """Row groups read in one go: one, some small ones, or all of a file that comes only whole."""

    file: DataFile
    groups: tuple[RowGroup, ...]

    @property
    def rows(self) -> int:
        return sum(group.rows for group in self.groups)


def parquet_file(
    file: DataFile,
    source: Any,
    metadata: Any = None,
    categories: Sequence[int] = (),
    small: bool = False,
) -> Any:
    """Pages are fetched as they are needed, so a huge row group takes no more memory. Where
    only `small` ones will be read, each column is fetched whole, which saves a copy.

    The columns with the numbers `categories` come as a dictionary and positions in it.
    """
    try:
        return pq.ParquetFile(
            source,
            metadata=metadata,
            read_dictionary=categories or None,
            buffer_size=0 if small else file.read_bytes,
            pre_buffer=False,
            **({"page_checksum_verification": True} if HAS_PAGE_CHECKSUMS else {}),
        )
    except ARROW_ERRORS as error:
        raise bad_footer(file, error) from None


def bad_footer(file: DataFile, error: Exception) -> DataError:
    fault = fault_of(file, error, "its footer")
    if not isinstance(fault, Damage):
        return fault.of(file.name)
    if _is_encrypted(file):
        return Unsupported("it is encrypted Parquet").of(file.name)
    return fault.at(file.name, max(file.size_bytes - _TAIL_BYTES, 0), 0)


def _is_encrypted(file: DataFile) -> bool:
    """pyarrow says so only in the text of an error."""
    with file.open() as stream:
        stream.seek(max(file.size_bytes - _TAIL_BYTES, 0))
        tail = stream.read(_TAIL_BYTES)
        if tail.endswith(b"PARE"):
            return True
        try:
            parsed_bytes = pq.read_metadata(stream).serialized_size
        except ARROW_ERRORS:
            return False
    return bool(int.from_bytes(tail[:4], "little") - parsed_bytes == _SIGNATURE_BYTES)


def _read(file: DataFile) -> tuple[Any, list[int], Any]:
    with opened(file) as source:
        parquet = parquet_file(file, source)
        try:
            schema, metadata = parquet.schema_arrow, parquet.metadata
            check_field_count(len(schema.names))
            # Some writers leave the file's own total at 0, and no reader goes by it.
            rows = [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]
            if min(rows, default=0) < 0:
                raise Damage(f"its footer declares a row group of {min(rows)} rows")
            if 0 in rows and sum(rows) < metadata.num_rows:
                raise Damage(f"it declares {metadata.num_rows} rows, and its groups {sum(rows)}")
        except ARROW_ERRORS as error:
            raise bad_footer(file, error) from None
    return schema, rows, metadata


def _add_storage(storage: Storage, file: DataFile, metadata: Any, groups: range) -> None:
    try:
        layout = Layout(metadata, file.size_bytes, lambda name: True)
        for group in groups:
            storage.add(layout.columns(group, layout.indices))
    except ARROW_ERRORS as error:
        raise bad_footer(file, error) from None


def whole_storage(files: Sequence[DataFile]) -> Storage:
    storage = Storage()
    for file, (_, rows, metadata) in zip(files, map_files(_read, files), strict=True):
        _add_storage(storage, file, metadata, range(len(rows)))
    return storage


class Footers:
    def __init__(self, files: Sequence[DataFile]) -> None:
        self.schemas = Schemas()
        self.row_groups: list[RowGroup] = []
        self.parts: list[Part] = []
        self.storage = Storage()
        """Of the first row groups, or of all if `storage_is_whole`."""
        self.storage_is_whole = True
        columns_left = _COLUMNS_AT_OPEN
        for file, (schema, rows, metadata) in zip(files, map_files(_read, files), strict=True):
            self.schemas.add(file, schema)
            self._add_groups(file, rows, metadata)
            groups = min(len(rows), math.ceil(max(columns_left, 0) / max(metadata.num_columns, 1)))
            if groups:
                _add_storage(self.storage, file, metadata, range(groups))
            columns_left -= groups * metadata.num_columns
            self.storage_is_whole &= groups == len(rows)

    def _add_groups(self, file: DataFile, rows: list[int], metadata: Any) -> None:
        sizes = (metadata.row_group(index).total_byte_size for index in range(len(rows)))
        groups = list(map(RowGroup, range(len(rows)), accumulate(rows, initial=0), rows, sizes))
        self.row_groups += groups
        filled = tuple(group for group in groups if group.rows)
        if file.is_seekable:
            self.parts += [Part(file, (group,)) for group in filled]
        elif filled:
            self.parts.append(Part(file, filled))
