"""The call by which the user's code has made a loader, and the settings that this call takes."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType
from typing import Any

from .user_code import first_argument, frames, line_of, users_among

# On a loader. It holds only built-in values, so that a pickle of it opens without feedrate.
_CALL = "_feedrate_call"


@dataclass(frozen=True)
class Argument:
    """By which the user gives a setting, whether they have written it or left it out."""

    # The library's function or class, as `create_loader`.
    call: str
    keyword: str
    # Among the positional arguments, if it can be one.
    position: int | None
    # The `path:line` of that call, and of the user's calls that led to it.
    lines: tuple[str, ...]


def note_call(made: Any, function: Callable[..., Any]) -> None:
    """Just after the library's `function` has made an object. A subclass's own call comes later."""
    stack = list(frames())
    users = users_among(stack)
    if not users:
        return
    between = stack[: stack.index(users[0])][::-1]
    codes = [*(frame.f_code for frame in between), inspect.unwrap(function).__code__]
    if between and codes[0].co_name != "__init__" and first_argument(between[0]) is not made:
        name = codes[0].co_name
    else:
        name = type(first_argument(between[0]) if between else made).__name__
    keywords = {keyword: (keyword, position) for keyword, position in _taken(codes).items()}
    vars(made)[_CALL] = name, keywords, tuple(map(line_of, users))


def argument(made: Any, setting: str) -> Argument | None:
    """None if the user's call does not take it, or was not seen."""
    name, keywords, lines = getattr(made, "__dict__", {}).get(_CALL, ("", {}, ()))
    if setting not in keywords:
        return None
    keyword, position = keywords[setting]
    return Argument(name, keyword, position, lines)


def pass_call_on(made: Any, to: Any, prefix: str = "") -> None:
    """`to` has its settings from `made`, whose keywords for them begin with `prefix`."""
    if _CALL in vars(made):
        name, keywords, lines = vars(made)[_CALL]
        own = {key.removeprefix(prefix): e for key, e in keywords.items() if key.startswith(prefix)}
        vars(to)[_CALL] = name, own, lines


def _taken(codes: list[CodeType]) -> dict[str, int | None]:
    """The first one's parameters, and those of each that it hands its `**kwargs` on to."""
    found: dict[str, int | None] = {}
    for code in codes:
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        skipped = int(names[:1] in (("self",), ("cls",), ("obj",)))
        positional = () if found else names[skipped : code.co_argcount]
        for name in names[skipped:]:
            found.setdefault(name, positional.index(name) if name in positional else None)
        if not code.co_flags & inspect.CO_VARKEYWORDS:
            break
    return found
