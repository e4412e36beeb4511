"""The call by which the user's code has made a loader, and the settings that this call takes."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import CodeType, FrameType, ModuleType
from typing import Any

from . import command_line
from .command_line import Option
from .user_code import end_of_call, first_argument, frames, is_users_file, line_of, users_among

# On a loader. It holds only built-in values, so that a pickle of it opens without feedrate.
_CALL = "_feedrate_call"
# More than a training project imports of its own. Their paths travel with each loader.
_MOST_MODULES = 300
# Among a caller's holders: the function itself, whose parameters are a parser's options.
PARAMETERS = "()"
# HfArgumentParser's methods, which make the arguments' object themselves.
PARSING = ("parse_args_into_dataclasses", "parse_json_file", "parse_yaml_file", "parse_dict")


@dataclass(frozen=True)
class Caller:
    """What is known of one of the user's calls, besides its line."""

    # The line and the column at which it ends. Python has those from 3.11 on.
    end: tuple[int, ...] = ()
    # The variables there that hold a parser's options, as `args` and `self.cfg` may, each with
    # what the keys of those options begin with.
    holders: dict[str, str] = field(default_factory=dict)
    # In a method, the class of `self`.
    owner: str = ""
    # Whether the next line's call has run its function with no library's code between them.
    is_direct: bool = False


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
    # By those lines.
    callers: dict[str, Caller] = field(default_factory=dict)
    # The keyword and the position of each setting that the call takes.
    takes: dict[str, tuple[str, int | None]] = field(default_factory=dict)
    # Those of the command line that may have given it its value.
    options: tuple[Option, ...] = ()
    # What `command_line.endings` gives.
    endings: tuple[tuple[int, int], ...] = ()
    # The files of the user's modules, any of which may change an option after it is parsed.
    modules: tuple[str, ...] = ()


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
    # A parser takes the keywords from the command line, and its own parameters are no settings.
    codes = codes[-1:] if name in PARSING else codes
    keywords = {keyword: (keyword, position) for keyword, position in _taken(codes).items()}
    vars(made)[_CALL] = name, keywords, tuple(map(line_of, users)), _surroundings(stack, users)


def argument(made: Any, setting: str) -> Argument | None:
    """None if the user's call does not take it, or was not seen."""
    own = getattr(made, "__dict__", {})
    if _CALL not in own or setting not in own[_CALL][1]:
        return None
    name, keywords, lines, (callers, all_options, *process) = own[_CALL]
    now = own.get(setting)
    options = tuple(
        option
        for option in map(Option._make, all_options)
        if type(now) not in (int, bool) or option.value in (now, None)
    )
    known = {line: Caller(*each) for line, each in callers.items()}
    keyword, position = keywords[setting]
    return Argument(name, keyword, position, lines, known, keywords, options, *process)


def call_of(made: Any) -> Argument | None:
    """The user's call itself, without any keyword."""
    if _CALL not in getattr(made, "__dict__", {}):
        return None
    name, _, lines, (callers, *_) = vars(made)[_CALL]
    return Argument(name, "", None, lines, {line: Caller(*each) for line, each in callers.items()})


def pass_call_on(made: Any, to: Any, prefix: str = "") -> None:
    """`to` has its settings from `made`, whose keywords for them begin with `prefix`."""
    if _CALL in vars(made):
        name, keywords, *rest = vars(made)[_CALL]
        own = {key.removeprefix(prefix): e for key, e in keywords.items() if key.startswith(prefix)}
        vars(to)[_CALL] = name, own, *rest


def _surroundings(stack: Sequence[FrameType], users: Sequence[FrameType]) -> tuple[Any, ...]:
    """The fields of each `Caller` by its line, those of each `Option`, the endings, the modules."""
    parsers = command_line.parsed(stack)
    callers = {}
    for frame in reversed(users):
        own, holders = _locals(frame), {}
        itself = own.get("self")
        named = {**frame.f_globals, **own, PARAMETERS: frame.f_code} if parsers else {}
        with contextlib.suppress(Exception):
            attributes = object.__getattribute__(itself, "__dict__") if parsers else {}
            named.update({f"self.{name}": value for name, value in attributes.items()})
        for parser in parsers:
            with contextlib.suppress(Exception):
                keys = {name: parser.key_of(value) for name, value in named.items()}
                holders.update({name: key for name, key in keys.items() if key})
        owner = type(itself).__name__ if "self" in own else ""
        is_direct = any(each in users for each in stack[stack.index(frame) + 1 :][:1])
        callers[line_of(frame)] = end_of_call(frame), holders, owner, is_direct
    options = [tuple(option) for parser in parsers for option in parser.options]
    if not options:
        return callers, options
    return callers, options, command_line.endings(), _users_modules(len(sys.modules))


@functools.lru_cache(maxsize=1)
def _users_modules(_imported: int) -> tuple[str, ...]:
    """Looked for again only after an import. A lazy module would load if it were asked."""
    modules = (each for each in list(sys.modules.values()) if type(each) is ModuleType)
    paths = (vars(each).get("__file__") for each in modules)
    own = (path for path in paths if isinstance(path, str) and is_users_file(path))
    return tuple(dict.fromkeys(path for path in own if path.endswith(".py")))[:_MOST_MODULES]


def _locals(frame: FrameType) -> Mapping[str, Any]:
    """Before Python 3.13 the frame keeps what is read, so a later `del` would free nothing."""
    code, snapshot = frame.f_code, frame.f_locals
    found = dict(snapshot)
    # The frame, the variable and the argument. Any other holder has called `locals()`.
    is_private = sys.getrefcount(snapshot) <= 3 and sys.gettrace() is None
    if isinstance(snapshot, dict) and code.co_flags & inspect.CO_OPTIMIZED and is_private:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            snapshot.pop(name, None)
    return found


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
