"""Replace methods of other people's classes, and put them back."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from .import_hooks import when_imported

Method = Callable[..., Any]

# On a wrapper: the names of the functions that made it, and made the wrappers inside it.
_MAKERS = "feedrate_makers"


class Patches:
    """Some patches that are undone together, or never. Making the same one twice does nothing."""

    def __init__(self) -> None:
        self._undoing: list[Callable[[], None]] = []

    def wrap(self, owner: Any, name: str, make: Callable[[Method], Method]) -> None:
        """`make` is given the present method, and returns the one to use instead."""
        self._wrap(owner, name, make, maker=make)

    def after(self, owner: Any, name: str, action: Method) -> None:
        """Each time that a method has returned, call `action` with its positional arguments."""

        def make(method: Method) -> Method:
            def wrapper(*args: Any, **kwargs: Any) -> Any:
                try:
                    result = method(*args, **kwargs)
                except BaseException as error:
                    hide_this_frame(error)
                    raise
                try:  # noqa: SIM105 (`suppress` would triple the cost)
                    action(*args)
                except Exception:
                    pass
                return result

            return wrapper

        self._wrap(owner, name, make, maker=action)

    def when_imported(self, module: str, action: Callable[[ModuleType], object]) -> None:
        self._undoing.append(when_imported(module, action))

    def undo(self) -> None:
        while self._undoing:
            with contextlib.suppress(Exception):
                self._undoing.pop()()

    def _wrap(self, owner: Any, name: str, make: Callable[[Method], Method], maker: Any) -> None:
        original, is_inherited = getattr(owner, name), name not in vars(owner)
        makers, own = getattr(original, _MAKERS, ()), f"{maker.__module__}.{maker.__qualname__}"
        if own in makers:
            return
        wrapper: Any = functools.wraps(original)(make(original))
        setattr(wrapper, _MAKERS, (*makers, own))
        wrapper.autograph_info__ = None  # which keeps AutoGraph from rewriting it
        setattr(owner, name, wrapper)

        def undo() -> None:
            # Someone's later wrapper keeps calling this one, so it has to stay.
            if vars(owner).get(name) is not wrapper:
                return
            if is_inherited:
                delattr(owner, name)
            else:
                setattr(owner, name, original)

        self._undoing.append(undo)


@contextlib.contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Any attribute, for one block."""
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if getattr(owner, name) is value:
            setattr(owner, name, original)


def optional() -> contextlib.AbstractContextManager[None]:
    """Around a patch of something private, so that the others still go in if it has moved."""
    return contextlib.suppress(AttributeError)


def hide_this_frame(error: BaseException) -> None:
    """In a wrapper, so that a traceback reads as it would have. Python 3.11 and later honour it."""
    if error.__traceback__ is not None:
        error.__traceback__ = error.__traceback__.tb_next
