"""What every command that measures does around its trials."""

import datetime
import os
import shutil
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from feedrate.errors import UsageError
from feedrate.model import runfile
from feedrate.model.case import Process
from feedrate.model.redact import redact_run
from feedrate.model.run import Interrupted, Run, UnsavedRunError

# The warning that the file of `--trace` could not be made.
NO_TRACE = "no-trace"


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


def check_output(output: str | os.PathLike[str], inputs: Iterable[str]) -> None:
    runfile.check_writable(output)
    if os.path.exists(output):
        for path in inputs:
            if os.path.exists(path) and os.path.samefile(path, output):
                raise UsageError(
                    f"Saving the run as {output} would overwrite the source. Name another file."
                )


def hand_over(run: Run, output: str | os.PathLike[str] | None) -> Run:
    """Take the credentials out of the run, save it, and pass on a Ctrl-C that ended it."""
    run = redact_run(run, os.environ)
    if output is not None:
        try:
            runfile.save(run, output)
        except UsageError as error:
            raise UnsavedRunError(str(error), run) from error
    if run.interrupted:
        raise Interrupted(run)
    for caveat in run.results[0].warnings if run.results else ():
        if caveat.code == NO_TRACE:
            raise UnsavedRunError(caveat.message, run)
    return run
