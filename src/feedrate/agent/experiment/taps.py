"""The innermost wrappers of a loader's `iter` and `next`, in a job that takes part in experiments.

They lie inside those that time the loader, and go on working where those have stopped: an item that
has been read ahead is the job's.
"""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from time import perf_counter
from typing import Any, Protocol

from ..hook.side_table import SideTable
from ..hook.watched_loader import Watched
from ..loaders.in_job import reference
from ..loaders.loader import Loader
from ..patches import Method, replaced
from ..settings import Settings
from ..timeline.ring import HOLD_AT
from ..timeline.watched_loop import Lane
from ..user_code import is_overhead
from .orders import Place
from .read_ahead import Fetch, Pass, Queues


class Host(Protocol):
    """The hook's session."""

    folder: str | None
    lane: Lane

    def retire(self) -> None: ...

    def ignoring_loaders(self) -> AbstractContextManager[None]: ...

    def harmless(self, watched: Watched | None, action: Method, *arguments: Any) -> Any: ...


class Steering(Protocol):
    """An experiment that is under way. None of its own faults leaves these methods."""

    is_over: bool

    def reach(self, tap: Tap, place: Place) -> None:
        """The loop has got there, and may be kept waiting."""

    def wait(self, tap: Tap, own: Pass) -> None:
        """Before an item is taken."""

    def took(self, tap: Tap, place: Place, seconds: float, item: Any) -> None:
        """After that, or after an opening."""


class Tap:
    """One of the job's loaders, through all of its passes."""

    def __init__(self, watched: Watched, loader: Loader) -> None:
        self.watched = watched
        self.loader = loader
        self.adopted: Settings | None = None
        self.queues = Queues()
        self._latest: Callable[[], Pass | None] = lambda: None
        self._adoption: tuple[Callable[[], Any], Callable[[Any], Any]] | None = None

    @property
    def latest(self) -> Pass | None:
        return self._latest()

    @latest.setter
    def latest(self, own: Pass) -> None:
        self._latest = weakref.ref(own)

    def to_iterate(self, pipeline: Any, iterate: Callable[[Any], Any]) -> Any:
        """With the adopted settings. One copy serves all epochs, as its shuffles have to go on."""
        if (settings := self.adopted) is None:
            return pipeline
        if not self._adoption or self._adoption[0]() is not pipeline:
            job = self.loader.in_job(pipeline)
            adopted = job.adopt(pipeline, lambda e: self.loader.configure(e, settings), iterate)
            self._adoption = reference(pipeline), adopted
            facts, loop = self.watched.facts, self.watched.loop
            facts.setdefault("adopted_at_item", loop.all_items)
            facts.setdefault("dropping_seconds", loop.dropping_seconds / max(loop.all_items, 1))
            with contextlib.suppress(OSError):  # feedrate may have gone, and its folder with it
                self.watched.refresh()
        return self._adoption[1](pipeline)


