"""A block of the job's steps, which wait for their own loader, for a candidate, or for nothing."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

from ..loaders.framework import loaded_frameworks
from ..loaders.in_job import InJob
from .candidate_loaders import Candidate, CandidateError, InProcess
from .draws import Draws
from .orders import Block, Place, Refused, Run
from .read_ahead import Pass
from .taps import Tap, live_passes

# A buffer is empty once two windows of this length give about as many items. The first slow item
# does not show that, since each of a pipeline's stages may have a buffer.
WINDOW_SECONDS = 0.1
ALIKE_SHARE = 0.75
# No item that lies ready takes this long, unless the buffer's size is unknown.
SLOW_ITEM_SECONDS = 0.005
# With the cores to itself, a loader may be this much quicker than beside the step.
WAIT_SHARE = 0.6
# It may also have become quicker for good, as when a cache has filled.
MOST_WINDOWS = 10


class RunningBlock:
    def __init__(
        self,
        order: Run,
        taps: dict[Tap, float],
        candidates: dict[Tap, Candidate],
        draws: Draws,
        most_bytes: float,
    ) -> None:
        """`most_bytes` is for each loader's queue."""
        self._order, self._taps, self._draws = order, taps, draws
        self._candidates, self._most_bytes = dict(candidates), most_bytes
        self._all_candidates = list(candidates.values())
        self._is_epoch = order.steps is None
        self._asked_at: list[float] = []
        self._waits: list[float] = []
        # In each step: feedrate's own work, which is taken off the clock.
        self._excused: list[float] = []
        self._restart_seconds = 0.0
        self._is_sound, self._has_ended = True, False
        self._failure: str | None = None
        self._drawn, self._restore = draws.watch(), draws.keep()
        self._candidates_drew: set[int] = set()
        self._resting: list[InJob] = []

    def reach(self, place: Place) -> Block | Refused | None:
        """Of the first loader. None while the block goes on."""
        now, order = perf_counter(), self._order
        if not self._asked_at:
            if place != "item":  # Keras opens an iterator that it never reads
                return None
            self._prepare()
        elif place != "item" or self._has_ended:
            return self._finish(has_ended=True)
        if not self._is_epoch:
            if len(self._asked_at) == order.warm_up_steps + (order.steps or 0):
                self._asked_at.append(now)
                return self._finish(has_ended=False)
            if len(self._asked_at) == order.warm_up_steps:
                _let_the_device_catch_up()
        self._asked_at.append(perf_counter())
        self._waits.append(0.0)
        self._excused.append(0.0)
        return None

    def wait(self, tap: Tap, own: Pass) -> None:
        # A later loader may be asked for the step before the block's first.
        if not self._asked_at or self._has_ended:
            return
        candidate = self._candidates.get(tap)
        if own.job in self._resting:
            own.job.rest()  # which lasts only so long
        if candidate and (own.entries or candidate.feeds_the_job):
            with self._giving_up():
                self._is_sound &= candidate.next() or self._is_epoch
        elif self._waits_for_its_own(tap):
            if own.entries:
                # An item that was read to the end shows no wait where the loop would have had one.
                self._is_sound &= own.read()
        elif not own.entries and self._is_first(tap):
            self._is_sound &= self._is_epoch

    def took(self, tap: Tap, place: Place, seconds: float, item: Any) -> None:
        own = tap.latest
        excused = own.take_overhead_seconds() if own else 0.0
        if (
            own
            and self._waits_for_its_own(tap)
            and (own.job.items_ahead or not own.job.takes_turns)
        ):
            # The loader has worked on meanwhile, so the loop would have waited for it anyway.
            excused = max(excused - self._order.wait_seconds, 0.0)
        if not self._asked_at or self._has_ended:
            self._restart_seconds += seconds * (place == "opening" and not self._has_ended)
            return
        self._waits[-1] += seconds - excused
        self._excused[-1] += excused
        # The request that finds the end is no step's.
        if self._is_first(tap) and (
            place == "end" or (self._is_epoch and own and own.job.is_end(item))
        ):
            self._restart_seconds += self._waits.pop()
            self._has_ended = True

    def abandon(self) -> None:
        self._rest()

    def _is_first(self, tap: Tap) -> bool:
        return tap is next(iter(self._taps))

    def _waits_for_its_own(self, tap: Tap) -> bool:
        return self._order.kind != "ceiling" and tap not in self._candidates and not self._failure

    def _prepare(self) -> None:
        """Each buffer has filled while its loader rested, and would hide what that lacks."""
        for tap, own in live_passes(self._taps):
            candidate = self._candidates.get(tap)
            own.settle()
            if self._order.kind == "ceiling":
                own.rewrite(own.job.for_device(None))
            elif candidate:
                own.rewrite(candidate.for_device)
        for tap, own in live_passes(self._taps):
            if self._waits_for_its_own(tap) and self._order.wait_seconds and not self._is_epoch:
                wait_seconds = self._order.wait_seconds * (len(self._taps) == 1)
                read = partial(own.read, self._most_bytes)
                self._is_sound &= drain(read, own.job.items_ahead, wait_seconds)
            own.take_overhead_seconds()
            if self._waits_for_its_own(tap):
                self._restart_seconds += own.job.between_passes_seconds({})
            elif own.job.can_rest:
                self._resting.append(own.job)
                own.job.rest()
        if self._order.kind != "own" and len(self._resting) < len(self._taps):
            self._draws.await_rest()
        self._drawn, self._restore = self._draws.watch(), self._draws.keep()
        for candidate in list(self._candidates.values()):
            with self._giving_up():
                self._ready(candidate)
        self._candidates_drew = self._drawn().union(*(e.draws for e in self._all_candidates))

    def _ready(self, candidate: Candidate) -> None:
        if self._is_epoch:
            began = perf_counter()
            candidate.restart()
            self._restart_seconds += perf_counter() - began + (candidate.between_seconds or 0.0)
        elif not (candidate.is_open and drain(candidate.next, candidate.items_ahead)):
            candidate.restart()
            candidate.next()

    def _finish(self, has_ended: bool) -> Block | Refused:
        began = perf_counter()
        is_synced = _let_the_device_catch_up()
        device_seconds = perf_counter() - began
        order, times = self._order, self._asked_at
        steps = [
            later - asked - waited - excused
            for asked, later, waited, excused in zip(times, times[1:], self._waits, self._excused)
        ]
        first = order.warm_up_steps
        if order.cycle_steps > 1 and not is_synced:
            first = after_the_long_step(steps, order.cycle_steps)
        timed = slice(first, order.steps and first + order.steps)
        if order.kind == "ceiling":
            self._draws.by_step |= self._drawn()
        self._rest()
        if self._failure:
            return Refused(self._failure)
        is_sound = self._is_sound and has_ended == self._is_epoch
        own = next(iter(self._taps)).latest
        return Block(
            step_seconds=steps[timed],
            wait_seconds=self._waits[timed],
            restart_seconds=self._restart_seconds * self._is_epoch,
            device_seconds=device_seconds,
            is_sound=is_sound,
            queued_items=own.steps_ahead if own else 0,
            holds_the_end=bool(own and own.has_ended),
            shared_generators=self._shared_generators(),
        )

    def _shared_generators(self) -> tuple[str, ...]:
        by_copies = self._draws.names(self._draws.by_copies & self._draws.by_step)
        return tuple(sorted(by_copies.union(*(tap.queues.shared_generators for tap in self._taps))))

    def _rest(self) -> None:
        """A copy in this process draws from the job's generators, until it is closed."""
        for candidate in self._all_candidates:
            candidate.rest()
            if isinstance(candidate, InProcess) and (self._candidates_drew or candidate.is_quick):
                with contextlib.suppress(Exception):
                    candidate.close_epoch()
        # Another of the job's loaders may have drawn too, and would draw the same again.
        if len(self._all_candidates) < len(self._taps):
            self._draws.by_step |= self._candidates_drew
        for key in self._candidates_drew - self._draws.by_step:
            self._restore[key]()
        self._draws.by_copies |= self._candidates_drew
        self._candidates_drew = set()
        while self._resting:
            self._resting.pop().go_on()

    @contextlib.contextmanager
    def _giving_up(self) -> Any:
        """The steps go on from the queue, since the other ranks run as many."""
        try:
            yield
        except CandidateError as error:
            self._failure = str(error)
            for candidate in self._candidates.values():
                candidate.rest()
            self._candidates = {}


