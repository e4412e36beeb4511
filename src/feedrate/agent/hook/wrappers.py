"""Wrap a framework's methods so that they are timed, and otherwise do just what they did."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .session import session
from .watched import Subject, Watched

Method = Callable[..., Any]
# Given the object whose `__iter__` was called: its watch and its pipeline, or None to pass it over.
Recognise = Callable[[Any], "tuple[Watched, Any] | None"]


def replace(owner: Any, name: str, wrap: Callable[[Method], Method]) -> None:
    original = getattr(owner, name)
    if not getattr(original, "feedrate_wraps", False):
        wrapper: Any = functools.wraps(original)(wrap(original))
        wrapper.feedrate_wraps = True
        wrapper.autograph_info__ = None  # which keeps AutoGraph from rewriting it
        setattr(owner, name, wrapper)


def harmless(watched: Watched | None, action: Method, *arguments: Any) -> Any:
    try:
        return action(*arguments)
    except Exception:
        session().fault(watched)
        return None


def followed_by(action: Method) -> Callable[[Method], Method]:
    """`action` gets the method's own positional arguments."""

    def wrap(original: Method) -> Method:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            try:
                result = original(*args, **kwargs)
            except BaseException as error:
                _hide_this_frame(error)
                raise
            if not session().lane.inside:
                harmless(None, action, *args)
            return result

        return wrapper

    return wrap


def note_origin(pipeline: Any, *_: Any) -> None:
    session().note_origin(pipeline)


def under_watch(pipeline: Any, subject: Subject) -> tuple[Watched, Any] | None:
    watched = session().watched_for(pipeline, subject)
    return (watched, pipeline) if watched else None


def opening(recognise: Recognise, adopt: Method | None = None) -> Callable[[Method], Method]:
    """For `__iter__`. `adopt` is given each iterator that will be watched."""

    def finish(watched: Watched, began: float, iterator: Any) -> None:
        watched.opened(began)
        session().by_iterator.put(iterator, watched)
        if adopt:
            adopt(iterator)

    def wrap(original: Method) -> Method:
        lane = session().lane

        def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
            watched, pipeline = (not lane.inside and harmless(None, recognise, self)) or (None,) * 2
            began = watched and watched.is_on and harmless(watched, watched.begin, pipeline)
            if not (watched and began):
                return original(self, *args, **kwargs)
            probe, lane.inside = watched.stages.probe, True
            if probe:
                probe.enter(watched.name)
            try:
                iterator = original(self, *args, **kwargs)
            except BaseException as error:
                watched.idle()
                _hide_this_frame(error)
                raise
            finally:
                lane.inside = False
                if probe:
                    probe.leave()
            harmless(watched, finish, watched, began, iterator)
            return iterator

        return wrapper

    return wrap


def fetching(
    ends_with: type[BaseException] = StopIteration,
    can_time: Callable[[Any], bool] | None = None,
    defer: Method | None = None,
) -> Callable[[Method], Method]:
    """For `__next__` and its like. `defer` takes over a result that is not yet the item."""

    def wrap(original: Method) -> Method:
        lane, find = session().lane, session().by_iterator.get

        def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
            passed_over = lane.inside or (can_time and not harmless(None, can_time, self))
            watched = None if passed_over else find(self)
            asked = watched and watched.is_on and harmless(watched, watched.ask)
            if not (watched and asked):
                return original(self, *args, **kwargs)
            probe, lane.inside = watched.stages.probe, True
            if probe:
                probe.enter(watched.name)
            try:
                item = original(self, *args, **kwargs)
            except BaseException as error:
                lane.inside = False
                if probe:
                    probe.leave()
                if isinstance(error, ends_with):
                    harmless(watched, watched.end, asked)
                elif isinstance(error, Exception):  # after Ctrl-C, the wait is left standing
                    watched.idle()
                _hide_this_frame(error)
                raise
            lane.inside = False
            records = 0 if defer else harmless(watched, watched.count, item)
            if probe:
                probe.leave(items=1, records=records or 0)
            if defer:
                harmless(watched, defer, watched, asked, item)
            elif watched.is_on:
                harmless(watched, watched.deliver, asked, records)
            return item

        return wrapper

    return wrap


def _hide_this_frame(error: BaseException) -> None:
    """So that a traceback reads as it would have. Python 3.11 and later honour this."""
    if error.__traceback__ is not None:
        error.__traceback__ = error.__traceback__.tb_next
