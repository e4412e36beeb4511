"""Check the values that several commands take."""

import itertools
import math
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from feedrate.agent.case import Process
from feedrate.agent.errors import UsageError
from feedrate.agent.settings import Settings, SettingValue

Duration: TypeAlias = float | str
SweptSettings: TypeAlias = Mapping[str, SettingValue | Sequence[SettingValue]]

# MLPerf Storage's emulated accelerators, by its rules of June 2025: the batch size, and the seconds
# that a step takes on it.
STEP_PRESETS = {
    "resnet50-a100": (400, 0.435),
    "resnet50-h100": (400, 0.224),
    "unet3d-a100": (7, 0.636),
    "unet3d-h100": (7, 0.323),
    "cosmoflow-a100": (1, 0.00551),
    "cosmoflow-h100": (1, 0.0035),
}

_UNIT_SECONDS = {"us": 1e-6, "µs": 1e-6, "ms": 1e-3, "": 1, "s": 1, "m": 60, "min": 60, "h": 3600}
_UNIT_BYTES = {"": 1} | {
    prefix + binary: (1024 if binary else 1000) ** power
    for power, prefix in enumerate("kmgt", 1)
    for binary in ("", "i")
}
_DURATION = re.compile(r"\s*((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*([a-zµ]*)\s*", re.IGNORECASE)
_SHARE = re.compile(r"\s*(\d{1,9}\.?\d*|\.\d+)\s*(%?)\s*")


@dataclass(frozen=True)
class TrainingCommand:
    """The words after `--`, as opposed to a source that happens to be a list."""

    words: list[str]

    def checked(self, command_name: str) -> list[str]:
        if not self.words or not self.words[0]:
            raise UsageError(
                f"Name the command to run, as in: feedrate {command_name} -- python train.py"
            )
        return self.words


def name_of(source: Any) -> str:
    """A path or a name as it was written, or else what the object is called."""
    if isinstance(source, str | os.PathLike):
        return str(os.fspath(source))
    return str(getattr(source, "__name__", None) or type(source).__name__)


def process(python: str | os.PathLike[str] | None, env: Mapping[str, str] | None) -> Process:
    variables = tuple((name, str(value)) for name, value in (env or {}).items())
    for name, value in variables:
        if not name or "=" in name or "\0" in name + value:
            raise UsageError(f"{name!r} cannot be set as a variable. Use --env NAME=VALUE.")
    path = None if python is None else os.path.expanduser(os.fspath(python))
    # Apple's system libraries do not survive a fork.
    return Process(path and (shutil.which(path) or path), variables, fork=sys.platform == "linux")


def seconds(option: str, duration: Duration) -> float:
    """A number of seconds, or a text such as `20ms`."""
    match = _DURATION.fullmatch(str(duration))
    unit = _UNIT_SECONDS.get(match[2].lower()) if match else None
    if not match or not unit or not 0 < float(match[1]) < math.inf:
        raise UsageError(
            f"{option} must be a duration above zero, such as 20ms, 30s or 2m, not {duration!r}."
        )
    return float(match[1]) * unit


def budget_seconds(budget: Duration | None, default: Duration) -> float:
    return seconds("--budget", default if budget is None else budget)


def preset_record_seconds(step_time: Duration | None) -> float | None:
    """For each record, so that a preset means the same load whatever the batch size."""
    found = STEP_PRESETS.get(str(step_time).lower())
    return found[1] / found[0] if found else None


def share(option: str, given: float | str) -> float:
    """A text such as `5%`, or a number below 1. A bare 5 could mean either 5% or five times."""
    match = _SHARE.fullmatch(str(given))
    if not match or (not match[2] and float(match[1]) >= 1):
        raise UsageError(f"{option} must be a share, such as 5% or 0.05, not {given!r}.")
    return float(match[1]) / (100 if match[2] else 1)


def size(option: str, given: int | str) -> int:
    """A number of bytes, or a text such as `8GB` or `512MiB`."""
    match = _DURATION.fullmatch(str(given))
    unit = _UNIT_BYTES.get(match[2].lower().removesuffix("b")) if match else None
    if not match or not unit or not 1 <= float(match[1]) * unit < math.inf:
        raise UsageError(f"{option} must be a size such as 500MB or 8GiB, not {given!r}.")
    return int(float(match[1]) * unit)


def at_least(option: str, value: int | None, least: int) -> int | None:
    if value is not None and (not isinstance(value, int) or value < least):
        raise UsageError(f"{option} must be a whole number of at least {least}, not {value!r}.")
    return value


def as_list(given: object) -> list[Any]:
    """From one value, which a text is, or a sequence of them."""
    return list(given) if isinstance(given, Sequence) and not isinstance(given, str) else [given]


def words(given: object) -> list[str]:
    """Each value once, from one value, a list of them, or texts with commas."""
    texts = (str(each) for each in as_list(given) if each is not None)
    found = (word.strip() for text in texts for word in text.split(","))
    return list(dict.fromkeys(found))


def patterns(given: str | Sequence[str] | None) -> list[str]:
    """Unlike `words`, these may hold commas."""
    return [given] if isinstance(given, str) else list(given or ())


def one_of(option: str, given: object, offered: Sequence[str]) -> str:
    if given not in offered:
        raise UsageError(f"{option} takes {', '.join(offered)}, not {given!r}.")
    return str(given)


def combinations(settings: SweptSettings) -> list[Settings]:
    """Every combination of the values, the last setting changing fastest."""
    choices = {name: _choices(name, value) for name, value in settings.items()}
    return [dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())]


def _choices(name: str, given: SettingValue | Sequence[SettingValue]) -> list[SettingValue]:
    values = as_list(given)
    for value in values:
        plain = value is None or type(value) in (bool, int, float, str)
        if not plain or (isinstance(value, float) and not math.isfinite(value)):
            raise UsageError(
                f"The setting {name} takes numbers, text, True, False or None, not {value!r}. "
                "Pass other values to the source's function with --arg."
            )
    if not values or len(set(map(repr, values))) < len(values):
        raise UsageError(f"Give the setting {name} one or more values, each of them once.")
    return values
