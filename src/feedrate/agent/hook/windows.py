"""Look inside loaders with the profiler, in short windows that come ever more rarely."""

from __future__ import annotations

import _thread
import contextlib
import math
import os
from time import perf_counter, sleep
from typing import Any

from ..profiler.profiler import Profiler
from ..profiler.state import OFF, TIMING

# A window lasts this long and for this many items. The first step, which may compile, is over.
WINDOW_SECONDS = 5.0
WINDOW_ITEMS = 4
FIRST_ITEM = 2
# A trace needs its samples close together. That slows the job more, and gives enough in this time.
TRACED_WINDOW_SECONDS = 1.0
# Sampling slows the job, so the gap after a window is long, and grows. It stretches with a window
# that had to wait for its items.
FIRST_GAP_SECONDS = 30.0
GAP_GROWTH = 3
LONGEST_GAP_SECONDS = 300.0
# By then the workers have reported on a window.
REPORTING_SECONDS = 0.1
# A loop that asks for nothing for this long may have been left.
LEFT_SECONDS = 2.0


class Stages:
    """Looks inside a loader. This one sees nothing."""

    # If there is one, it is entered under the loader's name around each call to the loader.
    profiler: Any = None

    def __init__(self, name: str) -> None:
        self.name = name

    def begin(self, pipeline: Any) -> None:
        """Comes before each iterator is made, and so before its workers start."""

    def asked(self, is_evaluating: bool) -> None:
        pass

    def delivered(self, records: int, now: float) -> None:
        pass

    def pause(self) -> None:
        """The loop has come to an end for now."""

    def collect(self, is_last: bool) -> dict[str, Any] | None:
        return None

    def stop(self) -> None:
        pass


class _Shared:
    """A process has one profiler, which is on while any loader's window is open."""

    def __init__(self) -> None:
        self.profiler: Any = None
        self.users: set[Stages] = set()
        self.open: set[Stages] = set()
        # Then the stages of a loader that only evaluates are not worth their cost.
        self.has_training = False
        self.window_seconds = WINDOW_SECONDS
        os.register_at_fork(after_in_child=lambda: self.open.clear())

    def install(self, keeps_spans: bool) -> None:
        """For good, and before the hook's wrappers, so that the profiler's own run inside those."""
        self.profiler = Profiler(activity=keeps_spans, is_gentle=not keeps_spans)
        self.window_seconds = TRACED_WINDOW_SECONDS if keeps_spans else WINDOW_SECONDS
        self.join(Stages(""))

    def join(self, user: Stages) -> Any:
        self.users.add(user)
        self.profiler = self.profiler or Profiler(is_gentle=True)
        return self.profiler

    def switch(self, user: Stages, is_open: bool) -> None:
        (self.open.add if is_open else self.open.discard)(user)
        if user in self.users:
            self.profiler.switch(TIMING if self.open else OFF)

    def leave(self, user: Stages) -> None:
        self.switch(user, False)
        self.users.discard(user)
        if not self.users:
            self.close()

    def close(self) -> None:
        if self.profiler:
            self.profiler.close()
        self.profiler, self.users, self.open, self.has_training = None, set(), set(), False


SHARED = _Shared()


class SampledStages(Stages):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._items = self._window_items = 0
        self._opened_at: float | None = None
        self._news_at: float | None = None
        self._idle_since: float | None = None
        self._due = self._window_seconds = 0.0
        self._gap_seconds = FIRST_GAP_SECONDS
        self._raw: dict[str, Any] | None = None

    def begin(self, pipeline: Any) -> None:
        self.profiler = SHARED.join(self)

    def asked(self, is_evaluating: bool) -> None:
        self._idle_since = None
        if self._opened_at is not None or self._items < FIRST_ITEM:
            return
        SHARED.has_training |= not is_evaluating
        if perf_counter() >= self._due and not (is_evaluating and SHARED.has_training):
            opened_at = self._opened_at = perf_counter()
            SHARED.switch(self, True)
            _thread.start_new_thread(self._pause_if_left, (opened_at,))

    def delivered(self, records: int, now: float) -> None:
        self._items += 1
        self._idle_since, opened_at = now, self._opened_at
        if opened_at is None:
            return
        self._window_items += 1
        seconds = self._window_seconds + now - opened_at
        if seconds >= SHARED.window_seconds and self._window_items >= WINDOW_ITEMS:
            self.pause()
            self._due = now + self._gap_seconds * seconds / SHARED.window_seconds
            self._gap_seconds = min(self._gap_seconds * GAP_GROWTH, LONGEST_GAP_SECONDS)
            self._window_items, self._window_seconds = 0, 0.0

    def pause(self) -> None:
        """The window goes on when the loop does."""
        opened_at, self._opened_at = self._opened_at, None
        if opened_at is not None:
            self._window_seconds += perf_counter() - opened_at
            self._news_at = perf_counter() + REPORTING_SECONDS
            SHARED.switch(self, False)

    def collect(self, is_last: bool) -> dict[str, Any] | None:
        """Just after a window it would have to wait for the workers, so it is put off."""
        is_due = self._news_at is not None and (is_last or perf_counter() >= self._news_at)
        if is_due or self._opened_at is not None:
            self._raw, self._news_at = self._gather(), None
        return self._raw

    def stop(self) -> None:
        self.pause()
        self.profiler = None
        SHARED.leave(self)

    def _pause_if_left(self, opened_at: float) -> None:
        """A loop that is left by `break` says nothing, and its window would stay open."""
        with contextlib.suppress(Exception):
            while self._opened_at == opened_at:
                sleep(LEFT_SECONDS / 4)
                if perf_counter() - (self._idle_since or math.inf) > LEFT_SECONDS:
                    self.pause()

    def _gather(self) -> dict[str, Any]:
        return {"profiler": self.profiler.collect(self.name)}
