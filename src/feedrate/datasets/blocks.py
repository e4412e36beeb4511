"""Decoded records in columns, and the ways to deal them out: shuffled, batched or one by one."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np

from feedrate.datasets.columns import Column, absent, cells, concatenate


@dataclass(frozen=True)
class Block:
    records: int
    columns: dict[str, Column]

    def cut(self, start: int, stop: int) -> "Block":
        return Block(stop - start, {name: c[start:stop] for name, c in self.columns.items()})

    def take(self, positions: Any) -> "Block":
        return Block(len(positions), {name: c[positions] for name, c in self.columns.items()})

    def rows(self) -> Iterator[dict[str, Any]]:
        if not self.columns:
            return ({} for _ in range(self.records))
        # Making each scalar only as it is needed lets its memory be used again at once.
        lazy = (cells(c) if isinstance(c, np.ma.MaskedArray) else c for c in self.columns.values())
        values = zip(*lazy, strict=True)
        return map(dict, map(zip, repeat(tuple(self.columns)), values))


def join(blocks: Sequence[Block]) -> Block:
    """A field that only some of the blocks have is missing in the records of the others."""
    if len(blocks) == 1:
        return blocks[0]
    examples = {name: column for block in blocks for name, column in block.columns.items()}
    columns = {
        name: concatenate(
            [b.columns[name] if name in b.columns else absent(example, b.records) for b in blocks]
        )
        for name, example in examples.items()
    }
    return Block(sum(block.records for block in blocks), columns)


def batched(blocks: Iterable[Block], size: int) -> Iterator[dict[str, Column]]:
    held: list[Block] = []
    held_records = 0
    for block in blocks:
        start = 0
        while block.records - start >= size - held_records:
            stop = start + size - held_records
            yield join([*held, block.cut(start, stop)]).columns
            held, held_records, start = [], 0, stop
        if start < block.records:
            held.append(block.cut(start, block.records))
            held_records += block.records - start
    if held:
        yield join(held).columns


def shuffled(blocks: Iterable[Block], size: int, random: np.random.Generator) -> Iterator[Block]:
    """Draw records at random from a buffer that holds at least `size` until the input ends."""
    held: list[Block] = []
    held_records = 0
    for block in blocks:
        held.append(block)
        held_records += block.records
        # A draw copies the whole buffer. Drawing half a buffer at once keeps the cost
        # of each record the same at any size.
        if held_records > size + size // 2:
            pool, order = join(held), random.permutation(held_records)
            held, held_records = [pool.take(order[:size])], size
            drawn = pool.take(order[size:])
            del pool
            yield drawn
    if held:
        yield join(held).take(random.permutation(held_records))
