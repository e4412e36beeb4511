"""What the runtime benchmarks share: short trials of a steady workload, in units of its own."""

import os
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Literal, TypeAlias

from feedrate.agent.errors import UsageError
from feedrate.agent.timeline.marks import Length
from feedrate.model import values
from feedrate.model.result import Caveat, Result
from feedrate.timing.goal import Goal

Unit: TypeAlias = Literal["bytes", "calls", "flops"]

# Without --budget, a case ends after a few trials, and this only bounds a slow one.
LIMIT_SECONDS = 60.0
# With it, a trial takes this share of it.
TRIAL_SHARE = 1 / 25

# The engine's other warnings are about epochs and buffers.
_WARNINGS = {
    "one-trial": "Only one trial could be run, so there is no interval. Give a longer --budget.",
    "wide-interval": "The interval is over 5% each way. A longer --budget narrows it.",
    "not-steady": (
        "The time per call kept changing: a warm-up is still at work, or each call leaves more "
        "for the next. Try a longer --budget."
    ),
    "possible-hang": None,
    "not-paired": None,
}


def goal(budget: values.Duration | None, trial_seconds: float, most_trials: int) -> Goal:
    """The last two are for a run without a budget."""
    if budget is None:
        return Goal(LIMIT_SECONDS, Length(seconds=trial_seconds), most_trials=most_trials)
    seconds = values.seconds("--budget", budget)
    # A small budget shortens the trials too, but leaves room for two, and so for an interval.
    usual_seconds = min(max(seconds / 8, trial_seconds / 2), trial_seconds, seconds / 3)
    return Goal(seconds, Length(seconds=max(TRIAL_SHARE * seconds, usual_seconds)))


def profile_folder(given: str | os.PathLike[str]) -> Path:
    """Made now, so that a wrong name is refused before anything is timed."""
    folder = Path(given).expanduser().absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UsageError(
            f"Cannot write profiles in {given}: {error.strerror}. --profile takes a folder."
        ) from None
    return folder


def warning(code: str) -> Caveat:
    return Caveat(code, _WARNINGS[code] or "")


def in_unit(result: Result, unit: Unit) -> Result:
    """Without the figures that only a pipeline has."""
    warnings = [
        Caveat(each.code, _WARNINGS[each.code] or each.message)
        for each in result.warnings
        if each.code in _WARNINGS
    ]
    kept = ("busy_cores", "peak_memory_bytes")
    return replace(
        result,
        unit=unit,
        best=False,
        records_rule=None,
        unmeasured={name: why for name, why in result.unmeasured.items() if name in kept},
        warnings=warnings,
    )


def warned(result: Result, warnings: Iterable[Caveat]) -> Result:
    return replace(result, warnings=[*warnings, *result.warnings])
