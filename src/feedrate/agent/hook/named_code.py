"""Make a watched loader of the function, class or variable that `--loader` names."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import multiprocessing
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import islice
from time import perf_counter
from typing import Any

from .. import surroundings
from ..items.leaves import is_array, leaves
from ..loaders.loader import library_loader, loader_for
from ..loaders.proxies import proxy
from ..patches import Method
from ..profiler.state import STATE
from ..user_code import origin_lines
from .entry import is_traced, other_fetches, this_session
from .named_calls import Calls, CallsTable, words_of
from .named_loader import Namespace, name_lines
from .stand_ins import stand_in, time_class
from .wrappers import Cursor, Found, Hook

# A function returns a few loaders at most, as for training, validation and testing.
_MOST_RETURNED = 8


def watch(namespace: Namespace, name: str) -> str | None:
    """Put a timed stand-in in its place. Returns why, if that cannot be done."""
    first, *rest = name.split(".")
    owner, value = None, namespace[first]
    for part in rest:
        owner, value = value, inspect.getattr_static(value, part, None)
        if value is None:
            return f"{first} has no {part!r}"
    if isinstance(value, type):
        return _watch_class(value, name)
    if owner is not None and not isinstance(owner, type):
        value = getattr(owner, rest[-1])
    rewrap = type(value) if isinstance(value, (staticmethod, classmethod)) else None
    code = value.__func__ if rewrap else value
    if inspect.iscoroutinefunction(code) or inspect.isasyncgenfunction(code):
        return "it is async, so other tasks run while it is waited for"
    if inspect.isfunction(code):
        timed = stand_in(code, _Function(code, name))
        # Pickle looks for a function where it says that it is, and an imported one is not there.
        timed.__module__ = getattr(owner, "__module__", namespace["__name__"])
        timed.__qualname__ = name
    elif isinstance(owner, type):
        return f"it is a {type(code).__name__}, not a method"
    elif _is_loader(code):
        timed = _watched_loader(code, name, 0.0)
    elif callable(code):
        call = stand_in(code, _Function(code, name))
        timed = proxy(code, {"__call__": call, "__reduce_ex__": code.__reduce_ex__})
    else:
        return f"it is a {type(code).__name__}, not a function, a class or a loader"
    if owner is None:
        namespace[name] = timed
    else:
        setattr(owner, rest[-1], rewrap(timed) if rewrap else timed)
    return None


class _NamedHook(Hook):
    def __init__(self, kind: str) -> None:
        super().__init__(this_session(), loader_for(None))
        self._kind = kind

    def watched(self, pipeline: Any, **known: Any) -> Found:
        if _is_part_of_a_loader():
            return None
        hook = Hook(this_session(), loader_for(pipeline))
        found = hook.watched(pipeline, kind=self._kind, trait=self._kind, **known)
        if found:
            found[0].facts["is_named"] = True
        return found

    def begin(self, iterator: Iterator[Any], spent_seconds: float = 0.0) -> Cursor:
        """A pass over an iterator, which the script has already waited so long for."""

        def recognise(_: Any) -> Found:
            found = self.watched(iterator)
            if found and spent_seconds:
                found[0].opened(perf_counter() - spent_seconds)
            return found

        cursor: Cursor = self.beginning(recognise, lambda _: iterator)(iterator)
        return cursor


def _is_part_of_a_loader() -> bool:
    """Whether this thread works for a loader, or this process for a pool. A rank does neither."""
    if this_session().lane.inside or STATE.worker_of is not None or STATE.working():
        return True
    process = multiprocessing.current_process()
    target = getattr(getattr(process, "_target", None), "__module__", None)
    return process.daemon or target == "concurrent.futures.process"


class _Function:
    """Its first result shows whether it fetches a batch, or makes a loader."""

    def __init__(self, function: Method, name: str) -> None:
        self._function = function
        self._name = name
        self._table = CallsTable(function)
        self._fetches: bool | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        session = this_session()
        if session.harmless(None, _is_part_of_a_loader) is not False:
            return self._function(*args, **kwargs)
        if self._fetches:
            return self._fetch(args, kwargs, [], 0.0)
        began, session.lane.inside = perf_counter(), True
        try:
            result = self._function(*args, **kwargs)
        finally:
            session.lane.inside = False
        seconds = perf_counter() - began
        made = session.harmless(None, self._as_loader, result, args, kwargs, seconds)
        if self._fetches:
            return self._fetch(args, kwargs, [result], seconds)
        return result if made is None else made

    def _as_loader(self, result: Any, args: Any, kwargs: Any, seconds: float) -> Any:
        if _is_loader(result):
            self._fetches = False
            return _watched_loader(result, self._kind(words_of(args, kwargs)), seconds)
        several = list(filter(library_loader, islice(leaves(result), _MOST_RETURNED)))
        for each in several:
            name_lines(origin_lines(each)[:1])
        if self._fetches is None and result is not None:
            self._fetches = not several
        return None

    def _fetch(self, args: Any, kwargs: Any, fetched: list[Any], seconds: float) -> Any:
        calls: Calls | None = this_session().harmless(None, self._calls, args, kwargs, seconds)
        if calls is None:
            return fetched[0] if fetched else self._function(*args, **kwargs)
        calls.given, calls.fetched = (args, kwargs), fetched
        try:
            item = next(calls.cursor)
        except StopIteration:
            calls.cursor = None
            raise
        finally:
            calls.given = None
        calls.ahead -= 1
        return item

    def _calls(self, args: Any, kwargs: Any, seconds: float) -> Calls | None:
        calls = self._table.find(args, kwargs, surroundings.is_evaluating())
        if calls and calls.cursor is None:
            calls.cursor, calls.ahead = _NamedHook(self._kind(calls.words)).begin(calls, seconds), 0
        return calls

    def _kind(self, words: str) -> str:
        return f"{self._name}({words})"


def _is_loader(value: Any) -> bool:
    """Batches can be iterated too. A class of them has `to`, to be moved to a device."""
    if isinstance(value, Iterator) or library_loader(value):
        return True
    is_batch = isinstance(value, (Sequence, Mapping, Set)) or dataclasses.is_dataclass(value)
    return isinstance(value, Iterable) and not (is_batch or is_array(value) or hasattr(value, "to"))


def _watched_loader(loader: Any, kind: str, seconds: float) -> Any:
    """`seconds` went into making it, which for an iterator is a part of its first wait."""
    hook = _NamedHook(kind)
    if isinstance(loader, Iterator):
        fetch = stand_in(type(loader).__next__, _Passes(hook, loader, seconds).next)
        return proxy(loader, {"__next__": fetch, **other_fetches(loader, fetch)})
    if library_loader(loader):  # which is watched already
        name_lines(origin_lines(loader)[:1])
        return loader
    # The hook times a class, and this one's other instances are not meant.
    holder = type("Holder", (), {"__iter__": type(loader).__iter__})
    hook.watch_class(holder)
    return proxy(loader, {"__iter__": functools.partial(vars(holder)["__iter__"], loader)})


class _Passes:
    """Over an iterator. Each begins at its first item, wherever the iterator has got to by then."""

    def __init__(self, hook: _NamedHook, iterator: Iterator[Any], seconds: float) -> None:
        self._hook, self._iterator, self._seconds = hook, iterator, seconds
        self._cursor: Cursor | None = None
        self._lane_used_at = this_session().lane.last_at

    def next(self) -> Any:
        if is_traced(self._iterator):
            return next(self._iterator)
        if self._cursor is None:
            if this_session().lane.last_at != self._lane_used_at:
                self._seconds = 0.0  # it was made long before, and another loop has run since
            self._cursor, self._seconds = self._hook.begin(self._iterator, self._seconds), 0.0
        try:
            return next(self._cursor)
        except StopIteration:
            self._cursor = None
            raise


def _watch_class(kind: Any, name: str) -> str | None:
    originals = {key: getattr(kind, key) for key in ("__iter__", "__next__") if hasattr(kind, key)}
    if not originals:
        return f"it has no __iter__ or __next__. Name the method that fetches, as {name}.METHOD"
    time_class(_NamedHook(name), kind, originals)
    return None
