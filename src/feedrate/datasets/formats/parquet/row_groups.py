"""Read the row groups of one open file, in chunks large enough to be cheap and of bounded size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from feedrate.datasets.arrow.reading import ARROW_ERRORS, fault_of
from feedrate.datasets.faults import Damage, Unsupported
from feedrate.datasets.format import (
    CHUNK_BYTES,
    CHUNK_IMAGES,
    TABLE_BYTES,
    TABLE_ROWS,
    Chunk,
    same_offset,
)
from feedrate.datasets.formats.parquet.footers import (
    JOINS_ROW_GROUPS,
    Layout,
    RowGroup,
    StoredColumn,
    bad_footer,
    parquet_file,
)
from feedrate.datasets.options import ReadOptions
from feedrate.datasets.storage import DataFile

# A dictionary hides the size of its values, so a row group with one starts with this few rows.
_PROBE_ROWS = 16
# Decoded rows may take this much before chunks are made shorter.
_MOST_CHUNK_BYTES = 2 * TABLE_BYTES


@dataclass(frozen=True)
class _Plan:
    size_bytes: int
    """Of the selected columns, decompressed."""
    chunk_rows: int
    categories: list[int]
    """The columns to take as a dictionary and positions in it."""
    hides_size: bool
    is_packed: bool


def stored_columns(file: DataFile, layout: Layout, group: RowGroup) -> list[StoredColumn]:
    try:
        return layout.columns(group.index)
    except ARROW_ERRORS as error:
        raise bad_footer(file, error) from None


@dataclass(frozen=True)
class GroupReader:
    file: DataFile
    source: Any
    layout: Layout
    metadata: Any
    """The footer to read by."""
    packed: set[str]
    """The columns whose cells grow many times over when they are decoded."""

    def chunks(self, groups: Sequence[RowGroup], options: ReadOptions) -> Iterator[Chunk]:
        if len(groups) > 1 and self.layout.indices and (whole := self._as_one(groups)):
            yield whole
        else:
            for group in groups:
                yield from self._in_turn(group, options)

    def _plan(self, groups: Sequence[RowGroup]) -> _Plan:
        layout, rows = self.layout, sum(group.rows for group in groups)
        # Asking the footer about each column costs a fifth of reading a small row group.
        asked = () if layout.row_bytes else groups
        columns = [c for group in asked for c in stored_columns(self.file, layout, group)]
        size_bytes = sum(c.unpacked_bytes for c in columns) or (layout.row_bytes or 0) * rows
        is_packed = any(column.name in self.packed for column in columns)
        # The calls that a chunk costs go by its columns.
        most_bytes = (
            CHUNK_BYTES if is_packed else min(CHUNK_BYTES * len(layout.indices), TABLE_BYTES)
        )
        most_rows = CHUNK_IMAGES if is_packed else TABLE_ROWS
        plain = {c.index for c in columns if not c.is_categories or c.name in self.packed}
        return _Plan(
            size_bytes=size_bytes,
            chunk_rows=max(1, min(most_bytes * rows // size_bytes, most_rows))
            if size_bytes
            else most_rows,
            categories=sorted({column.index for column in columns} - plain),
            hides_size=any(column.hides_size and column.index in plain for column in columns),
            is_packed=is_packed,
        )

    def _as_one(self, groups: Sequence[RowGroup]) -> Chunk | None:
        """None if they are too large, or if one is at fault: reading them in turn shows which."""
        rows, indices = [group.rows for group in groups], [group.index for group in groups]
        if sum(rows) > TABLE_ROWS or not JOINS_ROW_GROUPS:
            return None
        plan = self._plan(groups)
        if plan.hides_size or plan.chunk_rows < sum(rows):
            return None
        reader = parquet_file(self.file, self.source, self.metadata, plan.categories, True).reader
        try:
            batch, *others = reader.iter_batches(sum(rows), indices, self.layout.indices, False)
            if others:
                # Each group's dictionary ends a batch.
                (batch,) = pa.Table.from_batches([batch, *others]).combine_chunks().to_batches()
        except ARROW_ERRORS:
            return None
        if len(batch) != sum(rows):
            return None
        numbers = range(groups[0].first_row, groups[0].first_row + len(batch))
        offsets = same_offset(self.layout.offset(indices[0]), len(batch))
        return Chunk(self.file, numbers, offsets, batch, plan.size_bytes)

    def _in_turn(self, group: RowGroup, options: ReadOptions) -> Iterator[Chunk]:
        file, layout, plan, done = self.file, self.layout, self._plan([group]), 0
        rows = min(plan.chunk_rows, _PROBE_ROWS) if plan.hides_size else plan.chunk_rows
        # The other readers can get only a few chunks ahead, so a long group's columns are shared
        # among pyarrow's threads.
        is_long = group.rows > plan.chunk_rows * (options.workers + 1)
        threads = is_long and options.requests > 1 and not (plan.is_packed or file.is_remote)
        reader = parquet_file(file, self.source, self.metadata, plan.categories).reader
        try:
            for batch in reader.iter_batches(rows, [group.index], layout.indices, threads):
                if plan.hides_size:
                    fitting = _MOST_CHUNK_BYTES * len(batch) // max(batch.nbytes, 1)
                    reader.set_batch_size(max(1, min(plan.chunk_rows, fitting)))
                numbers = range(group.first_row + done, group.first_row + done + len(batch))
                offsets = same_offset(layout.offset(group.index), len(batch))
                yield Chunk(
                    file, numbers, offsets, batch, plan.size_bytes * len(batch) // group.rows
                )
                done += len(batch)
            if done != group.rows:
                raise Damage(
                    f"row group {group.index} has {done} rows, and the footer says {group.rows}"
                )
        except ARROW_ERRORS as error:
            fault = fault_of(file, error, f"row group {group.index}")
            columns = stored_columns(file, layout, group)
            if isinstance(fault, Damage) and any(column.codec == "lzo" for column in columns):
                fault = Unsupported("it is compressed with LZO, which pyarrow lacks")
            raise fault.at(file.name, layout.offset(group.index), group.first_row + done) from None
