"""Options that mean the same in every command, and how their text is read."""

import ast
from typing import Annotated, Any

import typer

from feedrate.errors import UsageError


def _option(*names: str, help: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar)


Json = Annotated[bool, _option("--json", help="Print the run as JSON, and nothing else.")]
Output = Annotated[str | None, _option("-o", "--output", help="Save the run.", metavar="FILE")]
Html = Annotated[str | None, _option("--html", help="Save the report as a page.", metavar="FILE")]
Budget = Annotated[
    str, _option("--budget", help="Time for each case, imports apart.", metavar="TIME")
]
TotalBudget = Annotated[
    str, _option("--budget", help="Time in all, imports apart.", metavar="TIME")
]
Verbose = Annotated[
    bool, _option("-v", "--verbose", help="Print each interval's rate, and the framework's logs.")
]
Set = Annotated[
    list[str] | None,
    _option(
        "--set",
        help="A setting of the pipeline or reader. Several values make a sweep. Repeatable.",
        metavar="NAME=V1,V2",
    ),
]
Arg = Annotated[
    list[str] | None,
    _option(
        "--arg",
        help="An argument for the source's function: a Python literal, else text. Repeatable.",
        metavar="NAME=VALUE",
    ),
]
Fields = Annotated[
    list[str] | None,
    _option(
        "--fields", help="Read only fields whose whole name matches. Repeatable.", metavar="REGEX"
    ),
]
Framework = Annotated[
    list[str] | None,
    _option(
        "--framework",
        help="tensorflow, torch, jax or numpy. Repeatable. Default: all that are installed.",
        metavar="NAME",
    ),
]
StepTime = Annotated[
    str | None,
    _option(
        "--step-time",
        help="Consume as an accelerator that needs this long for each item.",
        metavar="TIME",
    ),
]
Allocator = Annotated[
    list[str] | None,
    _option(
        "--allocator",
        help="Compare memory allocators: glibc, tcmalloc, jemalloc, mimalloc, glibc-hugepages.",
        metavar="A,B",
    ),
]
RecordsPerItem = Annotated[
    int | None,
    _option("--records-per-item", help="Count this many records in each item.", metavar="N"),
]
Trace = Annotated[
    str | None,
    _option("--trace", help="Save a Chrome trace of one more trial, for Perfetto.", metavar="FILE"),
]
Python = Annotated[
    str | None,
    _option("--python", help="The trials' interpreter, with this feedrate.", metavar="PATH"),
]
Env = Annotated[
    list[str] | None,
    _option("--env", help="A variable for the trials. Repeatable.", metavar="NAME=VALUE"),
]

_WORDS = {"true": True, "false": False}


def pairs(option: str, given: list[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in given or ():
        name, equals, value = text.partition("=")
        if not equals or not name.strip():
            raise UsageError(f"{option} takes NAME=VALUE, not {text!r}.")
        if name.strip() in found:
            raise UsageError(f"{option} names {name!r} twice. Give it once.")
        found[name.strip()] = value
    return found


def literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text


def arguments(given: list[str] | None) -> dict[str, Any]:
    return {name: literal(value) for name, value in pairs("--arg", given).items()}


def settings(given: list[str] | None, option: str = "--set") -> dict[str, list[Any]]:
    found = {}
    for name, text in pairs(option, given).items():
        words = [word.strip() for word in text.split(",")]
        if not all(words):
            raise UsageError(f"{option} {name}={text} has an empty value.")
        found[name] = [_WORDS.get(word, literal(word)) for word in words]
    return found
