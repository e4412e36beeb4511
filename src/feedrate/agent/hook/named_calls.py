"""The calls of a function that fetches a batch, sorted into loaders and made into iterators."""

from __future__ import annotations

import enum
import numbers
import os
import re
import sys
import threading
import weakref
from types import FrameType
from typing import Any

from ..patches import Method
from .session import MOST_LOADERS

# Such as "train" and "val". A path or an index is a position in the data, and names no loader.
_WORD = re.compile(r"[A-Za-z_-]{1,24}")
_PLAIN = (str, bytes, numbers.Number, enum.Enum, type(None))


def words_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    """The arguments that say which data is meant, as they would be written."""
    named = [*(("", each) for each in args), *((f"{key}=", each) for key, each in kwargs.items())]
    return ", ".join(
        f"{prefix}{value.name if isinstance(value, enum.Enum) else repr(value)}"
        for prefix, value in named
        if isinstance(value, (bool, enum.Enum)) or (type(value) is str and _WORD.fullmatch(value))
    )


class _Same:
    """Stands for an object by its identity, without keeping it alive."""

    def __init__(self, value: Any) -> None:
        self._id = id(value)
        try:
            self.get: Method | None = weakref.ref(value)
        except TypeError:  # as for a list, which is then never known again
            self.get = None

    def __hash__(self) -> int:
        return self._id

    def __eq__(self, other: object) -> bool:
        value = self.get and self.get()
        return value is not None and isinstance(other, _Same) and value is (other.get or bool)()


# The positional arguments and the pairs of keywords, with a `_Same` for each object.
_Marks = tuple[tuple[Any, ...], tuple[tuple[str, Any], ...]]


def _mark(value: Any) -> Any:
    return value if isinstance(value, _PLAIN) else _Same(value)


def _unmarked(mark: Any) -> Any:
    return mark.get() if isinstance(mark, _Same) and mark.get else mark


class Calls:
    """One loader's calls. Each item comes from a call with the script's latest arguments."""

    def __init__(self, function: Method, words: str, marks: _Marks) -> None:
        self.words = words
        # False if the arguments vary, since the next call's are then not known before it is made.
        self.can_read_ahead = all(
            mark.get for mark in (*marks[0], *dict(marks[1]).values()) if isinstance(mark, _Same)
        )
        # The pass that is under way, and the calls that were made beyond what the script has had.
        self.cursor: Any = None
        self.ahead = 0
        # The arguments of the script's call while it lasts, and its result if that is here already.
        self.given: tuple[tuple[Any, ...], dict[str, Any]] | None = None
        self.fetched: list[Any] = []
        self._function = function
        self._marks = marks
        self._made = 0

    def __iter__(self) -> Calls:
        return self

    def __next__(self) -> Any:
        if self.fetched:
            item = self.fetched.pop()
        else:
            args, kwargs = self.given or self._usual_arguments()
            item = self._function(*args, **kwargs)
        self.ahead += 1
        self._made += 1
        return item

    def as_written(self) -> tuple[Method, str | None]:
        """The function, and its arguments if they are only words, numbers and switches."""
        args, pairs = self._marks
        named = [*(("", each) for each in args), *((f"{key}=", each) for key, each in pairs)]
        # Until it has come again, a number may be a position in the data.
        kinds = (bool, type(None), *((int, float) if self._made > 1 else ()))
        are_plain = self.can_read_ahead and all(
            type(value) in kinds or (type(value) is str and _WORD.fullmatch(value))
            for _, value in named
        )
        words = ", ".join(f"{prefix}{value!r}" for prefix, value in named)
        return self._function, words if are_plain else None

    def _usual_arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        args, pairs = self._marks
        return tuple(map(_unmarked, args)), {key: _unmarked(mark) for key, mark in pairs}


class CallsTable:
    """Calls with the same arguments are one loader, wherever they are made.

    So are calls from one place that agree in their words, whatever else they pass.
    """

    def __init__(self, function: Method) -> None:
        self._function = function
        self._by_arguments: dict[Any, Calls] = {}
        self._by_place: dict[Any, Calls] = {}
        self._evaluations: set[Calls] = set()

    def find(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], is_evaluating: bool
    ) -> Calls | None:
        """None once there are too many."""
        marks = tuple(map(_mark, args)), tuple((key, _mark(each)) for key, each in kwargs.items())
        caller = os.getpid(), threading.get_ident(), is_evaluating
        calls = self._by_arguments.get((caller, marks))
        if calls is None or not calls.can_read_ahead:
            calls = self._at_this_place(caller, words_of(args, kwargs), marks)
        if is_evaluating and calls:
            self._evaluations.add(calls)
        while self._evaluations and not is_evaluating:
            self._evaluations.pop().cursor = None  # each evaluation is a pass
        return calls

    def _at_this_place(self, caller: Any, words: str, marks: _Marks) -> Calls | None:
        place = caller, words, _stack()
        if calls := self._by_place.get(place):
            calls.can_read_ahead = False
            if calls.ahead:  # those items came from other arguments
                calls.cursor = None
        elif len(self._by_place) < MOST_LOADERS:
            calls = Calls(self._function, words, marks)
            self._by_place[place] = self._by_arguments[caller, marks] = calls
        return calls


def _stack() -> tuple[tuple[int, int], ...]:
    """All of it, since one function may run both the training and the validation."""
    found = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_globals.get("__package__") != __package__:
            found.append((id(frame.f_code), frame.f_lineno))
        frame = frame.f_back
    return tuple(found)
