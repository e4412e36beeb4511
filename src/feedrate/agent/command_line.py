"""The counts and switches that this process's command line can set, and the objects that hold them.

An option is listed only if words that are added at the end of the command line would set it. No
parser is run again to find that out, since one may open files. No text of the user's is kept.

Every process below a watched command that imports argparse loads this, so it imports little.
"""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

from .patches import Method, Patches, hide_this_frame

# No loader has more workers or a deeper buffer, and a larger number may be a secret.
_MOST_COUNT = 4096
_MOST_PARSES = 16
# What PyTorch's older launcher and DeepSpeed put before the script's own words.
_RANK = re.compile(r"--local[-_]rank=\d+")
_PLAIN_KEY = re.compile(r"[A-Za-z_][\w-]*")
_REFERENCE = re.compile(r"\$\{([\w.]+)\}")


class Option(NamedTuple):
    # Its parser's name and its own, with dots between: `hydra.data.num_workers`.
    key: str
    value: Any
    # The words that give it a count, with `{}` for that; that turn it on; and that turn it off.
    counted: tuple[str, ...] = ()
    on: tuple[str, ...] = ()
    off: tuple[str, ...] = ()
    choices: tuple[int, ...] = ()
    # The class or function whose argument it is, where Hydra's `_target_` names one.
    target: str = ""


class Parsed(NamedTuple):
    """What one parser has made of the command line."""

    options: list[Option]
    # For an object that holds options: what their keys begin with. Else None.
    key_of: Callable[[Any], str | None]


class _Parse:
    def __init__(self, parser: Any, namespace: Any, rest: list[str], inner: list[Any]) -> None:
        self.namespace, self.rest, self.parser = namespace, rest, parser
        # Words at the end go to the last subcommand.
        self.last = inner[0] if inner else parser
        self.values = {key: each for key, each in vars(namespace).items() if _is_kept(each)}
        self.words = sys.argv[1:]
        self.is_strict = False


_parses: list[_Parse] = []
# `sys.argv` as Python has made it. A script that binds the name to a list of its own does not read
# its command line.
_first_argv: list[Any] = []


def watch_argparse(argparse: Any, argv: list[str] | None) -> None:
    _first_argv.append(argv)
    patches = Patches()
    patches.wrap(argparse.ArgumentParser, "parse_known_args", _noting)
    patches.after(argparse.ArgumentParser, "parse_args", _note_strict)


def _noting(parse: Method) -> Method:
    # For each parse that is under way: those of its subcommands that have ended, innermost first.
    under_way: list[list[Any]] = []

    def parse_known_args(self: Any, *args: Any, **kwargs: Any) -> Any:
        inner: list[Any] = []
        under_way.append(inner)
        try:
            result = parse(self, *args, **kwargs)
        except BaseException as error:
            hide_this_frame(error)
            raise
        finally:
            under_way.pop()
        with contextlib.suppress(Exception):
            if under_way:
                under_way[-1] += [*inner, self]
            elif len(_parses) < _MOST_PARSES and _is_given(args[0] if args else kwargs.get("args")):
                is_nested = any(each.nargs == "A..." for each in self._actions)
                _parses.append(_Parse(self, result[0], result[1], inner * is_nested))
        return result

    return parse_known_args


def _note_strict(parser: Any, *_: Any) -> None:
    for parse in _parses[-1:]:
        parse.is_strict |= parse.parser is parser


def _is_replaced() -> bool:
    """A process that is spawned is given its parent's."""
    return any(
        sys.argv is not each and "--multiprocessing-fork" not in each for each in _first_argv
    )


def _is_given(words: Sequence[str] | None) -> bool:
    """Whether these are the command line's, or what an earlier parser has left of them."""
    if _is_replaced():
        return False
    if words is None or any(words is each.rest for each in _parses):
        return True
    if list(words) != sys.argv[1:]:
        return False
    # Without any words, `parse_args([])` looks like `parse_args(sys.argv[1:])`.
    frame: FrameType | None = sys._getframe()
    while frame and not words:
        if frame.f_globals.get("__name__") == "__main__" and "argv" in frame.f_code.co_names:
            return True
        frame = frame.f_back
    return bool(words)


def parsed(stack: Sequence[FrameType]) -> list[Parsed]:
    """By each parser that is known. `stack` is the calling thread's, innermost first."""
    if _is_replaced() or "--" in sys.argv:
        return []
    found = []
    for read in (_by_argparse, _by_hydra, _by_click, _by_absl):
        with contextlib.suppress(Exception):  # they read other people's private attributes
            found += list(read(stack))
    return [each for each in found if each.options]


