"""What every command that measures does around its trials."""

import datetime
import os
import shutil
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from feedrate.agent.case import Process
from feedrate.agent.errors import FeedrateError, UsageError
from feedrate.api import outputs
from feedrate.model.redact import redact_run
from feedrate.model.result import Caveat
from feedrate.model.run import Interrupted, Run, UnsavedRunError

# The warning that the file of `--trace` could not be made.
NO_TRACE = "no-trace"
# The warning that an error ended the command before all of its trials had run.
UNFINISHED = "unfinished"


def now() -> str:
    return datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")


def process(python: str | os.PathLike[str] | None, env: Mapping[str, str] | None) -> Process:
    variables = tuple((name, str(value)) for name, value in (env or {}).items())
    for name, value in variables:
        if not name or "=" in name or "\0" in name + value:
            raise UsageError(f"{name!r} cannot be set as a variable. Use --env NAME=VALUE.")
    path = None if python is None else os.path.expanduser(os.fspath(python))
    # Apple's system libraries do not survive a fork.
    return Process(path and (shutil.which(path) or path), variables, fork=sys.platform == "linux")


def command_line(words: list[str], options: Mapping[str, Any]) -> list[str]:
    """The command that repeats a run. Options left out are None or empty."""
    line = ["feedrate", *words]
    for name, value in options.items():
        values: list[Any]
        if isinstance(value, Mapping):
            values = [f"{key}={each}" for key, each in value.items()]
        else:
            values = value if isinstance(value, list) else [] if value is None else [value]
        flag = f"--{name.replace('_', '-')}"
        for each in values:
            line += [] if each is False else [flag] if each is True else [flag, str(each)]
    return line


def hand_over(
    run: Run, output: str | os.PathLike[str] | None, error: FeedrateError | None = None
) -> Run:
    """Take the credentials out of the run, save it, and pass on what ended it early.

    After an error, a run without any rate is not worth the file that it would replace.
    """
    if error and not any(result.items_per_second for result in run.results or ()):
        raise error
    run = _unfinished(run, error) if error else run
    try:
        run, failure = _saved(run, output)
    except KeyboardInterrupt:
        run, failure = _saved(replace(run, interrupted=True), output)
    notes = run.results[0].warnings if run.results else []
    problems = [each.message for each in notes if each.code in (NO_TRACE, UNFINISHED)]
    problems += [failure] if failure else []
    if problems:
        raise UnsavedRunError("\n".join(problems), run) from error
    if run.interrupted:
        raise Interrupted(run)
    return run


def _saved(run: Run, output: str | os.PathLike[str] | None) -> tuple[Run, str | None]:
    """The run without credentials, and why it could not be saved."""
    run = redact_run(run, os.environ)
    try:
        if output is not None:
            outputs.save(run, output)
    except UsageError as error:
        return run, str(error)
    return run, None


def _unfinished(run: Run, error: FeedrateError) -> Run:
    first, *others = run.results or []
    warning = Caveat(UNFINISHED, f"An error ended the command early: {error}")
    return replace(run, results=[replace(first, warnings=[warning, *first.warnings]), *others])
