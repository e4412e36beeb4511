"""Options that mean the same in every command, and how their text is read."""

import ast
from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

import typer

from feedrate.agent.errors import UsageError
from feedrate.cli import choices


def option(*names: str, help: str, metavar: str | None = None, values: Sequence[str] = ()) -> Any:
    """`values` are what the shell completes."""
    complete = choices.completing(values) if values else None
    return typer.Option(
        *names, help=help, metavar=metavar, autocompletion=complete, show_default=False
    )


def budget(default: str, in_all: bool = False) -> Any:
    what = "in all" if in_all else "for each case"
    help = f"Time {what}, imports apart. Default: {default}."
    return option("--budget", help=help, metavar="TIME")


_SETTING = "A setting of the source."
_STEP_TIME = (
    "Consume as an accelerator that needs this long for each item, as in 20ms. Or an MLPerf "
    "Storage step: resnet50, unet3d or cosmoflow, with -a100 or -h100."
)
_ARG = "An argument for the source's function: a Python literal, else text. Repeatable."
_FIELDS = "Read only the fields whose whole name matches. Repeatable."
_FRAMEWORK = (
    f"{choices.listed(choices.FRAMEWORKS)}. Repeatable. Default: those installed, "
    "which for transfer leaves out numpy."
)
_ALLOCATOR = f"Compare memory allocators: {choices.listed(choices.ALLOCATORS)}."
_CACHE = "Read a dataset from the disk, or from memory."
_VERBOSE = "Print each interval's rate, and all that the trials print."
ACCELERATORS = "Ask whether this many accelerators can be fed."

Text: TypeAlias = str | None
Texts: TypeAlias = list[str] | None

Json = Annotated[bool, option("--json", help="Print the run as JSON, and nothing else.")]
Output = Annotated[Text, option("-o", "--output", help="Save the run.", metavar="FILE")]
Force = Annotated[
    bool, option("--force", help="Let an output replace a file that is not an earlier one.")
]
Html = Annotated[Text, option("--html", help="Save the report as a page.", metavar="FILE")]
Verbose = Annotated[bool, option("-v", "--verbose", help=_VERBOSE)]
Set = Annotated[
    Texts,
    option(
        "--set", help=f"{_SETTING} Several values make a sweep. Repeatable.", metavar="NAME=V1,V2"
    ),
]
SetOnce = Annotated[Texts, option("--set", help=f"{_SETTING} Repeatable.", metavar="NAME=VALUE")]
Arg = Annotated[Texts, option("--arg", help=_ARG, metavar="NAME=VALUE")]
Fields = Annotated[Texts, option("--fields", help=_FIELDS, metavar="REGEX")]
Framework = Annotated[
    Texts, option("--framework", help=_FRAMEWORK, metavar="NAME", values=choices.FRAMEWORKS)
]
StepTime = Annotated[
    Text, option("--step-time", help=_STEP_TIME, metavar="TIME", values=choices.PRESETS)
]
Step = Annotated[
    Text, option("--step", help="The real step: a function of one batch.", metavar="FILE.py:NAME")
]
Steps = Annotated[
    int | None, option("--steps", help="Stop timing a loop after this many items.", metavar="N")
]
Allocator = Annotated[
    Texts, option("--allocator", help=_ALLOCATOR, metavar="NAME,...", values=choices.ALLOCATORS)
]
Cache = Annotated[Text, option("--cache", help=_CACHE, metavar="cold|warm", values=choices.CACHES)]
RecordsPerItem = Annotated[
    int | None,
    option("--records-per-item", help="Count this many records in each item.", metavar="N"),
]
Trace = Annotated[
    Text, option("--trace", help="Save a timeline as a Chrome trace, for Perfetto.", metavar="FILE")
]
Profile = Annotated[
    Text, option("--profile", help="Save profiles of extra trials in this folder.", metavar="DIR")
]
Python = Annotated[
    Text, option("--python", help="The trials' interpreter, with this feedrate.", metavar="PATH")
]
Env = Annotated[
    Texts, option("--env", help="A variable for the trials. Repeatable.", metavar="NAME=VALUE")
]

_WORDS = {"true": True, "false": False}


def pairs(flag: str, given: list[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in given or ():
        name, equals, value = text.partition("=")
        if not equals or not name.strip():
            raise UsageError(f"{flag} takes NAME=VALUE, not {text!r}.")
        if name.strip() in found:
            raise UsageError(f"{flag} names {name!r} twice. Give it once.")
        found[name.strip()] = value
    return found


def literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text


def arguments(given: list[str] | None) -> dict[str, Any]:
    return {name: literal(value) for name, value in pairs("--arg", given).items()}


def settings(given: list[str] | None, flag: str = "--set") -> dict[str, list[Any]]:
    found = {}
    for name, text in pairs(flag, given).items():
        words = [word.strip() for word in text.split(",")]
        if not all(words):
            raise UsageError(f"{flag} {name}={text} has an empty value.")
        found[name] = [_WORDS.get(word, literal(word)) for word in words]
    return found
