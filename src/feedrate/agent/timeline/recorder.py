"""Turn the timing loop's raw clock readings into marks, epoch ends and a sample of waits.

This runs inside the time that is measured, so a fast source's readings get no Python work each:
most of them are only passed over by a search or a slice.
"""

from __future__ import annotations

import math
import random
import struct
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate
from operator import sub

# A block with more items than this keeps only some of their marks and waits. The nth block of a
# chunk keeps an nth as many, so that a chunk's size hardly depends on the source's speed.
KEPT_PER_BLOCK = 512
# Likewise the cells of time, each of which keeps its first mark and its last.
CELLS_PER_BLOCK = 64
RESTARTS_PER_CHUNK = 16
# So many of the fastest items take less time than an interrupt, which most blocks hold.
STRIDE_ITEMS = 32
# Searching these takes under 0.1% of a tick. It is only where no wait stands out that there could
# be more to search.
MOST_STRIDES = 64


class Block:
    """Clock readings, in plain lists, which are the cheapest thing to append to."""

    def __init__(self) -> None:
        # When each item had arrived, and its records unless they are constant.
        self.arrivals: list[float] = []
        self.counts: list[int] = []
        # Most items are asked for as the one before arrives. These are the others.
        self.asked_index: list[int] = []
        self.asked_at: list[float] = []
        # Each epoch's end: the items of this block before it, and when the next was asked for.
        self.end_index: list[int] = []
        self.end_at: list[float] = []
        # How many waits each of these items stands for in a sample, where that is not one. It is
        # none for items that shared their readings.
        self.weighted: list[tuple[range, float]] = []


class Recorder:
    def __init__(self, origin: float) -> None:
        self.origin = origin
        # The totals before the next block.
        self._items = self._records = self._epochs = 0
        self._waited = 0.0
        # Whether the next item is the first of an epoch.
        self._is_opening = True
        self._random = random.Random(0)
        self._begin_chunk()

    def add(self, block: Block, records_each: int | None) -> None:
        self._blocks += bool(block.arrivals)
        readings = _Readings(block, records_each, self._is_opening)
        if count := len(block.arrivals):
            most = math.ceil(KEPT_PER_BLOCK / self._blocks)
            if count <= most and not block.weighted:
                self._keep_all(readings)
            else:
                self._keep_some(readings, math.ceil(CELLS_PER_BLOCK / self._blocks), most)
            self._restarts += [wait for i, wait in readings.opening_waits if i or self._items]
            del self._restarts[:-RESTARTS_PER_CHUNK]
        self._add_ends(readings)
        records, waited = readings.totals_before(count)
        self._items += count
        self._records += records
        self._waited += waited
        self._epochs += len(block.end_index)
        self._is_opening = count in readings.openings

    def take(self) -> tuple[bytes, bytes, bytes, list[float]]:
        """The marks, epoch ends, waits and restart waits since the last call."""
        taken = _packed(self._marks), _packed(self._ends), _packed(self._waits), self._restarts
        self._begin_chunk()
        return taken

    def _begin_chunk(self) -> None:
        self._marks: list[float] = []
        self._ends: list[float] = []
        self._waits: list[float] = []
        self._restarts: list[float] = []
        self._blocks = 0

    def _keep_all(self, readings: _Readings) -> None:
        arrivals, origin = readings.block.arrivals, self.origin
        seconds = [arrived - origin for arrived in arrivals]
        waits = list(map(sub, arrivals, readings.asked))
        self._add_marks(readings, range(len(arrivals)), seconds, waits)
        for opening, _ in reversed(readings.opening_waits):
            del seconds[opening], waits[opening]
        self._waits += _rows(seconds, waits, [1.0] * len(waits))

    def _keep_some(self, readings: _Readings, cells: int, samples: int) -> None:
        arrivals, asked, origin = readings.block.arrivals, readings.asked, self.origin

        def times_and_waits(index: list[int]) -> tuple[list[float], list[float]]:
            return [arrivals[i] - origin for i in index], [arrivals[i] - asked[i] for i in index]

        kept = readings.landmarks(cells)
        self._add_marks(readings, kept, *times_and_waits(kept))
        drawn, waits = readings.drawn(self._random, samples)
        sample = [i for i in drawn if i not in readings.openings]
        self._waits += _rows(*times_and_waits(sample), [waits / samples] * len(sample))

    def _add_marks(
        self, readings: _Readings, index: Sequence[int], seconds: list[float], waits: list[float]
    ) -> None:
        items, epochs, ends = self._items + 1, self._epochs, readings.block.end_index
        self._marks += _rows(
            seconds,
            [items + i for i in index],
            readings.records_at(index, self._records),
            readings.waited_at(index, self._waited),
            [epochs + bisect_right(ends, i) for i in index] if ends else [epochs] * len(index),
            waits,
        )

    def _add_ends(self, readings: _Readings) -> None:
        """Of very many, evenly spaced ones up to the last."""
        block = readings.block
        stride = math.ceil(len(block.end_index) * self._blocks / KEPT_PER_BLOCK) or 1
        for number in range(len(block.end_index))[::-stride][::-1]:
            items, seconds = block.end_index[number], block.end_at[number] - self.origin
            records, waited = readings.totals_before(items)
            totals = self._items + items, self._records + records, self._waited + waited
            self._ends += [seconds, *totals, self._epochs + number + 1, 0.0]


