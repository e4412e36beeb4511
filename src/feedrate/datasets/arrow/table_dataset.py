"""A dataset whose chunks are Arrow record batches, with the two things that no file declares.

Those are the columns that exist only in folder names, as in `year=2024/part-0.parquet`, and the
columns that hold pictures, which are decoded.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from feedrate.datasets.arrow.conversion import describe, to_column
from feedrate.datasets.arrow.reading import ARROW_ERRORS, fault_of
from feedrate.datasets.columns import Block, Column, stacked
from feedrate.datasets.decoders.images import decode_alike, decode_image, describe_image
from feedrate.datasets.format import CHUNK_IMAGES, Chunk, Dataset, Found, Tally
from feedrate.datasets.options import ReadOptions
from feedrate.datasets.signatures import image_kind
from feedrate.datasets.storage import DataFile
from feedrate.model.dataset import DatasetInfo, Field

# How far to look for a column's first value, without slowing the opening of a dataset.
_CHUNKS_SEARCHED = 16

# Hive's name for the folder of the rows whose value is null.
_NULL = "__HIVE_DEFAULT_PARTITION__"
# Only a number that would be written back the same way: 007 is a code. 18 digits fit in 64 bits.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")

# Formats whose first bytes will not start other data by chance.
_IMAGE_KINDS = ("png", "jpeg", "webp")


class TableDataset(Dataset):
    """A subclass writes `chunks`, and sets `fields` from `_declare` once that works."""

    declares_fields = True

    def __init__(self, found: Found, types: dict[str, Any]) -> None:
        super().__init__(found)
        self.types = dict(types)
        for name, type_name in _partition_types(found.files).items():
            self.types.setdefault(name, pa.type_for_alias(type_name))
        self.packed: set[str] = set()
        """The columns whose cells are encoded pictures or arrays."""
        self._undeclared: set[str] = set()
        """Those of them whose type and shape only the cells show."""

    def decodes_quickly(self, options: ReadOptions) -> bool:
        return not (options.decode and any(map(options.selects, self.packed)))

    def decode(self, chunk: Chunk, options: ReadOptions) -> Block:
        stored = dict(zip(chunk.items.schema.names, chunk.items.columns, strict=True))
        folders = partition_values(chunk.file)
        columns = {}
        names = [field.name for field in self.fields]
        late = () if self.declares_fields else [name for name in stored if name not in self.types]
        for name in filter(options.selects, [*names, *late]):
            try:
                array = stored.get(name)
                if array is None or (pa.types.is_null(array.type) and name not in late):
                    array = self._constant(name, folders.get(name), len(chunk))
                elif self.declares_fields and _is_list_of_nulls(array.type):
                    array = array.cast(self.types[name])
                columns[name] = self._column(chunk, name, array, options)
            except ARROW_ERRORS as error:
                fault = fault_of(chunk.file, error, "a value")
                raise chunk.error(0, fault.within(f"in the column {name!r}")) from None
        return Block(len(chunk), columns)

    def scan(self, chunks: Iterable[Chunk]) -> DatasetInfo:
        gaps: set[str] = set()
        pictures = Tally()
        for chunk in chunks:
            batch, folders = chunk.items, partition_values(chunk.file)
            stored = dict(zip(batch.schema.names, batch.columns, strict=True))
            gaps |= {name for name, array in stored.items() if array.null_count}
            gaps |= {n for n in self.types if n not in stored and folders.get(n) is None}
            for name in self._undeclared & set(stored):
                _count_pictures(pictures, chunk, name, stored[name].to_pylist())
        seen = {field.name: field for field in pictures.fields()}
        fields = [
            replace(seen.get(field.name, field), optional=field.name in gaps, share=field.share)
            for field in self.fields
        ]
        return replace(self.info(), fields=fields)

    def _constant(self, name: str, text: str | None, rows: int) -> Any:
        if text is None:
            return pa.nulls(rows, self.types[name])
        return pa.repeat(text, rows).cast(self.types[name])

    def _column(self, chunk: Chunk, name: str, array: Any, options: ReadOptions) -> Column:
        if options.decode and name in self.packed:
            cells = array.to_pylist()
            alike = decode_alike(list(map(_picture_bytes, cells))) if options.batch_size else None
            if alike is not None:
                return alike
            return stacked(chunk.decoded(name, cells, _decode_cell), options)
        return to_column(array, self.types[name] if self.declares_fields else None)

    def _declare(self, required: Collection[str] = ()) -> list[Field]:
        pictures = self._first_pictures()
        self.packed = self._undeclared = set(pictures)
        fields = []
        for name, kind in self.types.items():
            type_name, shape = describe(kind)
            field = pictures.get(name) or Field(name=name, type=type_name, shape=shape)
            optional = False if name in required else None
            fields.append(replace(field, optional=optional))
        return fields

    def _first_pictures(self) -> dict[str, Field]:
        """The columns that have pictures among their first values that are not null."""
        unseen = {name for name, kind in self.types.items() if _may_hold_pictures(kind)}
        only_those, pictures = ReadOptions(fields=tuple(map(re.escape, unseen))), Tally()
        for chunk in islice(self.all_chunks(only_those), _CHUNKS_SEARCHED if unseen else 0):
            for name, array in zip(chunk.items.schema.names, chunk.items.columns, strict=True):
                if name in unseen and array.null_count < len(array):
                    unseen.remove(name)
                    first = array.is_valid().index(True).as_py()
                    cells = array[first : first + CHUNK_IMAGES].to_pylist()
                    _count_pictures(pictures, chunk, name, [None] * first + cells)
            if not unseen:
                break
        return {field.name: field for field in pictures.fields()}


def partition_values(file: DataFile) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in file.relative.split("/")[:-1])
    return {
        unquote(name): None if value == _NULL else unquote(value)
        for name, equals, value in pairs
        if name and equals
    }


def _partition_types(files: Sequence[DataFile]) -> dict[str, str]:
    types: dict[str, str] = {}
    for file in files:
        for name, value in partition_values(file).items():
            if value is not None and not _INTEGER.fullmatch(value):
                types[name] = "string"
            types.setdefault(name, "int64")
    return types


def _is_list_of_nulls(kind: Any) -> bool:
    return bool(kind.num_fields) and describe(kind)[0] == "null"


def _may_hold_pictures(kind: Any) -> bool:
    """Binary, or the struct of `bytes` and `path` in which Hugging Face stores a picture."""
    if pa.types.is_struct(kind) and {field.name for field in kind} == {"bytes", "path"}:
        kind = kind.field("bytes").type
    return str(kind) in ("binary", "large_binary", "binary_view")


def _count_pictures(tally: Tally, chunk: Chunk, name: str, cells: list[Any]) -> None:
    pictures = [_picture_bytes(cell) for cell in cells]
    for form in filter(None, chunk.decoded(name, pictures, partial(describe_image, name))):
        tally.add(form, 1, 0)


def _decode_cell(cell: Any) -> Any:
    """Anything else in the column is no error, and is delivered as it is."""
    picture = _picture_bytes(cell)
    return cell if picture is None else decode_image(picture)


def _picture_bytes(cell: Any) -> bytes | None:
    data: bytes | None = cell["bytes"] if isinstance(cell, dict) else cell
    return data if data and image_kind(data) in _IMAGE_KINDS else None
