"""A dataset of Parquet files. Columns that hold pictures are decoded."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from feedrate.datasets import remote
from feedrate.datasets.base import CHUNK_BYTES, CHUNK_IMAGES, Chunk, Dataset, Found
from feedrate.datasets.blocks import Block
from feedrate.datasets.columns import Column, stacked
from feedrate.datasets.images import decode_image, is_deep_png
from feedrate.datasets.limits import Damage, damaged
from feedrate.datasets.options import ReadOptions
from feedrate.datasets.parquet.arrow import describe, to_column
from feedrate.datasets.parquet.footers import (
    ARROW_ERRORS,
    Footers,
    RowGroup,
    column_chunks,
    opened,
    start_offset,
)
from feedrate.datasets.parquet.partitions import partition_types, partition_values
from feedrate.datasets.sniff import image_kind
from feedrate.datasets.storage import READ_BYTES
from feedrate.datasets.tally import Tally
from feedrate.model.dataset import DatasetInfo, Field

# Dictionary and run-length encoding hide the true size of rows, so their count is bounded too.
_CHUNK_ROWS = 8192
# Formats whose first bytes will not start other data by chance.
_IMAGE_KINDS = ("png", "jpeg", "webp")


class ParquetDataset(Dataset):
    format = "parquet"
    declares_fields = True

    def __init__(self, found: Found) -> None:
        super().__init__(found)
        self.footers = Footers(found.files)
        self.records = sum(group.rows for group in self.footers.row_groups)
        if not self.records:
            raise self.empty()
        self.types = dict(self.footers.types)
        for name, type_name in partition_types(found.files).items():
            self.types.setdefault(name, pa.type_for_alias(type_name))
        self.images: dict[str, str] = {}
        """The columns that hold pictures, with the kind of each."""
        self._last_footer: tuple[str, Any] = ("", None)
        self.fields = self._declare()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_last_footer": ("", None)}

    def info(self) -> DatasetInfo:
        groups, codecs = len(self.footers.row_groups), sorted(self.footers.codecs)
        return replace(super().info(), row_groups=groups, compression=codecs)

    def parts(self) -> Sequence[RowGroup]:
        return [group for group in self.footers.row_groups if group.rows]

    def chunks(self, part: RowGroup, options: ReadOptions) -> Iterator[Chunk]:
        file, done = part.file, 0
        path, footer = self._last_footer
        # Parsing the footer again for each of its row groups would take quadratic time.
        with opened(file, footer if path == file.path else None) as parquet:
            self._last_footer = (file.path, parquet.metadata)
            offset = 0
            try:
                stored = list(column_chunks(parquet, part.index))
                offset = min((start_offset(column) for _, column in stored), default=0)
                wanted = [(name, column) for name, column in stored if options.selects(name)]
                size_bytes = sum(column.total_uncompressed_size for _, column in wanted)
                pictures = any(name in self.images for name, _ in wanted)
                rows = CHUNK_BYTES * part.rows // max(size_bytes, 1)
                rows = max(1, min(rows, CHUNK_IMAGES if pictures else _CHUNK_ROWS))
                # By number, because pyarrow takes a dot in a name for a path into a struct.
                indices = [i for i, (name, _) in enumerate(stored) if options.selects(name)]
                batches = parquet.reader.iter_batches(rows, [part.index], indices, False)
                for batch in batches:
                    first = part.first_row + done
                    yield Chunk(
                        file, range(first, first + len(batch)), [offset] * len(batch), batch
                    )
                    done += len(batch)
                if done != part.rows:
                    raise Damage(f"it has {done} rows where the footer declares {part.rows}")
            except (*ARROW_ERRORS, IndexError) as error:
                reason = remote.scrub(f"row group {part.index} is corrupt ({error})", file.path)
                raise damaged(file.name, offset, part.first_row + done, reason) from None

    def stored_pieces(self, part: RowGroup, options: ReadOptions) -> Iterator[bytes]:
        """The bytes of the selected columns, as they lie in the file."""
        path, footer = self._last_footer
        with opened(part.file, footer if path == part.file.path else None) as parquet:
            self._last_footer = (part.file.path, parquet.metadata)
            columns = [c for name, c in column_chunks(parquet, part.index) if options.selects(name)]
        with part.file.open() as stream:
            for column in columns:
                stream.seek(start_offset(column))
                for left_bytes in range(column.total_compressed_size, 0, -READ_BYTES):
                    yield stream.read(min(left_bytes, READ_BYTES))

    def decode(self, chunk: Chunk, options: ReadOptions) -> Block:
        stored = dict(zip(chunk.items.schema.names, chunk.items.columns, strict=True))
        folders = partition_values(chunk.file)
        columns = {}
        for field in self.fields:
            if not options.selects(name := field.name):
                continue
            try:
                array = stored.get(name)
                if array is None or pa.types.is_null(array.type):
                    array = self._constant(name, folders.get(name), len(chunk))
                columns[name] = self._column(chunk, name, array, options.decode)
            except ARROW_ERRORS as error:
                raise chunk.damaged(0, f"the column {name!r} is unreadable ({error})") from None
        return Block(len(chunk), columns)

    def scan(self, chunks: Iterable[Chunk]) -> DatasetInfo:
        gaps: set[str] = set()
        pictures = Tally()
        for chunk in chunks:
            batch, folders = chunk.items, partition_values(chunk.file)
            stored = dict(zip(batch.schema.names, batch.columns, strict=True))
            gaps |= {name for name, array in stored.items() if array.null_count}
            gaps |= {n for n in self.types if n not in stored and folders.get(n) is None}
            for field in self.fields:
                if field.name in self.images and field.shape is None and field.name in stored:
                    cells = stored[field.name].to_pylist()
                    for cell, image in zip(
                        cells, chunk.decoded(field.name, cells, _picture), strict=True
                    ):
                        if isinstance(image, np.ndarray):
                            seen = replace(field, type=image.dtype.name, shape=image.shape)
                            pictures.add(replace(seen, encoding=image_kind(cell)), 1, 0)
        seen_fields = {field.name: field for field in pictures.fields()}
        fields = [
            replace(seen_fields.get(f.name, f), optional=f.name in gaps, share=f.share)
            for f in self.fields
        ]
        return replace(self.info(), fields=fields)

    def _constant(self, name: str, text: str | None, rows: int) -> Any:
        if text is None:
            return pa.nulls(rows, self.types[name])
        return pa.repeat(text, rows).cast(self.types[name])

    def _column(self, chunk: Chunk, name: str, array: Any, decode: bool) -> Column:
        if decode and name in self.images:
            return stacked(chunk.decoded(name, array.to_pylist(), _picture))
        return to_column(array)

    def _declare(self) -> list[Field]:
        fields = []
        pictures = self._first_pictures()
        for name, kind in self.types.items():
            type_name, shape = describe(kind)
            field = self._field(name, type_name, shape)
            if name in pictures:
                self.images[name], type_name = pictures[name]
                field = replace(field, type=type_name, shape=None, encoding=self.images[name])
            fields.append(field)
        return fields

    def _field(self, name: str, type_name: str, shape: tuple[int | None, ...]) -> Field:
        total_bytes = sum(self.footers.stored_bytes.values())
        return Field(
            name=name,
            type=type_name,
            shape=shape,
            optional=False if name in self.footers.required else None,
            share=self.footers.stored_bytes[name] / total_bytes if total_bytes else None,
        )

    def _first_pictures(self) -> dict[str, tuple[str, str]]:
        """The kind and the pixel type of each binary column whose first value is a picture."""
        binary = [n for n, kind in self.types.items() if kind in (pa.binary(), pa.large_binary())]
        if not binary:
            return {}
        chunk = next(
            self.chunks(self.parts()[0], ReadOptions(fields=tuple(map(re.escape, binary))))
        )
        found = {}
        for name, array in zip(chunk.items.schema.names, chunk.items.columns, strict=True):
            first = next((cell.as_py() for cell in array if cell.is_valid), b"")
            if (kind := image_kind(first)) and kind in _IMAGE_KINDS:
                found[name] = (kind, "uint16" if is_deep_png(first) else "uint8")
        return found


def _picture(cell: bytes) -> Any:
    """Nothing declares the column to be pictures, so other bytes in it are no error."""
    return decode_image(cell) if image_kind(cell) in _IMAGE_KINDS else cell
