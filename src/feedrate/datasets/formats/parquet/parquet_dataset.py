"""A dataset of Parquet files, whose parts are their row groups."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from feedrate.datasets.arrow.reading import ARROW_ERRORS, opened
from feedrate.datasets.arrow.table_dataset import TableDataset
from feedrate.datasets.format import (
    TABLE_BYTES,
    TABLE_ROWS,
    Chunk,
    ColumnarDataset,
    Found,
)
from feedrate.datasets.formats.parquet import int96
from feedrate.datasets.formats.parquet.footers import (
    Footers,
    Layout,
    Part,
    RowGroup,
    Storage,
    bad_footer,
    parquet_file,
    whole_storage,
)
from feedrate.datasets.formats.parquet.row_groups import GroupReader, stored_columns
from feedrate.datasets.options import ReadOptions
from feedrate.datasets.storage import DataFile
from feedrate.model.dataset import DatasetInfo, Field

# Or twice the threads that read at once. A footer can take megabytes.
_LAYOUTS_KEPT = 16


class ParquetDataset(TableDataset, ColumnarDataset):
    format = "parquet"

    def __init__(self, found: Found) -> None:
        self.footers = Footers(found.files)
        super().__init__(found, self.footers.schemas.types)
        self.records = sum(group.rows for group in self.footers.row_groups)
        if not self.records:
            raise self.empty()
        self._layouts: dict[object, tuple[Layout, Any]] = {}
        """Of the files read last. A `threading.local` would be emptied after each of TensorFlow's
        callbacks, at a point where freeing a layout aborts the process."""
        self.fields = self._declare(self.footers.schemas.required)
        if self.footers.storage_is_whole:
            self.fields = _with_shares(self.fields, self.footers.storage)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_layouts": {}}

    def info(self) -> DatasetInfo:
        groups, codecs = len(self.footers.row_groups), sorted(self.footers.storage.codecs)
        return replace(super().info(), row_groups=groups, compression=codecs)

    def complete(self, info: DatasetInfo) -> DatasetInfo:
        if self.footers.storage_is_whole:
            return info
        storage = whole_storage(self.files)
        fields = _with_shares(info.fields, storage)
        return replace(info, fields=fields, compression=sorted(storage.codecs))

    def parts(self) -> Sequence[Part]:
        return self.footers.parts

    def bundle(self, parts: Sequence[Part]) -> Iterator[Part]:
        """Small neighbours on a disk are read in one go: opening the file costs a fifth of each."""
        if self.packed or self.files[0].is_remote:
            yield from parts
            return
        file, held, rows, size_bytes = parts[0].file, list[RowGroup](), 0, 0
        for part in parts:
            (group,) = part.groups
            follows = part.file is file and held and held[0].first_row + rows == group.first_row
            fits = rows + group.rows <= TABLE_ROWS and size_bytes + group.size_bytes <= TABLE_BYTES
            if held and not (follows and fits):
                yield Part(file, tuple(held))
                held, rows, size_bytes = [], 0, 0
            file, rows, size_bytes = part.file, rows + group.rows, size_bytes + group.size_bytes
            held.append(group)
        yield Part(file, tuple(held))

    def chunks(self, part: Part, options: ReadOptions) -> Iterator[Chunk]:
        with opened(part.file) as source:
            layout, metadata = self._layout(part.file, source, options)
            reader = GroupReader(part.file, source, layout, metadata, self.packed)
            yield from reader.chunks(part.groups, options)

    def stored_ranges(self, part: Part, options: ReadOptions) -> list[tuple[int, int]]:
        with opened(part.file) as source:
            layout, _ = self._layout(part.file, source, options)
        columns = stored_columns(part.file, layout, part.groups[0], layout.indices)
        return [(column.offset, column.stored_bytes) for column in columns]

    def _layout(self, file: DataFile, source: Any, options: ReadOptions) -> tuple[Layout, Any]:
        """That of the selected columns, and the footer to read by."""
        # Parsing a footer again for each of its row groups would take quadratic time. A forked
        # process must not take over a layout that a thread of its parent had locked.
        if (known := self._layouts.get(key := (file, options.fields, os.getpid()))) is None:
            try:
                metadata = parquet_file(file, source).metadata
                known = Layout(metadata, file.size_bytes, options.selects), int96.as_bytes(metadata)
            except ARROW_ERRORS as error:
                raise bad_footer(file, error) from None
            if len(self._layouts) >= max(_LAYOUTS_KEPT, 2 * options.workers):
                self._layouts.clear()
            self._layouts[key] = known
        return known


def _with_shares(fields: list[Field], storage: Storage) -> list[Field]:
    total_bytes = sum(storage.stored_bytes[field.name] for field in fields)
    if not total_bytes:
        return fields
    return [replace(f, share=storage.stored_bytes[f.name] / total_bytes) for f in fields]
