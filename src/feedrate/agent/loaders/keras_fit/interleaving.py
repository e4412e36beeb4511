"""Have threads take turns, and some of them line by line, so that a race shows every time.

Two threads that share a file's position or a buffer spoil each other's batch only if one runs at
the wrong moment. Left to chance, that may not happen in a check and yet happen in training. Only
one thread runs at a time here, so each can have random states of its own.
"""

from __future__ import annotations

import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")
# Gives a function that puts the random generators back as they are now.
Keep = Callable[[], Callable[[], object]]

# After the first call, which runs alone, so many are interleaved two at a time.
PAIRED_CALLS = 4
# A loop gives way in its first rounds, which are like its others.
SWITCHED_VISITS = 2
# Tracing slows Python code some thirty times, so it ends after a few hundredths of a second of it.
MOST_EVENTS = 50_000
# A thread that stands still for this long, and for two whole calls, waits for the other's lock.
LEAST_PATIENCE_SECONDS = 0.1


class Turns:
    def __init__(self, keep: Keep) -> None:
        self._keep = keep
        self._changed = threading.Condition()
        self._begun = self._done = 0
        self._patience_seconds = LEAST_PATIENCE_SECONDS
        self._pairs: dict[int, _Pair] = {}
        self._own = threading.local()

    def take(self, call: Callable[[], T]) -> T:
        """Once those before it have ended. The two of a pair begin together."""
        with self._changed:
            number, self._begun = self._begun, self._begun + 1
            is_paired = 0 < number <= PAIRED_CALLS
            first = number - (is_paired and not number % 2)
            self._changed.wait_for(lambda: self._done >= first)
            pair = _Pair(self._keep, self._patience_seconds) if is_paired else None
            pair = self._own.pair = pair and self._pairs.setdefault(first, pair)
        began = time.perf_counter()
        try:
            if pair:
                pair.join()
            return call()
        finally:
            if pair:
                pair.leave()
            with self._changed:
                self._patience_seconds += 2 * (time.perf_counter() - began) * (not number)
                self._done += 1
                self._changed.notify_all()

    def interleaved(self, function: Callable[..., T], *arguments: Any) -> T:
        """Inside `take`: the part of the call in which the other of its pair gets its turns."""
        pair: _Pair | None = self._own.pair
        if pair is None:
            return function(*arguments)
        visits: Counter[tuple[Any, int]] = Counter()
        events = 0

        def on_event(frame: FrameType, event: str, _: Any) -> Any:
            nonlocal events
            events += 1
            place = frame.f_code, frame.f_lasti
            visits[place] += event in ("line", "c_return")
            pair.go_on(gives_way=0 < visits[place] <= SWITCHED_VISITS and event != "c_call")
            if events > MOST_EVENTS:
                sys.settrace(None)
                sys.setprofile(None)
            return on_event

        tracer, profiler = sys.gettrace(), sys.getprofile()
        sys.settrace(on_event)
        sys.setprofile(on_event)  # for two calls on one line, as in `f.seek(at); f.read(size)`
        try:
            return function(*arguments)
        finally:
            sys.setprofile(profiler)
            sys.settrace(tracer)
            pair.go_on(gives_way=False)


class _Pair:
    """Two threads, of which the one that has the turn runs."""

    def __init__(self, keep: Keep, patience_seconds: float) -> None:
        self._keep, self._patience_seconds = keep, patience_seconds
        self._changed = threading.Condition()
        self._runner: int | None = None
        self._waiter: int | None = None
        self._joined = self._progress = 0
        self._restore: dict[int, Callable[[], object]] = {}

    def join(self) -> None:
        """The last batch of an epoch has no other to wait for."""
        with self._changed:
            self._joined += 1
            # Settled here, or the second would be through before the first had woken up.
            if self._joined == 1:
                self._waiter = threading.get_ident()
            elif self._runner is None:
                self._runner = threading.get_ident()
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._joined > 1, self._patience_seconds)
        self.go_on(gives_way=False)

    def go_on(self, gives_way: bool) -> None:
        own = threading.get_ident()
        self._progress += 1
        if self._runner == own and not (gives_way and self._waiter):
            return
        with self._changed:
            if self._runner == own:
                self._hand_to(self._waiter)
            self._waiter = own
            while self._runner != own:
                progress = self._progress
                is_free = self._runner is None
                if is_free or not (
                    self._changed.wait(self._patience_seconds) or progress != self._progress
                ):
                    self._hand_to(own)

    def leave(self) -> None:
        with self._changed:
            self._hand_to(self._waiter)

    def _hand_to(self, thread: int | None) -> None:
        if self._runner is not None:
            self._restore[self._runner] = self._keep()
        if thread in self._restore:
            self._restore[thread]()
        self._runner, self._waiter = thread, None
        self._changed.notify_all()
