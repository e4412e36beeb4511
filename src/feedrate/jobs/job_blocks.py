"""Run blocks of a held job's steps, each long enough to be fair and clear of its epoch's end."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from feedrate.agent.experiment import orders
from feedrate.agent.experiment.orders import BlockKind, Inspected
from feedrate.agent.settings import Settings
from feedrate.agent.timeline import ring
from feedrate.jobs.held_job import HeldJob, NotHeldError, RefusedError
from feedrate.jobs.track import Track
from feedrate.timing import step_cycle
from feedrate.timing.step_cycle import Cycle, Iteration
from feedrate.timing.timeline import ITEMS, SECONDS, WAIT, WAITED, Floats

# A shared machine's speed swings within seconds, so many short blocks beat a few long ones.
BLOCK_SECONDS = 0.5
FEWEST_STEPS = 4
# A job that has had few steps may have few left. Its blocks take no more than this share of those
# so far, down to half of their time and to this many steps.
SEEN_STEPS_SHARE = 0.04
SHORT_BLOCK_STEPS = 8
LONGEST_BLOCK_FACTOR = 6
# After a pause the caches are cold and a device is idle. A long step makes up for that at once.
WARM_UP_STEPS = 2
LONG_ITERATION_SECONDS = 0.25
# A longer rhythm is that of a checkpoint, unless it has as few steps as an accumulation.
LONGEST_CYCLE_SECONDS = 3.0
MOST_ACCUMULATED_STEPS = 64
# An epoch is one block up to the first length, and up to the second if its restart matters.
SHORT_EPOCH_SECONDS = 1.2
RESTARTED_EPOCH_SECONDS = 3.0
RESTART_SHARE = 0.1
# A loop that waits less has full buffers, and so its blocks have to begin with full ones.
FULL_BUFFER_SHARE = 0.03
# For the buffers to fill, beyond what their size is known to need.
REST_SECONDS = 1.0
# For a block that meets the end of an epoch, or of its candidate's.
ATTEMPTS = 4
# The attempt after one that met an epoch's end has a whole epoch before it. If it meets the end
# too, the epoch is too short for emptying the buffers and a block, and becomes the block.
MOST_ENDS_MET = 2
# Each holds its workers' memory. The search needs only its best so far and its latest.
MOST_CANDIDATES = 2


@dataclass(frozen=True)
class Pace:
    """Of the undisturbed loop. An iteration is a step with its waits, by the first loader."""

    iteration_seconds: float
    wait_share: float
    # The longest run within one epoch.
    steps: Floats
    # How many it is the mean of.
    iterations: int
    # The items that each loader gives in an iteration.
    shares: dict[Track, float]
    # The items that the first loader makes at once, as its workers do, or a rebatching.
    made_at_once: int = 1

    @property
    def cycle(self) -> Cycle:
        cycle = step_cycle.cycle_of(self.steps, self.iteration_seconds)
        is_short = cycle.steps * self.iteration_seconds <= LONGEST_CYCLE_SECONDS
        is_accumulation = 1 < cycle.burst_items <= MOST_ACCUMULATED_STEPS
        return cycle if is_short or is_accumulation or cycle.steps <= 2 * FEWEST_STEPS else Cycle()


def pace_of(loaders: Sequence[Track], since: float) -> Pace | None:
    """None before enough steps have followed the first, and the job's start-up until `since`."""
    first = loaders[0]
    rows = first.recent[2:]
    rows = rows[rows[:, ring.AT] >= since]
    is_stepped = rows[:, ring.STEP] >= 0
    if is_stepped.sum() < FEWEST_STEPS:
        return None
    runs = np.split(rows, np.flatnonzero(~is_stepped))
    longest = max((run[run[:, ring.STEP] >= 0] for run in runs), key=len)
    iterations, began, ended = len(rows) - 1, rows[0, ring.AT], rows[-1, ring.AT]
    shares, waited = {}, 0.0
    for track in loaders:
        own = track.recent[(track.recent[:, ring.AT] >= began) & (track.recent[:, ring.AT] < ended)]
        shares[track] = max(len(own), 1) / iterations
        waited += np.ptp(own[:, WAITED]) if len(own) else 0.0
    seconds = float(np.ptp(rows[:, SECONDS]))
    iteration_seconds, steps = seconds / iterations, longest[:, ring.STEP]
    at_once = step_cycle.cycle_of(longest[:, WAIT], iteration_seconds).steps
    return Pace(iteration_seconds, float(waited) / seconds, steps, iterations, shares, at_once)