def drain(pull: Callable[[], bool], items_ahead: int | None, wait_seconds: float = 0.0) -> bool:
    """Take the items that lie ready. False if no more could be taken before that.

    A loader for which each step has waited `wait_seconds` makes its items no faster than that.
    """
    left, rate = math.inf if items_ahead is None else items_ahead + bool(items_ahead), math.inf
    least_seconds = SLOW_ITEM_SECONDS if items_ahead else WAIT_SHARE * wait_seconds
    for window in itertools.count(1):
        began, items = perf_counter(), 0
        while items < 2 or perf_counter() - began < WINDOW_SECONDS:
            if not left:
                return True
            if not pull():
                return False
            items, left = items + 1, left - 1
        before, rate = rate, items / (perf_counter() - began)
        if rate > ALIKE_SHARE * before and (1 / rate > least_seconds or window >= MOST_WINDOWS):
            break
    return True


def after_the_long_step(steps: list[float], cycle_steps: int) -> int:
    """The first such step. If the long one is a sync, the device has no backlog there, while at any
    other point of the cycle its backlog grows as the loader's buffer fills."""
    return 1 + max(range(cycle_steps), key=lambda phase: sum(steps[phase::cycle_steps]))


def _let_the_device_catch_up() -> bool:
    """Whether there is one that could be waited for."""
    with contextlib.suppress(Exception):
        return any(framework.catch_up() for framework in loaded_frameworks())
    return False