def endings() -> tuple[tuple[int, int], ...]:
    """How a command that hands its last words to this script may end, as `ending` gives it."""
    words = sys.argv[1:]
    words = words[1:] if words and _RANK.fullmatch(words[0]) else words
    module = getattr(getattr(sys.modules.get("__main__"), "__spec__", None), "name", None)
    names = [sys.argv[0], *([module.removesuffix(".__main__")] if module else [])]
    return tuple((len(words) + 1, ending([name, *words])) for name in names)


def ending(words: Sequence[str]) -> int:
    """A checksum of a script's name and its arguments, which may be secret."""
    import zlib

    return zlib.crc32(os.fsencode("\0".join([os.path.basename(words[0]), *words[1:]])))


def _is_kept(value: Any) -> bool:
    return value is None or (type(value) in (int, bool) and abs(value) <= _MOST_COUNT)


def _spelling(names: Sequence[str]) -> str:
    """As the user has typed it, or else the first long one."""
    typed = {word.partition("=")[0] for word in sys.argv[1:]}
    typed |= {word[:2] for word in sys.argv[1:] if word[2:].isdigit()}
    return min(names, key=lambda name: (name not in typed, not name.startswith("--")))


def _by_argparse(_: Sequence[FrameType]) -> Iterator[Parsed]:
    for number, parse in enumerate(_parses):
        # A remainder would take the words, and a subcommand would not know them.
        takes_all = any(each.nargs in ("...", "A...") for each in parse.last._actions)
        if takes_all or parse.words != sys.argv[1:]:
            continue
        name, now = f"argparse{number}", vars(parse.namespace)
        exclusive = [a for g in parse.last._mutually_exclusive_groups for a in g._group_actions]
        options = [
            _of_action(action, Option(f"{name}.{action.dest}", parse.values[action.dest]))
            for action in parse.last._actions
            if action.option_strings and action.dest in parse.values and action not in exclusive
            if now.get(action.dest, parse.values[action.dest]) is parse.values[action.dest]
            if _reaches(parse, action.option_strings)
        ]
        # HfArgumentParser moves the values into dataclasses.
        kinds = getattr(parse.parser, "dataclass_types", ())
        usable = [each for each in options if each.counted or each.on or each.off]
        yield Parsed(usable, _held_by(name, [parse.namespace, now], kinds))


def _held_by(
    name: str, holders: Sequence[Any], kinds: Sequence[type] = ()
) -> Callable[[Any], str | None]:
    known = {id(each) for each in holders}
    return lambda value: name if id(value) in known or type(value) in kinds else None


def _reaches(parse: _Parse, names: Sequence[str]) -> bool:
    """Whether no other parser refuses the option, or takes it before this one sees it."""
    for other in (each for each in _parses if each is not parse):
        known = other.last._option_string_actions
        is_earlier = _parses.index(other) < _parses.index(parse)
        is_taken = any(each.startswith(name) for name in names for each in known)
        if is_earlier and is_taken and other.parser is not parse.parser:
            return False
        if other.is_strict and not is_earlier and not all(name in known for name in names):
            return False
        if other.is_strict and is_earlier and not is_taken:
            return False
    return True


def _of_action(action: Any, option: Option) -> Option:
    kind, flag = type(action).__name__, _spelling(action.option_strings)
    if kind == "BooleanOptionalAction":
        flag = next(each for each in action.option_strings if each.startswith("--"))
        return option._replace(on=(flag,), off=(f"--no-{flag[2:]}",))
    if kind in ("_StoreTrueAction", "_StoreFalseAction", "_StoreConstAction"):
        on, off = (flag,) * (action.const is True), (flag,) * (action.const is False)
        return option._replace(on=on, off=off)
    if kind != "_StoreAction" or action.nargs not in (None, "?"):
        return option
    # Without a type, the count would arrive as text.
    if action.type is int:
        choices = tuple(filter(_is_kept, list(action.choices or ())[:_MOST_COUNT]))
        return option._replace(counted=(flag, "{}"), choices=choices)
    if action.choices or "bool" not in getattr(action.type, "__name__", "").lower():
        return option
    # `bool("False")` is true.
    return option._replace(on=(flag, "True"), off=() if action.type is bool else (flag, "False"))


