"""Save a long run between its trials, so that not even a SIGKILL loses what was finished."""

import contextlib
import math
import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from feedrate.agent.case import Case
from feedrate.agent.errors import FeedrateError
from feedrate.api.outputs import has_figures
from feedrate.model import runfile
from feedrate.model.redact import redact_run
from feedrate.model.run import Run
from feedrate.runners.runner import Runner, RunningTrial

EVERY_SECONDS = 10.0


def save(run: Run, output: str | os.PathLike[str] | None) -> None:
    """A pipe takes only the final run, and only the final save reports a failure."""
    if output and has_figures(run) and (os.path.isfile(output) or not os.path.exists(output)):
        with contextlib.suppress(FeedrateError):
            runfile.save(redact_run(run, os.environ), output)


class Checkpointing:
    """A runner that saves the run so far before it starts a trial, from time to time."""

    def __init__(
        self, runner: Runner, so_far: Callable[[], Run], output: str | os.PathLike[str] | None
    ) -> None:
        self._runner = runner
        self._so_far = so_far
        self._output = output
        self._due = math.inf if output is None else time.monotonic() + EVERY_SECONDS

    def start(self, case: Case, allowance_seconds: float) -> AbstractContextManager[RunningTrial]:
        if time.monotonic() >= self._due:
            save(self._so_far(), self._output)
            self._due = time.monotonic() + EVERY_SECONDS
        return self._runner.start(case, allowance_seconds)
