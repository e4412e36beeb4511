"""How an option is declared, and the options that several commands share.

A parameter of a command's function is annotated with an `Option`:

    epochs: Annotated[int | None, Option("Stop after this many epochs.", "N", COUNT, least=1)]

From that come the flag `--epochs`, its help and its completion (cli/parser.py), and the check of
its value and its words in the run's `command` (invocation.py).
"""

import ast
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple, TypeAlias

from feedrate.agent.case import ALLOCATORS
from feedrate.agent.errors import UsageError
from feedrate.microbench.choices import FRAMEWORKS
from feedrate.model import values

Path: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = str | Sequence[str]


class Form(NamedTuple):
    """How a kind of value passes between the command line and Python."""

    # What the parser is to give. A list's flag can be repeated.
    parsed: Any
    # From the value in Python to the texts that give it, one for each use of the flag.
    write: Callable[[Any], list[str]]
    # From the flag, for errors, and what was parsed to the value in Python.
    read: Callable[[str, Any], Any] = lambda _, parsed: parsed


def _read_pairs(flag: str, texts: list[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals or not name.strip():
            raise UsageError(f"{flag} takes NAME=VALUE, not {text!r}.")
        if name.strip() in found:
            raise UsageError(f"{flag} names {name!r} twice. Give it once.")
        found[name.strip()] = value
    return found


def _read_literals(flag: str, texts: list[str]) -> dict[str, Any]:
    return {name: _literal(text) for name, text in _read_pairs(flag, texts).items()}


def _read_settings(flag: str, texts: list[str]) -> dict[str, list[Any]]:
    found = {}
    for name, text in _read_pairs(flag, texts).items():
        words = [word.strip() for word in text.split(",")]
        if not all(words):
            raise UsageError(f"{flag} {name}={text} has an empty value.")
        found[name] = [{"true": True, "false": False}.get(word, _literal(word)) for word in words]
    return found


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text


def _with_commas(value: object) -> str:
    return ",".join(map(str, values.as_list(value)))


def _write_text(value: object) -> list[str]:
    return [_with_commas(value)] if values.as_list(value) else []


def _write_pairs(text_of: Callable[[Any], str]) -> Callable[[Mapping[str, Any]], list[str]]:
    return lambda pairs: [f"{name}={text_of(value)}" for name, value in dict(pairs).items()]


SWITCH = Form(bool, lambda is_on: [""] if is_on else [])
TEXT = Form(str, _write_text)
COUNT = Form(int, _write_text)
# Names or numbers, which may also be joined by commas.
LIST = Form(list[str], _write_text)
# Texts that may hold commas of their own.
TEXTS = Form(list[str], values.patterns)
# A path or a name, for which Python may pass the object itself.
SOURCE = Form(str, lambda source: [values.name_of(source)])
VARIABLES = Form(list[str], _write_pairs(str), _read_pairs)
LITERALS = Form(list[str], _write_pairs(repr), _read_literals)
SETTINGS = Form(list[str], _write_pairs(_with_commas), _read_settings)


@dataclass(frozen=True, eq=False, repr=False)
class Option:
    """A keyword-only parameter is a flag, and any other is an argument of the command."""

    help: str
    # What help calls the value.
    metavar: str = ""
    form: Form = TEXT
    # The flag's spellings, the long one last. By default it is the parameter's name.
    flags: tuple[str, ...] = ()
    least: int | None = None
    # The only values that it takes.
    choices: Sequence[str] = ()
    # Values for the shell to complete, where others are taken too or the subject checks them.
    offered: Sequence[str] = ()
    # False if it only says where a run goes, and so is no part of the command that repeats it.
    is_saved: bool = True

    def __repr__(self) -> str:
        """Short, as `help()` shows it in the signature."""
        return f"Option({self.metavar})"

    @property
    def flag(self) -> str:
        """Of a switch that has an opposite, as `--fold/--no-fold` has, the one that turns it on."""
        return self.flags[-1].partition("/")[0]

    def check(self, value: Any) -> None:
        if self.least is not None:
            values.at_least(self.flag, value, self.least)
        if self.choices:
            for each in values.words(value) if self.form is LIST else [value]:
                values.one_of(self.flag, each, self.choices)


def switch(help: str, *flags: str, is_saved: bool = True) -> Option:
    return Option(help, form=SWITCH, flags=flags, is_saved=is_saved)


def declared(function: Callable[..., Any]) -> dict[str, tuple[inspect.Parameter, Option]]:
    """By name, each of the function's parameters that has an `Option`."""
    found = {}
    for name, parameter in inspect.signature(function).parameters.items():
        for option in getattr(parameter.annotation, "__metadata__", ()):
            flags = option.flags or (f"--{name.replace('_', '-')}",)
            found[name] = parameter, replace(option, flags=flags)
    return found


# The options that mean the same in every command that has them.


def listed(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} or {names[-1]}"


def budget(default: str, in_all: bool = False) -> Option:
    what = "in all" if in_all else "for each case"
    return Option(f"Time {what}, not counting imports. Default: {default}.", "TIME")


def steps(least: int) -> Option:
    return Option("Stop timing a loop after this many items.", "N", COUNT, least=least)


ACCELERATORS = "Ask whether this many accelerators can be fed."
_SETTING = "A setting of the source."
_SWEEP = f"{_SETTING} Several values make a sweep. Repeatable."
_ARG = "An argument for the source's function: a Python literal, else text. Repeatable."
_FIELDS = "Read only the fields whose whole name matches. Repeatable."
_STEP_TIME = (
    "Stand in for a training step that takes this long for each batch, as in 20ms. Or an MLPerf "
    "Storage step: resnet50, unet3d or cosmoflow, with -a100 or -h100."
)
_CACHE = "Read a dataset only from storage, or the page cache."
_ALLOCATOR = f"Compare memory allocators: {listed(ALLOCATORS)}."
_FRAMEWORK = (
    f"{listed(FRAMEWORKS)}. Repeatable. Default: those installed, "
    "which for transfer leaves out numpy."
)
_FORCE = "Overwrite a file that is not an earlier output of its kind."

Sweep = Annotated[values.SweptSettings | None, Option(_SWEEP, "NAME=V1,V2", SETTINGS, ("--set",))]
Settings = Annotated[
    values.SweptSettings | None,
    Option(f"{_SETTING} Repeatable.", "NAME=VALUE", SETTINGS, ("--set",)),
]
Args = Annotated[Mapping[str, Any] | None, Option(_ARG, "NAME=VALUE", LITERALS, ("--arg",))]
Fields = Annotated[Names | None, Option(_FIELDS, "REGEX", TEXTS)]
StepTime = Annotated[
    values.Duration | None, Option(_STEP_TIME, "TIME", offered=tuple(values.STEP_PRESETS))
]
Step = Annotated[Any, Option("The real step: a function of one batch.", "FILE.py:NAME", SOURCE)]
RecordsPerItem = Annotated[
    int | None, Option("Count this many records in each item.", "N", COUNT, least=1)
]
Cache = Annotated[str | None, Option(_CACHE, "cold|warm", offered=("cold", "warm"))]
Allocator = Annotated[Names | None, Option(_ALLOCATOR, "NAME,...", LIST, offered=ALLOCATORS)]
Framework = Annotated[Names | None, Option(_FRAMEWORK, "NAME", LIST, choices=FRAMEWORKS)]
Python = Annotated[Path | None, Option("The Python to measure in. It needs this feedrate.", "PATH")]
Env = Annotated[
    Mapping[str, str] | None,
    Option("An environment variable for what is measured. Repeatable.", "NAME=VALUE", VARIABLES),
]
Trace = Annotated[
    Path | None,
    Option("Save a timeline as a Chrome trace, for Perfetto.", "FILE", flags=("--trace",)),
]
Profile = Annotated[Path | None, Option("Save profiles of extra trials in this folder.", "DIR")]
Output = Annotated[
    Path | None, Option("Save the run as JSON.", "FILE", flags=("-o", "--output"), is_saved=False)
]
Force = Annotated[bool, switch(_FORCE, is_saved=False)]
