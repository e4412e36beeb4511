"""What the footers of a dataset's files say, together: one schema, and the row groups."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from feedrate.datasets import remote
from feedrate.datasets.limits import (
    MAX_SCHEMA_DEPTH,
    Damage,
    check_field_count,
    damaged,
)
from feedrate.datasets.parquet.stored import Layout, Storage
from feedrate.datasets.storage import DataFile, map_files
from feedrate.errors import DataError

# pyarrow reports damage as any of these; a name that is not UTF-8 is a ValueError.
ARROW_ERRORS = (pa.ArrowException, OSError, ValueError, OverflowError, IndexError, Damage)
HAS_PAGE_CHECKSUMS = int(pa.__version__.partition(".")[0]) >= 15
# Stored columns to look at on opening: some 50 ms of work. A large dataset has millions.
_COLUMNS_AT_OPEN = 2000


@dataclass(frozen=True)
class RowGroup:
    file: DataFile
    index: int
    first_row: int
    rows: int


@contextmanager
def opened(file: DataFile, metadata: Any = None) -> Iterator[Any]:
    """Pages are fetched as they are needed, so a huge row group takes no more memory."""
    with file.open(read_ahead=False) as stream:
        try:
            source = stream if remote.is_url(file.path) else pa.OSFile(file.path)
            parquet = pq.ParquetFile(
                source,
                metadata=metadata,
                buffer_size=file.read_bytes,
                pre_buffer=False,
                **({"page_checksum_verification": True} if HAS_PAGE_CHECKSUMS else {}),
            )
        except ARROW_ERRORS as error:
            raise bad_footer(file, error) from None
        with source:
            yield parquet


def bad_footer(file: DataFile, error: Exception) -> DataError:
    reason = f"its footer is cut off or corrupt ({remote.reason(error, file.path)})"
    # The last 8 bytes are the footer's length and the magic word.
    return damaged(file.name, max(file.size_bytes - 8, 0), 0, reason)


def _read(file: DataFile) -> tuple[Any, list[int], Any]:
    with opened(file) as parquet:
        try:
            schema, metadata = parquet.schema_arrow, parquet.metadata
            check_field_count(len(schema.names))
            rows = [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]
            if sum(rows) != metadata.num_rows or min(rows, default=0) < 0:
                raise Damage(f"it declares {metadata.num_rows} rows, and its groups {sum(rows)}")
        except ARROW_ERRORS as error:
            raise bad_footer(file, error) from None
    return schema, rows, metadata


def _add_storage(storage: Storage, file: DataFile, metadata: Any, groups: range) -> None:
    try:
        layout = Layout(metadata, file.size_bytes)
        for group in groups:
            storage.add(layout.columns(group, lambda name: True))
    except ARROW_ERRORS as error:
        raise bad_footer(file, error) from None


def whole_storage(files: Sequence[DataFile]) -> Storage:
    storage = Storage()
    for file, (_, rows, metadata) in zip(files, map_files(_read, files), strict=True):
        _add_storage(storage, file, metadata, range(len(rows)))
    return storage


class Footers:
    def __init__(self, files: Sequence[DataFile]) -> None:
        self.types: dict[str, Any] = {}
        self.required: set[str] = set()
        """The columns that every file has, and declares free of nulls."""
        self.row_groups: list[RowGroup] = []
        self.storage = Storage()
        """Of the first row groups, or of all if `storage_is_whole`."""
        self.storage_is_whole = True
        columns_left = _COLUMNS_AT_OPEN
        origins: dict[str, DataFile] = {}
        previous = None
        for file, (schema, rows, metadata) in zip(files, map_files(_read, files), strict=True):
            if previous is None or not schema.equals(previous):
                required = {field.name for field in schema if not field.nullable}
                self.required = required if previous is None else self.required & required
                self._unify(file, schema, origins)
                previous = schema
            first_row = 0
            for index, count in enumerate(rows):
                self.row_groups.append(RowGroup(file, index, first_row, count))
                first_row += count
            groups = min(len(rows), math.ceil(max(columns_left, 0) / max(metadata.num_columns, 1)))
            if groups:
                _add_storage(self.storage, file, metadata, range(groups))
            columns_left -= groups * metadata.num_columns
            self.storage_is_whole &= groups == len(rows)

    def _unify(self, file: DataFile, schema: Any, origins: dict[str, DataFile]) -> None:
        if repeated := [name for name, count in Counter(schema.names).items() if count > 1]:
            raise DataError(f"{file.name} has two columns named {repeated[0]!r}. Rename one.")
        for field in schema:
            known = self.types.get(field.name)
            try:
                essence = _essence(field.type)
            except Damage as damage:
                raise bad_footer(file, damage) from None
            if known is None or pa.types.is_null(known):
                self.types[field.name], origins[field.name] = field.type, file
            elif not pa.types.is_null(field.type) and essence != _essence(known):
                if (filled := _filled(known, field.type)) is None:
                    raise DataError(
                        f"The column {field.name!r} is {known} in {origins[field.name].name} but "
                        f"{field.type} in {file.name}. Rewrite one of them, or read them apart."
                    )
                self.types[field.name] = filled


def has_null_type(kind: Any) -> bool:
    """A writer that saw only empty lists or missing members gives them the type null."""
    children = (kind.field(index).type for index in range(kind.num_fields))
    return bool(pa.types.is_null(kind)) or any(map(has_null_type, children))


def _filled(one: Any, other: Any) -> Any:
    """The type of both, if they differ only where one of them has the type null."""
    if not (has_null_type(one) or has_null_type(other)):
        return None
    try:
        return pa.unify_schemas([pa.schema({"": one}), pa.schema({"": other})]).types[0]
    except pa.ArrowException:
        return None


def _essence(kind: Any, depth: int = 0) -> object:
    """A type without what does not change its values: nullability, offset width, item names."""
    if depth > MAX_SCHEMA_DEPTH:
        raise Damage(f"a type nests deeper than the limit of {MAX_SCHEMA_DEPTH}")
    if pa.types.is_dictionary(kind):
        return _essence(kind.value_type, depth + 1)
    if pa.types.is_map(kind):
        return "map", _essence(kind.key_type, depth + 1), _essence(kind.item_type, depth + 1)
    if pa.types.is_struct(kind):
        return {field.name: _essence(field.type, depth + 1) for field in kind}
    if is_list(kind):
        return "list", getattr(kind, "list_size", None), _essence(kind.value_type, depth + 1)
    return str(kind).removeprefix("large_").removesuffix("_view")


def is_list(kind: Any) -> bool:
    types = pa.types
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))
