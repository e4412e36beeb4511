"""The timing loop: at most one clock reading for each item, and all else between blocks of them."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from ..items.sizes import UnknownSizeError
from ..trial import shutdown
from ..workload import Workload
from .emulated_step import Clock, Step
from .feed import Feed
from .marks import Chunk, Go
from .recorder import Block, Recorder
from .strides import Strides

# Readings are reduced this often. It bounds their memory to about 1 MB.
BLOCK_ITEMS = 32_768
# A thousand times what a report costs.
LONG_EPOCH_SECONDS = 0.5
# The share of the time that sizing may take.
SIZING_SHARE = 0.003
LONGEST_SIZING_STRIDE = 16_384


class TimingLoop:
    def __init__(self, workload: Workload, step_seconds: float | None, clock: Clock) -> None:
        self._feed = Feed(workload)
        self._clock = clock
        self._step = Step(step_seconds, clock) if step_seconds else None
        self._sampler = SizeSampler(clock.now)
        self._strides = Strides(clock.now)
        self._recorder: Recorder | None = None
        self._exhausted = False
        self._items = self._epochs = self._epoch_items = 0
        # Of an epoch, as declared or as the last one had.
        self._expected_items = int(workload.layout.epoch_items or -1)
        self._paused_at = self._opened_at = 0.0
        # When the step that is still to be run began.
        self._step_began: float | None = None
        # When the item was asked for that turned out to belong to the next epoch.
        self._ended_at: float | None = None
        self._core_seconds: float | None = None

    def run(self, order: Go) -> Iterator[Chunk]:
        """Yield a chunk at the first item and then each tick, until the length is reached."""
        now = self._clock.now
        if order.restart or self._recorder is None:
            self.close()
            self._recorder = Recorder(now())
        else:
            self._recorder.origin += now() - self._paused_at
        self._step_began = self._ended_at = None
        length = order.length
        last_item = self._items + (length.items or math.inf)
        last_epoch = self._epochs + (length.epochs or math.inf)
        # Reporting the first item at once lets the controller tell a slow start from a hang.
        self._advance(self._recorder, math.inf, self._items + 1, last_epoch)
        deadline = now() + (math.inf if length.seconds is None else length.seconds)
        while True:
            reached = self._items >= last_item or self._epochs >= last_epoch or now() >= deadline
            self._paused_at = now()
            yield self._chunk(self._recorder, last=reached or self._exhausted)
            if reached or self._exhausted:
                return
            if self._feed.is_open and (between_ticks := self._feed.workload.between_ticks):
                self._leave_out(self._recorder, between_ticks(order.tick_seconds))
            until = min(now() + order.tick_seconds, deadline)
            self._advance(self._recorder, until, last_item, last_epoch)

    def close(self) -> None:
        """End the current epoch's iterator, and with it any workers."""
        if self._feed.is_open:
            with shutdown.patiently():
                self._feed.close()

    def _advance(
        self, recorder: Recorder, until: float, last_item: float, last_epoch: float
    ) -> None:
        block, feed = Block(), self._feed
        arrived, core_seconds = -math.inf, self._clock.core_watch()
        while arrived < until and self._items < last_item and self._epochs < last_epoch:
            if not feed.is_open and feed.workload.before_epoch:
                self._record(recorder, block)
                block = Block()
                self._leave_out(recorder, feed.prepare(self._clock.now))
            room = min(last_item - self._items, BLOCK_ITEMS - len(block.arrivals))
            arrived = self._take(block, int(room), until)
            # The end of a long epoch is reported at once, as the restart may be long too.
            ended = not feed.is_open and arrived - self._opened_at > LONG_EPOCH_SECONDS
            if self._exhausted or ended:
                break
            if len(block.arrivals) >= BLOCK_ITEMS:
                self._record(recorder, block)
                block = Block()
        self._core_seconds = core_seconds()
        self._record(recorder, block)

    def _leave_out(self, recorder: Recorder, seconds: float) -> None:
        recorder.origin += seconds
        if self._ended_at is not None:
            self._ended_at += seconds
        if self._step_began is not None:
            self._step_began += seconds

    def _record(self, recorder: Recorder, block: Block) -> None:
        count = self._feed.meter.count if self._items else 1
        recorder.add(block, count if isinstance(count, int) else None)

    def _take(self, block: Block, room: int, until: float) -> float:
        """Time items up to the next that needs a step or sizing. Returns the last reading."""
        arrivals, before = block.arrivals, len(block.arrivals)
        wanted = 1 if self._step else min(room, self._sampler.items_until_next)
        step_began, self._step_began = self._step_began, None
        if self._step and step_began is not None:
            self._step.run(step_began)
        if self._feed.rest is None:
            asked, item = self._open_epoch(block)
            has_ended = len(arrivals) == before
        else:
            asked, item, has_ended = self._go_on(self._feed.rest, wanted, block, until)
        if self._step and step_began is not None:
            self._step.settle(step_began, asked)
        taken = len(arrivals) - before
        arrived = arrivals[-1] if taken else asked
        if taken:
            block.asked_index.append(before)
            block.asked_at.append(asked)
            self._count(block, item, taken)
        if has_ended:
            self._end_epoch(block, arrived)
        return arrived

    def _go_on(
        self, rest: Iterator[Any], wanted: int, block: Block, until: float
    ) -> tuple[float, Any, bool]:
        """Returns when the first item was asked for, the last item, and whether the epoch ended."""
        arrivals, before, stride = block.arrivals, len(block.arrivals), 1
        # Items whose records are counted one by one cost far more than a reading.
        if wanted > 1 and isinstance(self._feed.meter.count, int):
            # Within a stride, the time that an epoch takes to end would pass for an item's wait.
            if (before_end := self._expected_items - self._epoch_items) >= 0:
                wanted = min(wanted, max(before_end, 1))
            wanted, stride = self._strides.plan(wanted)
        if stride > 1:
            asked, item, has_ended = self._strides.time(rest, wanted, block, until)
        else:
            asked, item = self._time(islice(rest, wanted), block, until)
            taken = len(arrivals) - before
            has_ended = taken < wanted and (not taken or arrivals[-1] < until)
            if taken:
                self._strides.sample(block, taken, arrivals[-1] - asked)
        if taken := len(arrivals) - before:
            self._strides.count(taken, arrivals[-1] - asked)
        return asked, item, has_ended

    def _open_epoch(self, block: Block) -> tuple[float, Any]:
        """Start an epoch and time its first item, from when the last epoch was found to be over."""
        asked = self._clock.now() if self._ended_at is None else self._ended_at
        self._opened_at, self._ended_at, self._epoch_items = asked, None, 0
        return asked, self._time(self._feed.open(), block, math.inf)[1]

    def _time(self, items: Iterable[Any], block: Block, until: float) -> tuple[float, Any]:
        """The hot loop. Returns when the first item was asked for, and the last item."""
        arrivals, counts, now = block.arrivals, block.counts, self._clock.now
        count, item = self._feed.meter.count, None
        if isinstance(count, int):
            asked = now()
            for item in items:  # noqa: B007
                arrivals.append(arrived := now())
                if arrived >= until:
                    break
        else:
            asked = now()
            for item in items:
                arrivals.append(arrived := now())
                counts.append(count(item))
                if arrived >= until:
                    break
        return asked, item

    def _count(self, block: Block, last_item: Any, taken: int) -> None:
        self._items += taken
        self._epoch_items += taken
        self._step_began = block.arrivals[-1]
        self._sampler.items_until_next -= taken
        if self._sampler.items_until_next == 0:
            meter = self._feed.meter
            records = meter.count if isinstance(meter.count, int) else block.counts[-1]
            self._sampler.size(last_item, records, meter.size_bytes)

    def _end_epoch(self, block: Block, asked: float) -> None:
        """The time that the iterator took to say so, as in joining workers, goes to the restart."""
        self._feed.drop()
        self._step_began = None
        self._exhausted = not self._feed.can_open or self._epoch_items == 0
        if self._epoch_items:
            self._epochs += 1
            self._expected_items = self._epoch_items
            self._ended_at = asked
            block.end_index.append(len(block.arrivals))
            block.end_at.append(asked)

    def _chunk(self, recorder: Recorder, last: bool) -> Chunk:
        marks, epoch_ends, waits, restart_waits = recorder.take()
        return Chunk(
            origin_seconds=recorder.origin,
            marks=marks,
            epoch_ends=epoch_ends,
            waits=waits,
            restart_waits_seconds=restart_waits,
            sized_bytes=self._sampler.sized_bytes,
            sized_records=self._sampler.sized_records,
            records_rule=self._feed.meter.rule,
            unsized=self._sampler.unsized,
            lazy_type=self._feed.meter.lazy_type,
            gauges=self._feed.workload.gauges(),
            core_seconds=self._core_seconds,
            last=last,
            exhausted=self._exhausted,
        )


