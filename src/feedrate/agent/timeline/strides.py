"""Time the items of a source that is as cheap as the clock, with one reading for several of them.

No time is lost: a stride's is all given to its items. A stride that takes long ends the striding,
and is divided among its items by the pace of the one that follows.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from itertools import compress, islice, repeat
from operator import length_hint
from typing import Any

from .recorder import Block

# Two items then share a reading only where that saves under 1% of their time.
STRIDE_SECONDS = 4e-6
LONGEST_STRIDE_ITEMS = 16
# Longer than most interrupts.
SLOW_STRIDE_SECONDS = 100e-6
# So many items are timed singly, for the sample of waits, and then about this many times as many
# in strides.
SINGLE_ITEMS = 1024
STRIDED_FACTOR = 16
# Single items stand for the strided ones too, if they take at most twice as long and this much.
READING_SECONDS = 0.2e-6


class Strides:
    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._random = random.Random(0)
        # The present stretch: the items of each stride, and how many are left.
        self._stride, self._left = 1, SINGLE_ITEMS
        self._items, self._seconds = 0, 0.0
        # The strided items that no single ones stand for yet, and the time that they took.
        self._unsampled, self._unsampled_seconds = 0.0, 0.0

    def plan(self, most_items: int) -> tuple[int, int]:
        """How many items to take next, and in strides of how many."""
        wanted = min(most_items, self._left)
        stride = self._stride if wanted > self._stride else 1
        # One is kept to follow a slow stride.
        return (wanted, 1) if stride == 1 else ((wanted - 1) // stride * stride + 1, stride)

    def sample(self, block: Block, items: int, seconds: float) -> None:
        """The block's last items were timed singly. A slow phase, which has no strides, stands
        only for itself."""
        if self._unsampled < 1:
            return
        pace_seconds = self._unsampled_seconds / self._unsampled
        if seconds / items <= 2 * pace_seconds + READING_SECONDS:
            others = min(self._unsampled, 2 * STRIDED_FACTOR * items)
            last = len(block.arrivals)
            block.weighted.append((range(last - items, last), 1 + others / items))
            self._unsampled -= others
            self._unsampled_seconds -= others * pace_seconds

    def count(self, items: int, seconds: float) -> None:
        self._items += items
        self._seconds += seconds
        self._left -= items
        if self._left > 0:
            return
        # By all the items so far, so that a source with quick bursts and long waits has no strides.
        fitting = int(STRIDE_SECONDS * self._items / max(self._seconds, 1e-9))
        if self._stride > 1 or fitting < 2:
            self._stride, self._left = 1, SINGLE_ITEMS
        else:
            # At random, so that the single items cannot lock on to a cycle.
            factor = STRIDED_FACTOR * self._random.uniform(0.5, 1.5)
            self._stride = min(fitting, LONGEST_STRIDE_ITEMS)
            self._left = round(factor * SINGLE_ITEMS)

    def time(
        self, source: Iterator[Any], wanted: int, block: Block, until: float
    ) -> tuple[float, Any, bool]:
        """Returns when the first item was asked for, the last item, and whether the epoch ended."""
        now, stride, item = self._now, self._stride, None
        # It tells how many items came, where the source ends within a stride.
        tally = repeat(True, wanted)
        items = compress(source, tally)
        readings = [latest := now()]
        for item in islice(items, stride - 1, wanted - 1, stride):  # noqa: B007
            readings.append(arrived := now())
            if arrived >= until or arrived - latest > SLOW_STRIDE_SECONDS:
                has_ended = False
                break
            latest = arrived
        else:
            has_ended = length_hint(tally) > 1
        strided = wanted - length_hint(tally)
        if strided % stride:
            readings.append(now())
        last = [] if has_ended else list(islice(items, 1))
        ended_at = now()
        self._add(block, readings, strided, ended_at - readings[-1] if last else 0.0)
        if last:
            block.arrivals.append(ended_at)
        return readings[0], last[0] if last else item, not last

    def _add(self, block: Block, readings: list[float], items: int, next_seconds: float) -> None:
        """Each item gets the reading at its stride's end, so the first of them has all the wait."""
        if not items:
            return
        stride, first = self._stride, len(block.arrivals)
        ends = readings[1:]
        arrivals = ends * stride
        for place in range(stride):
            arrivals[place::stride] = ends
        del arrivals[items:]
        began, ended = readings[-2:]
        if ended - began > SLOW_STRIDE_SECONDS:
            for later in range((items - 1) % stride + 1):
                arrivals[-1 - later] = max(ended - later * next_seconds, began)
            self._left = 0
        block.arrivals += arrivals
        block.weighted.append((range(first, first + items), 0.0))
        quick_items = (items - 1) // stride * stride
        self._unsampled += quick_items
        self._unsampled_seconds += began - readings[0]