def _by_hydra(stack: Sequence[FrameType]) -> Iterator[Parsed]:
    for frame in _frames_of(stack, "run_job", ("hydra",))[:1]:
        root, composed = frame.f_locals["task_cfg"], frame.f_locals["config"]
        # Its parser takes the overrides only in one row.
        given = next(p.namespace.overrides for p in _parses if hasattr(p.namespace, "overrides"))
        given = [each for each in given if each in sys.argv]  # it adds one of its own
        if given and sys.argv[-len(given) :] != given:
            return
        plain = sys.modules["omegaconf"].OmegaConf.to_container
        now = dict(_leaves(whole := plain(root), whole, ()))
        first = dict(_leaves(whole := plain(composed), whole, ()))
        options = [
            Option(
                f"hydra.{key}", value, (f"{key}={{}}",), (f"{key}=true",), (f"{key}=false",), (), to
            )
            for key, (value, to) in now.items()
            if first.get(key) == (value, to)
        ]

        def key_of(value: Any, root: Any = root) -> str | None:
            if type(value) is not type(root) or value._get_root() is not root:
                return None
            return f"hydra.{value._get_full_key('')}".rstrip(".")

        yield Parsed(options, key_of)


def _leaves(node: Any, root: Any, path: tuple[str, ...]) -> Iterator[tuple[str, tuple[Any, str]]]:
    """Only a plain reference is followed, since a resolver is the user's code."""
    target = str(node.get("_target_", "")).rpartition(".")[2]
    for key, value in node.items():
        if not (isinstance(key, str) and _PLAIN_KEY.fullmatch(key)):
            continue
        if isinstance(value, dict):
            yield from _leaves(value, root, (*path, key))
            continue
        if isinstance(value, str) and (reference := _REFERENCE.fullmatch(value)):
            value = root
            for part in reference[1].split("."):
                value = value.get(part, "") if isinstance(value, dict) else ""
        if _is_kept(value):
            yield ".".join((*path, key)), (value, target)


def _by_click(stack: Sequence[FrameType]) -> Iterator[Parsed]:
    """And by Typer, which is built alike. The command's function is what holds the options."""
    calls = _frames_of(stack, "invoke", ("click", "typer"))
    context = next((each.f_locals["ctx"] for each in calls if "ctx" in each.f_locals), None)
    if context is None or hasattr(context.command, "commands"):
        return
    # A script may call its command with words of its own.
    entry = _frames_of(stack, "__call__", ("click", "typer"))[-1].f_locals
    if entry["args"] or "args" in entry["kwargs"] or not context.allow_interspersed_args:
        return
    options = []
    for each in context.command.params:
        value = context.params.get(each.name, "")
        is_plain = each.param_type_name == "option" and not (each.multiple or each.callback)
        if not (is_plain and _is_kept(value) and each.nargs == 1) or each.count:
            continue
        option, flag = Option(f"click.{each.name}", value), _spelling(each.opts)
        if each.is_flag and each.secondary_opts:
            options.append(option._replace(on=(flag,), off=(_spelling(each.secondary_opts),)))
        elif each.is_flag and getattr(each, "flag_value", not each.default) is True:
            options.append(option._replace(on=(flag,)))
        elif not each.is_flag and _takes_any_count(each, value):
            options.append(option._replace(counted=(flag, "{}")))
    code = sys.modules["inspect"].unwrap(context.command.callback).__code__
    yield Parsed(options, _held_by("click", [code]))


def _takes_any_count(option: Any, value: Any) -> bool:
    if hasattr(option, "type"):
        return bool(option.type.name == "integer")
    return type(value) is int and option.min is None and option.max is None  # Typer's own kind


def _by_absl(stack: Sequence[FrameType]) -> Iterator[Parsed]:
    for frame in _frames_of(stack, "run", ("absl",))[:1]:
        absl = sys.modules["absl.flags"]
        is_usual = frame.f_locals["flags_parser"].__name__ == "parse_flags_with_usage"
        if frame.f_locals["argv"] is not None or not is_usual:
            return
        options = []
        for name in absl.FLAGS:
            flag = absl.FLAGS[name]
            is_as_parsed = flag.present or flag.using_default_value
            if not (_is_kept(flag.value) and is_as_parsed) or flag.validators:
                continue
            option = Option(f"absl.{name}", flag.value)
            if flag.boolean:
                options.append(option._replace(on=(f"--{name}",), off=(f"--no{name}",)))
            elif flag.flag_type() == "int":
                options.append(option._replace(counted=(f"--{name}={{}}",)))
        yield Parsed(options, _held_by("absl", [absl.FLAGS]))


def _frames_of(
    stack: Sequence[FrameType], function: str, packages: tuple[str, ...]
) -> list[FrameType]:
    return [
        frame
        for frame in stack
        if frame.f_code.co_name == function
        and str(frame.f_globals.get("__name__")).partition(".")[0] in packages
    ]
