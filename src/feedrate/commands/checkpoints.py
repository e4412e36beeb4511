"""Save a long run between its trials, so that not even a SIGKILL loses what was finished."""

import contextlib
import math
import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from feedrate.commands.outputs import has_figures
from feedrate.errors import FeedrateError
from feedrate.executors.executor import Executor, RunningTrial
from feedrate.model import runfile
from feedrate.model.case import Case
from feedrate.model.redact import redact_run
from feedrate.model.run import Run

EVERY_SECONDS = 10.0


def save(run: Run, output: str | os.PathLike[str] | None) -> None:
    """A pipe takes only the final run, and only the final save reports a failure."""
    if output and has_figures(run) and (os.path.isfile(output) or not os.path.exists(output)):
        with contextlib.suppress(FeedrateError):
            runfile.save(redact_run(run, os.environ), output)


class Checkpointing:
    """An executor that saves the run so far before it starts a trial, from time to time."""

    def __init__(
        self, executor: Executor, so_far: Callable[[], Run], output: str | os.PathLike[str] | None
    ) -> None:
        self._executor = executor
        self._so_far = so_far
        self._output = output
        self._due = math.inf if output is None else time.monotonic() + EVERY_SECONDS

    def start(self, case: Case, allowance_seconds: float) -> AbstractContextManager[RunningTrial]:
        if time.monotonic() >= self._due:
            save(self._so_far(), self._output)
            self._due = time.monotonic() + EVERY_SECONDS
        return self._executor.start(case, allowance_seconds)
