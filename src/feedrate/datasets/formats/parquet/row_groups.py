"""Read the row groups of one open file, in chunks large enough to be cheap and of bounded size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import pyarrow as pa

from feedrate.agent.errors import DamageError, UnsupportedError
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
    def __init__(
        self, file: DataFile, source: Any, layout: Layout, metadata: Any, packed: set[str]
    ) -> None:
        """The cells of the columns `packed` grow many times over when they are decoded."""
        self._file, self._layout, self._packed = file, layout, packed
        self._opened = cache(partial(parquet_file, file, source, metadata))

    def chunks(self, groups: Sequence[RowGroup], options: ReadOptions) -> Iterator[Chunk]:
        is_few = len(groups) > 1 and sum(group.rows for group in groups) <= TABLE_ROWS
        plans = list(map(self._plan, groups)) if is_few and self._layout.indices else []
        if (
            plans
            and _fit_one_chunk(groups, plans)
            and (whole := self._as_one(groups, plans, options))
        ):
            yield whole
            return
        for group, plan in zip(groups, plans or map(self._plan, groups), strict=True):
            yield from self._of_group(group, plan, options)

    def _as_one(
        self, groups: Sequence[RowGroup], plans: list[_Plan], options: ReadOptions
    ) -> Chunk | None:
        """None if one is at fault: reading them in turn shows which, and gives those before it."""
        numbers = range(groups[0].first_row, groups[-1].first_row + groups[-1].rows)
        try:
            batches = self._across(groups, plans[0], len(numbers)) or [
                chunk.items
                for group, plan in zip(groups, plans, strict=True)
                for chunk in self._of_group(group, plan, options)
            ]
            batch, *others = batches
            if others:
                (batch,) = pa.Table.from_batches(batches).combine_chunks().to_batches()
        except (*ARROW_ERRORS, DamageError, UnsupportedError):
            return None
        offsets = same_offset(self._layout.offset(groups[0].index), len(numbers))
        return Chunk(self._file, numbers, offsets, batch, sum(plan.size_bytes for plan in plans))

    def _across(self, groups: Sequence[RowGroup], plan: _Plan, rows: int) -> list[Any]:
        """The batches from one call, which is a fifth faster, or none if that cannot be trusted.

        pyarrow reads each column straight on through the groups. A page header that claims a value
        too many, which no checksum covers, would so shift the column against the others. Only in a
        column that may have nulls does that show: the extra value is an error or a null.
        """
        layout = self._layout
        if not layout.may_be_read_across:
            return []
        reader = self._opened(tuple(plan.categories), True).reader
        batches = list(reader.iter_batches(rows, [g.index for g in groups], layout.indices, False))
        if any(array.null_count for batch in batches for array in batch.columns):
            layout.may_be_read_across = False
            return []
        if sum(map(len, batches)) != rows:
            return []
        for batch in batches:
            _check_positions(batch, plan)
        for group in groups:
            layout.check_rows(group.index, group.rows)
        return batches

    def _of_group(self, group: RowGroup, plan: _Plan, options: ReadOptions) -> Iterator[Chunk]:
        file, layout, done = self._file, self._layout, 0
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
                _check_positions(batch, plan)
                numbers = range(group.first_row + done, group.first_row + done + len(batch))
                offsets = same_offset(layout.offset(group.index), len(batch))
                size_bytes = plan.size_bytes * len(batch) // group.rows
                yield Chunk(file, numbers, offsets, batch, size_bytes)
                done += len(batch)
            if done != group.rows:
                raise Damage(
                    f"row group {group.index} has {done} rows, and the footer says {group.rows}"
                )
            layout.check_rows(group.index, group.rows)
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


def _fit_one_chunk(groups: Sequence[RowGroup], plans: list[_Plan]) -> bool:
    rows = sum(group.rows for group in groups)
    return all(
        rows <= plan.chunk_rows
        and plan.categories == plans[0].categories
        and not (plan.hides_size or plan.is_packed)
        for plan in plans
    )


def _check_positions(batch: Any, plan: _Plan) -> None:
    """pyarrow checks that one lies within its dictionary only when it looks the value up."""
    for name in plan.categories.values():
        batch.column(name).validate(full=True)