class Taps:
    def __init__(self, host: Host, begin: Callable[[Taps, Tap], Steering]) -> None:
        """`begin` is called when the controller wants the job to wait for its orders."""
        self.host = host
        self.by_name: dict[str, Tap] = {}
        self._begin = begin
        self._passes: SideTable[tuple[Tap, Pass]] = SideTable()
        self._steering: Steering | None = None
        # A fork drops nothing, since an iterator that dies would end workers that are not its own.
        self._is_a_fork = False
        os.register_at_fork(after_in_child=lambda: setattr(self, "_is_a_fork", True))

    def open(
        self,
        watched: Watched,
        loader: Loader,
        pipeline: Any,
        start: Callable[[], Any],
        around: Method | None,
    ) -> Any:
        """`start` makes the iterator. `around` is what the hook puts around the user's own."""
        tap = self._tap(watched, loader)
        try:
            if steering := self._active():
                steering.reach(tap, "opening")
            began = perf_counter()
            adopted = self.host.harmless(None, tap.to_iterate, pipeline, self._iterate)
            if adopted is None or adopted is pipeline:
                iterator = start()
            else:
                iterator = around(iter(adopted)) if around else iter(adopted)
            if steering:
                steering.took(tap, "opening", perf_counter() - began, None)
        except BaseException as error:
            _hide_own_frames(error)
            raise
        self.host.harmless(None, self.note, watched, loader, pipeline, iterator, around is not None)
        return iterator

    def must_see(self, watched: Watched) -> bool:
        """Whether a loader's openings matter, also once it is no longer timed."""
        tap = None if self._is_a_fork else self.by_name.get(watched.name)
        return bool(tap and (tap.queues.passes or tap.adopted is not None))

    def holds(self, watched: Watched) -> bool:
        """Whether a loader that nobody reads may be alive only for a copy's sake."""
        tap = self.by_name.get(watched.name)
        if not (tap and (self._active() or tap.adopted is not None or tap.queues.passes)):
            return False
        return tap.latest is None or tap.latest.iterator is None

    def note(
        self, watched: Watched, loader: Loader, pipeline: Any, iterator: Any, is_wrapped: bool
    ) -> None:
        """A pass has begun."""
        tap = self._tap(watched, loader)
        tap.latest = own = Pass(loader.in_job(pipeline), iterator, is_wrapped, tap.queues)
        self._passes.put(iterator, (tap, own))

    def fetching(self, fetch: Fetch, is_real: Callable[[Any], bool] | None) -> Method:
        """`is_real` is False for a call that only adds a fetch to a graph."""
        find = self._passes.get

        def method(iterator: Any, *args: Any, **kwargs: Any) -> Any:
            try:
                tap, own = find(iterator) or (None, None)
                if not (tap and own and (tap.watched.is_on or tap.queues.passes or self._steering)):
                    return fetch.method(iterator, *args, **kwargs)
                if self._is_a_fork or own.is_reading:
                    return fetch.method(iterator, *args, **kwargs)
                is_steered = self._steering or tap.watched.loop.ring.head[HOLD_AT]
                if is_real and (is_steered or own.entries) and not is_real(iterator):
                    return fetch.method(iterator, *args, **kwargs)
                if is_steered:
                    return self._steered(tap, own, iterator, fetch, *args, **kwargs)
                return own.take(iterator, fetch, *args, **kwargs)
            except BaseException as error:
                _hide_own_frames(error)
                raise

        return method

    def _tap(self, watched: Watched, loader: Loader) -> Tap:
        if watched.name not in self.by_name:
            self.by_name[watched.name] = Tap(watched, loader)
        return self.by_name[watched.name]

    def _iterate(self, pipeline: Any) -> Any:
        """For an adopted buffer, which opens the script's loader in a thread or at a later time."""
        with replaced(self.host.lane, "inside", True):
            return iter(pipeline)

    def _steered(
        self, tap: Tap, own: Pass, iterator: Any, fetch: Fetch, *args: Any, **kwargs: Any
    ) -> Any:
        own.fetch, head = fetch, tap.watched.loop.ring.head
        if not self._active() and 0 < head[HOLD_AT] <= tap.watched.loop.all_items and _is_main():
            head[HOLD_AT] = 0.0
            self._steering = self.host.harmless(None, self._begin, self, tap)
        if not (steering := self._active()):
            return own.take(iterator, fetch, *args, **kwargs)
        tap.latest = own  # the script may have had a look through another iterator
        steering.reach(tap, "item")
        began = perf_counter()
        steering.wait(tap, own)
        try:
            item = own.take(iterator, fetch, *args, **kwargs)
        except fetch.ends_with:
            steering.took(tap, "end", perf_counter() - began, None)
            steering.reach(tap, "end")
            raise
        steering.took(tap, "item", perf_counter() - began, item)
        return item

    def _active(self) -> Steering | None:
        if self._steering and self._steering.is_over:
            self._steering = None
        return self._steering if _is_main() and not self._is_a_fork else None


def _is_main() -> bool:
    return threading.current_thread() is threading.main_thread()


def _hide_own_frames(error: BaseException) -> None:
    """So that the script's traceback reads as it would have."""
    while (frames := error.__traceback__) and is_overhead(frames.tb_frame):
        error.__traceback__ = frames.tb_next


def live_passes(taps: dict[Tap, float]) -> Iterator[tuple[Tap, Pass]]:
    return ((tap, own) for tap in taps if (own := tap.latest) and own.iterator is not None)