class _Readings:
    """What one block's readings come to, at any of its items."""

    def __init__(self, block: Block, records_each: int | None, is_opening: bool) -> None:
        self.block = block
        arrivals = block.arrivals
        # The first items of epochs. It holds the block's length if the next block begins one.
        self.openings = {*block.end_index, *[0] * is_opening}
        # When each item was asked for. An epoch's first wait is a start or a restart and is told
        # apart, so here it takes no time.
        self.asked = [0.0, *arrivals]
        self.opening_waits: list[tuple[int, float]] = []
        for first, at in zip(block.asked_index, block.asked_at):
            self.asked[first] = at
        # The time not spent waiting, up to each item that was asked for late.
        before = (arrivals[first - 1] if first else 0.0 for first in block.asked_index)
        self._not_waited = list(accumulate(map(sub, block.asked_at, before)))
        for first in sorted(self.openings - {len(arrivals)}):
            self.opening_waits.append((first, arrivals[first] - self.asked[first]))
            self.asked[first] = arrivals[first]
        self._records_each = records_each
        self._running_records = list(accumulate(block.counts))

    def records_at(self, index: Sequence[int], before: int) -> list[int]:
        if (each := self._records_each) is not None:
            return [before + (i + 1) * each for i in index]
        return [before + self._running_records[i] for i in index]

    def waited_at(self, index: Sequence[int], before: float) -> list[float]:
        arrivals, firsts, not_waited = self.block.arrivals, self.block.asked_index, self._not_waited
        return [before + (arrivals[i] - not_waited[bisect_right(firsts, i) - 1]) for i in index]

    def totals_before(self, items: int) -> tuple[int, float]:
        """The records and the waited seconds of the block's first so many items."""
        last = [items - 1]
        return (self.records_at(last, 0)[0], self.waited_at(last, 0.0)[0]) if items else (0, 0.0)

    def drawn(self, chance: random.Random, count: int) -> tuple[list[int], float]:
        """Items at random, by their weights, and the number of waits that they stand for."""
        items = len(self.block.arrivals)
        if not self.block.weighted:
            return chance.choices(range(items), k=count), items
        parts, first = [], 0
        for part, weight in self.block.weighted:
            parts += [(range(first, part.start), 1.0), (part, weight)]
            first = part.stop
        parts.append((range(first, items), 1.0))
        totals = [len(part) * weight for part, weight in parts]
        chosen = chance.choices(parts, totals, k=count) if any(totals) else []
        return [part[int(chance.random() * len(part))] for part, _ in chosen], sum(totals)

    def landmarks(self, cells: int) -> list[int]:
        """The first and the last item in each of so many equal times, and the longest wait's."""
        arrivals = self.block.arrivals
        began, width = arrivals[0], (arrivals[-1] - arrivals[0]) / cells
        firsts = {bisect_left(arrivals, began + width * cell) for cell in range(cells)}
        lasts = {first - 1 for first in firsts if first}
        return sorted({*firsts, *lasts, len(arrivals) - 1, self._longest_wait()})

    def _longest_wait(self) -> int:
        """Its item. A stride that took less time than the longest so far cannot hold a longer."""
        arrivals, asked = self.block.arrivals, self.asked
        ends = [*arrivals[STRIDE_ITEMS - 1 : -1 : STRIDE_ITEMS], arrivals[-1]]
        totals = list(map(sub, ends, asked[::STRIDE_ITEMS]))
        longest, item = 0.0, 0
        for stride in sorted(range(len(totals)), key=totals.__getitem__)[::-1][:MOST_STRIDES]:
            if totals[stride] <= longest:
                break
            inside = slice(stride * STRIDE_ITEMS, (stride + 1) * STRIDE_ITEMS)
            waits = list(map(sub, arrivals[inside], asked[inside]))
            if (wait := max(waits)) > longest:
                longest, item = wait, inside.start + waits.index(wait)
        return item


def _rows(*columns: Sequence[float]) -> list[float]:
    flat = [0.0] * (len(columns) * len(columns[0]))
    for place, column in enumerate(columns):
        flat[place :: len(columns)] = column
    return flat


def _packed(numbers: list[float]) -> bytes:
    return struct.pack(f"{len(numbers)}d", *numbers)
