"""Read the row groups of one open file, in chunks large enough to be cheap and of bounded size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import pyarrow as pa

from feedrate.agent.errors import FeedrateError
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
    categories: dict[int, str]
    """The columns to take as a dictionary and positions in it, by number and name."""
    hides_size: bool
    is_packed: bool


def stored_columns(
    file: DataFile, layout: Layout, group: RowGroup, indices: list[int]
) -> list[StoredColumn]:
    try:
        return layout.columns(group.index, indices)
    except ARROW_ERRORS as error:
        raise bad_footer(file, error) from None


class GroupReader:
    """Each group is read by itself. Across groups, one bad page header would shift a column."""

    def __init__(
        self, file: DataFile, source: Any, layout: Layout, metadata: Any, packed: set[str]
    ) -> None:
        """The cells of the columns `packed` grow many times over when they are decoded."""
        self._file, self._layout, self._packed = file, layout, packed
        self._opened = cache(partial(parquet_file, file, source, metadata))

    def chunks(self, groups: Sequence[RowGroup], options: ReadOptions) -> Iterator[Chunk]:
        """Groups that are each one small chunk are joined, which saves their turns in a queue."""
        held: list[Chunk] = []
        try:
            for group in groups:
                for chunk in self._of_group(group, options):
                    if not (len(chunk) == group.rows and self._joins(held, chunk)):
                        yield from _joined(held)
                        held = []
                    held.append(chunk)
                    if len(chunk) < group.rows:
                        yield held.pop()
        except FeedrateError:
            yield from _joined(held)
            raise
        yield from _joined(held)

    def _joins(self, held: list[Chunk], chunk: Chunk) -> bool:
        if not held or self._packed or not self._layout.indices:
            return False
        size_bytes = sum(each.items.get_total_buffer_size() for each in (*held, chunk))
        fits = (
            size_bytes <= TABLE_BYTES and chunk.numbers.stop - held[0].numbers.start <= TABLE_ROWS
        )
        return bool(fits and chunk.items.schema.equals(held[0].items.schema))

    def _of_group(self, group: RowGroup, options: ReadOptions) -> Iterator[Chunk]:
        file, layout, plan, done = self._file, self._layout, self._plan(group), 0
        rows = min(plan.chunk_rows, _PROBE_ROWS) if plan.hides_size else plan.chunk_rows
        # The other readers can get only a few chunks ahead, so a long group's columns are shared
        # among pyarrow's threads.
        is_long = group.rows > plan.chunk_rows * (options.workers + 1)
        threads = is_long and options.requests > 1 and not (plan.is_packed or file.is_remote)
        is_small = group.rows <= rows and group.size_bytes <= TABLE_BYTES
        reader = self._opened(tuple(plan.categories), is_small).reader
        try:
            for batch in reader.iter_batches(rows, [group.index], layout.indices, threads):
                if plan.hides_size:
                    fitting = _MOST_CHUNK_BYTES * len(batch) // max(batch.nbytes, 1)
                    reader.set_batch_size(max(1, min(plan.chunk_rows, fitting)))
                # pyarrow checks a position in a dictionary only when it looks the value up.
                for name in plan.categories.values():
                    batch.column(name).validate(full=True)
                numbers = range(group.first_row + done, group.first_row + done + len(batch))
                offsets = same_offset(layout.offset(group.index), len(batch))
                size_bytes = plan.size_bytes * len(batch) // group.rows
                yield Chunk(file, numbers, offsets, batch, size_bytes)
                done += len(batch)
            if done != group.rows:
                raise Damage(
                    f"row group {group.index} has {done} rows, and the footer says {group.rows}"
                )
        except ARROW_ERRORS as error:
            fault = fault_of(file, error, f"row group {group.index}")
            columns = stored_columns(file, layout, group, layout.indices)
            if isinstance(fault, Damage) and any(column.codec == "lzo" for column in columns):
                fault = Unsupported("it is compressed with LZO, which pyarrow lacks")
            raise fault.at(file.name, layout.offset(group.index), group.first_row + done) from None

    def _plan(self, group: RowGroup) -> _Plan:
        layout = self._layout
        # Asking the footer about every column would cost a fifth of reading a small row group.
        columns = stored_columns(self._file, layout, group, layout.varying)
        fixed_bytes = layout.fixed_bytes * group.rows
        memory_bytes = fixed_bytes + sum(column.memory_bytes for column in columns)
        is_packed = any(column.name in self._packed for column in columns)
        # The calls that a chunk costs go by its columns.
        most_bytes = (
            CHUNK_BYTES if is_packed else min(CHUNK_BYTES * len(layout.indices), TABLE_BYTES)
        )
        fitting = most_bytes * group.rows // memory_bytes if memory_bytes else TABLE_ROWS
        categories = {
            c.index: c.name for c in columns if c.is_categories and c.name not in self._packed
        }
        return _Plan(
            size_bytes=fixed_bytes + sum(column.unpacked_bytes for column in columns),
            chunk_rows=max(1, min(fitting, CHUNK_IMAGES if is_packed else TABLE_ROWS)),
            categories=categories,
            hides_size=sum(column.hides_size for column in columns) > len(categories),
            is_packed=is_packed,
        )


def _joined(chunks: list[Chunk]) -> list[Chunk]:
    if len(chunks) < 2:
        return chunks
    first = chunks[0]
    try:
        (batch,) = pa.Table.from_batches([c.items for c in chunks]).combine_chunks().to_batches()
    except ARROW_ERRORS:
        # Such as dictionaries that together outgrow the type of their positions.
        return chunks
    numbers = range(first.numbers.start, chunks[-1].numbers.stop)
    offsets = same_offset(first.offsets[0], len(batch))
    return [Chunk(first.file, numbers, offsets, batch, sum(c.size_bytes for c in chunks))]
