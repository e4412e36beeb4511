"""Wrap a library's methods so that they are timed, and otherwise do just what they did."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from time import perf_counter
from typing import Any, Optional

from ..experiment.read_ahead import Fetch
from ..loaders.loader import Loader, library_loader
from ..loaders.proxies import proxy
from ..patches import Method, Patches, hide_this_frame, replaced
from .session import Session
from .watched_loader import Subject, Watched

# A loader's watch and its pipeline, or None to pass it over.
Found = Optional[tuple[Watched, Any]]


class Cursor:
    """One pass. It stands in for the real iterator, whose class may be one that cannot change."""

    def __init__(self, iterator: Iterator[Any]) -> None:
        self.iterator = iterator

    def __next__(self) -> Any:
        return next(self.iterator)


class Hook:
    """What a `Loader` is given, to say how its library is watched. The patches stay for good.

    Nothing that it is given can fail the script: an error leaves a loader unwatched, with a note.
    """

    def __init__(self, session: Session, loader: Loader) -> None:
        self.patches = Patches()
        self.harmless = session.harmless
        self._session = session
        self._loader = loader
        if session.taps:
            self.harmless(None, loader.prepare_for_experiments, self.patches)

    def watch_class(self, kind: type) -> None:
        """Time every loop over an instance, whatever sort of iterator its `__iter__` gives."""
        find = self._session.by_iterator.get

        def recognise(pipeline: Any) -> Found:
            loader, in_experiments = self._loader, bool(self._session.taps)
            is_passed_over = kind in loader.classes and not (
                loader.owns(pipeline) and loader.is_timed_outside(pipeline, in_experiments)
            )
            return None if is_passed_over else self.watched(pipeline)

        def make(original: Method) -> Method:
            begin = self.beginning(recognise, original)

            def __iter__(loader: Any) -> Any:
                cursor = begin(loader)
                iterator = cursor.iterator
                methods = {"__iter__": lambda: iterator, "__next__": cursor.__next__}
                return proxy(iterator, methods) if find(cursor) else iterator

            return __iter__

        self.patches.wrap(kind, "__iter__", make)

    def watch_opening(
        self, kind: type, recognise: Callable[[Any], Found], adopt: Method | None = None
    ) -> None:
        """Time `__iter__`, and hand on its own iterator, whose fetches `watch_fetch` has to time.

        `recognise` is given the instance, and `adopt` each iterator that will be watched.
        """
        self.patches.wrap(kind, "__iter__", lambda method: self._opening(method, recognise, adopt))

    def watch_fetch(
        self,
        kind: type,
        name: str = "__next__",
        ends_with: type[BaseException] = StopIteration,
        can_time: Callable[[Any], bool] | None = None,
        defer: Method | None = None,
    ) -> None:
        """Time a method of an iterator's. `defer` takes over a result that is not yet the item."""
        taps = self._session.taps

        def make(method: Method) -> Method:
            if taps:
                method = taps.fetching(Fetch(name, method, ends_with), can_time)
            return self._fetching(method, ends_with, can_time, defer)

        self.patches.wrap(kind, name, make)

    def watch_release(self, kind: type, release: Method) -> None:
        """For an iterator that takes long to die. `release` does then what would follow anyway."""
        find, lane = self._session.by_iterator.get, self._session.lane
        is_finalizing = sys.is_finalizing  # by then, a module's globals may be gone

        def __del__(iterator: Any) -> None:
            if is_finalizing() or lane.inside or not (watched := find(iterator)):
                return
            began = perf_counter()
            self.harmless(watched, release, iterator)
            watched.loop.close(perf_counter() - began)

        if not hasattr(kind, "__del__"):
            kind.__del__ = __del__  # type: ignore[attr-defined]

    def watch_deletion(self, kind: type) -> None:
        """For an iterator whose own `__del__` ends its workers."""
        find = self._session.by_iterator.get

        def make(original: Method) -> Method:
            def __del__(iterator: Any, clock: Method = perf_counter) -> None:
                began = clock()
                original(iterator)
                if watched := find(iterator):
                    watched.dropped(clock() - began)

            return __del__

        self.patches.wrap(kind, "__del__", make)

    def after(self, kind: type, name: str, action: Method) -> None:
        """As `Patches.after`, but only for the script's own calls, and not for a loader's."""
        lane = self._session.lane

        @functools.wraps(action)
        def outside_loaders(*args: Any) -> None:
            if not lane.inside:
                self.harmless(None, action, *args)

        self.patches.after(kind, name, outside_loaders)

    def watched(self, pipeline: Any, **known: Any) -> Found:
        """`known` are fields of the `Subject` that differ from what the `Loader` says."""
        watched = self._session.watched_for(
            pipeline, lambda: replace(Subject.of(self._loader_of(pipeline), pipeline), **known)
        )
        return (watched, pipeline) if watched else None

    def adopt(self, iterator: Any, found: Found) -> None:
        """Time the fetches of an iterator that has been made without its loader's `__iter__`."""
        if found:
            watched, pipeline = found
            if watched.is_on:
                self._opened(watched, watched.begin(pipeline), iterator, None)
            if taps := self._session.taps:
                taps.note(watched, self._loader_of(pipeline), pipeline, iterator, False)

    def not_observed(self, reason: str, pipeline: Any = None) -> None:
        self._session.not_observed(self._loader.kind, reason, pipeline)

    def beginning(self, recognise: Callable[[Any], Found], start: Method) -> Method:
        """A function that begins a timed pass: it gives `start(argument)` as a `Cursor`."""
        self.watch_fetch(Cursor)
        return self._opening(lambda argument: Cursor(start(argument)), recognise, None, Cursor)

    def _loader_of(self, pipeline: Any) -> Loader:
        """Another library's subclass comes through the same methods, and has its own `Loader`."""
        own = self.harmless(None, library_loader, pipeline)
        return own if isinstance(own, type(self._loader)) else self._loader

    def _opening(
        self,
        original: Method,
        recognise: Callable[[Any], Found],
        adopt: Method | None,
        around: Method | None = None,
    ) -> Method:
        lane, harmless, taps = self._session.lane, self.harmless, self._session.taps

        def wrapper(loader: Any, *args: Any, **kwargs: Any) -> Any:
            found = None if lane.inside else harmless(None, recognise, loader)
            watched, pipeline = found or (None, None)
            began = watched and watched.is_on and harmless(watched, watched.begin, pipeline)
            start = functools.partial(original, loader, *args, **kwargs)
            if taps and watched and not began and taps.must_see(watched):
                with replaced(lane, "inside", True):
                    return taps.open(watched, self._loader_of(pipeline), pipeline, start, around)
            if not (watched and began):
                return original(loader, *args, **kwargs)
            profiler, lane.inside = watched.stages.profiler, True
            if profiler:
                profiler.enter(watched.name)
            try:
                iterator = (
                    taps.open(watched, self._loader_of(pipeline), pipeline, start, around)
                    if taps
                    else start()
                )
            except BaseException as error:
                watched.idle()
                hide_this_frame(error)
                raise
            finally:
                lane.inside = False
                if profiler:
                    profiler.leave()
            harmless(watched, self._opened, watched, began, iterator, adopt)
            return iterator

        return wrapper

    def _opened(self, watched: Watched, began: float, iterator: Any, adopt: Method | None) -> None:
        watched.opened(began)
        self._session.by_iterator.put(iterator, watched)
        if adopt:
            adopt(iterator)

    def _fetching(
        self,
        original: Method,
        ends_with: type[BaseException],
        can_time: Callable[[Any], bool] | None,
        defer: Method | None,
    ) -> Method:
        """This runs for every item, so its usual path spells out what `harmless` does."""
        session, harmless = self._session, self.harmless
        lane, find = session.lane, session.by_iterator.get

        def wrapper(iterator: Any, *args: Any, **kwargs: Any) -> Any:
            passed_over = lane.inside or (can_time and not harmless(None, can_time, iterator))
            watched = None if passed_over else find(iterator)
            try:
                asked = watched and watched.is_on and watched.ask()
            except Exception:
                session.fault(watched)
                asked = None
            if not (watched and asked):
                return original(iterator, *args, **kwargs)
            profiler, lane.inside = watched.stages.profiler, True
            if profiler:
                profiler.enter(watched.name)
            try:
                item = original(iterator, *args, **kwargs)
            except BaseException as error:
                lane.inside = False
                if profiler:
                    profiler.leave()
                if isinstance(error, ends_with):
                    harmless(watched, watched.end, asked)
                elif isinstance(error, Exception):  # after Ctrl-C, the wait is left standing
                    watched.idle()
                hide_this_frame(error)
                raise
            lane.inside, records = False, 0
            try:
                try:
                    records = 0 if defer else watched.count(item)
                finally:
                    if profiler:
                        profiler.leave(1, records)
                if defer:
                    defer(watched, asked, item)
                elif watched.is_on:
                    watched.deliver(asked, records)
            except Exception:
                session.fault(watched)
            return item

        return wrapper
