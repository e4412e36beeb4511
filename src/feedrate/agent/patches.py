"""Replace attributes of other people's classes, and put them back."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

_undoing: list[Callable[[], None]] = []


def wrap(owner: Any, name: str, make: Callable[[Any], Any]) -> None:
    """`make` is given the present function, and returns the one to use instead."""
    original = vars(owner)[name]
    wrapper = functools.wraps(original)(make(original))
    setattr(owner, name, wrapper)

    def undo() -> None:
        # A later wrapper keeps calling this one, which does nothing once the probe is closed.
        if vars(owner).get(name) is wrapper:
            setattr(owner, name, original)

    _undoing.append(undo)


def after(owner: Any, name: str, action: Callable[[Any], object]) -> None:
    """Call `action` with the object, each time that a method of it has returned."""

    def make(method: Any) -> Any:
        def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
            result = method(self, *args, **kwargs)
            with contextlib.suppress(Exception):
                action(self)
            return result

        return wrapper

    wrap(owner, name, make)


@contextlib.contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """For one block, and apart from the probe's own patches."""
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if getattr(owner, name) is value:
            setattr(owner, name, original)


def optional() -> contextlib.AbstractContextManager[None]:
    """Around a patch of something private, so that the others still go in if it has moved."""
    return contextlib.suppress(AttributeError, KeyError)


def on_undo(action: Callable[[], None]) -> None:
    _undoing.append(action)


def undo_all() -> None:
    while _undoing:
        with contextlib.suppress(Exception):
            _undoing.pop()()