@dataclass(eq=False)
class Side:
    """What a block's steps wait for."""

    kind: BlockKind
    settings: Settings = field(default_factory=dict)
    # Workers deliver in bursts of so many.
    workers: int = 0
    fills_cache: bool = False
    # A candidate that is the job's own iterator, read by a thread, and no copy.
    reads_own: bool = False
    # Of a candidate, once it has started.
    restart_seconds: float | None = None
    memory_bytes: int | None = None
    pids: list[int] = field(default_factory=list)


class JobBlocks:
    def __init__(
        self,
        held: HeldJob,
        pace: Pace,
        inspected: Inspected,
        changed: Sequence[Track],
        patience_seconds: Callable[[], float],
    ) -> None:
        """A candidate takes the place of each of the loaders that are `changed`."""
        self.cycle = pace.cycle
        self.iteration_seconds = pace.iteration_seconds
        self.shared_generators: set[str] = set()
        self._held, self._pace, self._changed = held, pace, changed
        self._patience_seconds = patience_seconds
        self._first = next(iter(pace.shares))
        self._facts = inspected.loaders[self._first.name]
        self._started: dict[Side, int] = {}
        self._items_ahead = self._facts.items_ahead or 0
        self._latest: BlockKind | None = None
        self._numbers = iter(range(1, 1 << 30))
        self._holds_an_epoch = True
        self._outlasts_an_epoch = False

    @property
    def epoch_steps(self) -> int | None:
        """As the loop has had them, since it may break off. Else as the loader declares them."""
        lengths = np.diff(self._first.pass_starts[:, ITEMS])
        is_past_a_look = len(lengths) and lengths.max() > max(FEWEST_STEPS, self._first.items / 8)
        if is_past_a_look or len(lengths) > FEWEST_STEPS:
            return int(lengths.max())
        return self._facts.epoch_items

    @property
    def is_by_epoch(self) -> bool:
        """An epoch's length may become known, or prove too much for the queue, at any time."""
        return self._holds_an_epoch and self._has_short_epochs()

    @property
    def block_seconds(self) -> float:
        """About how long one of the job's own takes."""
        steps = self.epoch_steps if self.is_by_epoch else self._steps(0) + self._warm_up_steps
        return (steps or 0) * self.iteration_seconds

    def run(self, side: Side) -> Iteration:
        """Raises RefusedError where a candidate fails."""
        number = self.start(side) if side.kind == "candidate" else None
        has_device = bool(self._first.facts.device)
        ends_met = 0
        for attempt in range(ATTEMPTS):
            self._outlasts_an_epoch |= ends_met >= MOST_ENDS_MET
            is_by_epoch = self.is_by_epoch
            order = self._by_epoch(side, number) if is_by_epoch else self._within(side, number)
            if order is None:
                ends_met += not is_by_epoch
                continue
            # Each time that it fills and is emptied, tf.data doubles a buffer. So one that the
            # last block has left empty stays so.
            if not (side.kind == self._latest == "own"):
                self._held.rest(REST_SECONDS + 2 * self._items_ahead * self.iteration_seconds)
            blocks, self._latest = self._held.ask(order, orders.Block), side.kind
            self.shared_generators.update(*(block.shared_generators for block in blocks))
            self._items_ahead = max(self._items_ahead, *(each.queued_items for each in blocks))
            if all(block.is_sound and block.step_seconds for block in blocks):
                found = step_cycle.slowest(
                    [
                        step_cycle.iteration_of(
                            each, self.cycle, self.iteration_seconds, has_device
                        )
                        for each in blocks
                    ]
                )
                # A checkpoint in a block of one cycle has no other cycle to stand out from.
                if attempt or found.step_seconds <= step_cycle.RARE_FACTOR * self.iteration_seconds:
                    return replace(found, has_restart=order.steps is None)
            if order.steps:
                ends_met += any(
                    e.holds_the_end or len(e.step_seconds) < order.steps for e in blocks
                )
            if any(block.holds_the_end for block in blocks):
                self._held.ask(orders.Seek("item"), orders.Done)
        failure = RefusedError if side.kind == "candidate" else NotHeldError
        raise failure("no block of steps came clear of an epoch's end and of a full buffer")

    def start(self, side: Side) -> int:
        if side in self._started:
            self._started[side] = self._started.pop(side)
            return self._started[side]
        self.keep_only(list(self._started)[1 - MOST_CANDIDATES :])
        held, number, self._latest = self._held, next(self._numbers), None
        before = None if side.memory_bytes else held.memory_bytes()
        self._started[side] = number
        try:
            replies = held.ask(
                lambda name: orders.Start(
                    number,
                    tuple(map(name, self._changed)),
                    side.settings,
                    side.fills_cache,
                    self._patience_seconds(),
                ),
                orders.Done,
            )
        except RefusedError:
            self.keep_only(set(self._started) - {side})
            raise
        side.pids = [pid for reply in replies for pid in reply.pids]
        side.restart_seconds = max(reply.restart_seconds or 0.0 for reply in replies)
        if before:
            held.rest(REST_SECONDS)
            side.memory_bytes = (held.memory_bytes() or before) - before
        return number

    def keep_only(self, sides: Sequence[Side] | set[Side]) -> None:
        for side in [each for each in self._started if each not in sides]:
            self._held.ask(orders.Drop(self._started.pop(side)), orders.Done)
            self._held.end_forks(side.pids)

    @property
    def _warm_up_steps(self) -> int:
        return max(
            self.cycle.steps,
            1 if self.iteration_seconds > LONG_ITERATION_SECONDS else WARM_UP_STEPS,
        )

    @property
    def _full_steps(self) -> int:
        return max(math.ceil(BLOCK_SECONDS / self.iteration_seconds), FEWEST_STEPS)

    def _burst(self, workers: int) -> int:
        """The items that so many workers deliver at once. Each may make several."""
        at_once, workers = self._pace.made_at_once, max(workers, 1)
        items = workers * at_once // math.gcd(at_once, len(self._facts.worker_pids) or 1)
        return items if items * self.iteration_seconds <= LONGEST_CYCLE_SECONDS else workers

    def _steps(self, workers: int) -> int:
        """Whole cycles of the loop, and whole bursts of the workers if both fit."""
        burst = self._burst(workers)
        spared = round(SEEN_STEPS_SHARE * self._first.items)
        least = min(
            self._full_steps, max(spared, math.ceil(self._full_steps / 2), SHORT_BLOCK_STEPS)
        )
        unit = math.lcm(self.cycle.steps, burst)
        if unit > 2 * max(least, burst, self.cycle.steps):
            unit, least = self.cycle.steps, max(least, 2 * burst)
        return math.ceil(least / unit) * unit

    def _has_short_epochs(self) -> bool:
        if not (steps := self.epoch_steps):
            return False
        if self._outlasts_an_epoch:
            return True
        seconds, start_seconds = (
            steps * self.iteration_seconds,
            self._first.facts.first_item_seconds,
        )
        if (start_seconds or 0.0) > RESTART_SHARE * seconds and seconds <= RESTARTED_EPOCH_SECONDS:
            return True
        timed = math.ceil(self._full_steps / self.cycle.steps) * self.cycle.steps
        needed = timed + self._warm_up_steps + (self._facts.items_ahead or 0)
        return seconds <= SHORT_EPOCH_SECONDS or steps < 2 * needed

    def _read_ahead_for(self, side: Side) -> Sequence[Track]:
        if side.kind == "candidate":
            return () if side.reads_own else self._changed
        return list(self._pace.shares) if side.kind == "ceiling" else ()

    def _fill(self, loaders: Sequence[Track], steps: int) -> orders.Filled:
        fills = self._held.ask(
            lambda name: orders.Fill(tuple(map(name, loaders)), steps), orders.Filled
        )
        return min(fills, key=lambda filled: filled.steps)

    def _by_epoch(self, side: Side, number: int | None) -> orders.Run | None:
        loaders = self._read_ahead_for(side)
        # The job's own iterator is timed with its opening.
        self._held.ask(orders.Seek("item" if loaders else "opening"), orders.Done)
        if loaders:
            steps = self.epoch_steps or 0
            # One more finds the end, unless the loop is known to break off before it.
            filled = self._fill(loaders, steps + (steps >= (self._facts.epoch_items or 0)))
            if filled.limit:
                self._holds_an_epoch = False
                return None
        return orders.Run(side.kind, None, candidate=number)

    def _within(self, side: Side, number: int | None) -> orders.Run | None:
        warm_up, steps = self._warm_up_steps, self._steps(side.workers)
        if loaders := self._read_ahead_for(side):
            filled = self._fill(loaders, warm_up + steps)
            # What an earlier block has left in the queue makes this one longer, at no cost.
            unit = self.cycle.steps if filled.steps < warm_up + steps else self._unit(side, steps)
            fitting = (filled.steps - warm_up) // unit * unit
            if filled.limit and fitting < max(unit, 2):
                raise NotHeldError(f"too few items can be read ahead: {filled.limit}")
            if fitting < steps and not filled.limit:
                self._held.ask(orders.Seek("item"), orders.Done)
                return None
            steps = min(fitting, math.ceil(LONGEST_BLOCK_FACTOR * steps / unit) * unit)
        share = self._pace.wait_share
        wait_seconds = share * self._pace.iteration_seconds * (share > FULL_BUFFER_SHARE)
        return orders.Run(side.kind, steps, warm_up, number, wait_seconds, self.cycle.steps)

    def _unit(self, side: Side, steps: int) -> int:
        unit = math.lcm(self.cycle.steps, self._burst(side.workers))
        return self.cycle.steps if steps % unit else unit