class SizeSampler:
    """Sizes some of the items: sizing all of a fast source's would slow what is being timed.

    It picks them by count. Picking by time would favour slow items, which are the big ones.
    """

    def __init__(self, now: Callable[[], float]) -> None:
        self.items_until_next = 1
        self.sized_bytes = 0.0
        self.sized_records = 0.0
        self.unsized: str | None = None
        self._now = now
        self._stride = 1
        self._last_at = now()
        self._random = random.Random(0)

    def size(self, item: Any, records: int, size_bytes: Callable[[Any], int]) -> None:
        began = self._now()
        try:
            self.sized_bytes += self._stride * size_bytes(item)
            self.sized_records += self._stride * records
        except UnknownSizeError as error:
            self.unsized = str(error)
        ended = self._now()
        gap_seconds = max((began - self._last_at) / self._stride, 1e-9)
        # The stride at most doubles, so that one slow sizing cannot end the sampling.
        affordable = min((ended - began) / SIZING_SHARE / gap_seconds, 2 * self._stride + 2)
        # A random stride cannot lock on to a cycle.
        stride = round(affordable * self._random.uniform(0.5, 1.5))
        self.items_until_next = self._stride = min(max(stride, 1), LONGEST_SIZING_STRIDE)
        self._last_at = ended
