"""What every way of running a trial provides."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Protocol, TypeVar

from feedrate.agent import errors
from feedrate.agent.case import Case, Task
from feedrate.agent.messages import Failed, Ready
from feedrate.agent.timeline.marks import Chunk, Go
from feedrate.runners.resources import Usage

T = TypeVar("T")


class TrialFailedError(Exception):
    """The trial raised, crashed or was killed. Its case fails, and the others go on."""

    def __init__(self, reason: str, summary: str | None = None) -> None:
        super().__init__(reason)
        # One line: of a traceback the error itself, and of any other reason the first.
        self.summary = summary or reason.strip().partition("\n")[0]


class MissingModuleError(TrialFailedError):
    """The user's code imports a module that the trial's interpreter lacks."""


class UnsendableSourceError(Exception):
    """The source cannot be rebuilt in another process, so it has to run inline."""


class OutOfTimeError(Exception):
    """The allowance ended while the trial was waiting."""

    def __init__(self, silent_seconds: float, stacks: str) -> None:
        super().__init__(stacks)
        self.silent_seconds = silent_seconds
        self.stacks = stacks


class RunningTrial(Protocol):
    @property
    def spent_seconds(self) -> float:
        """How much of its allowance the trial has used. Imports are free."""

    @property
    def usage(self) -> Usage: ...

    def prepare(self) -> Ready:
        """Build the workload."""

    def answer(self) -> Any:
        """Carry out the case's task, in place of `prepare` and `run`."""

    def run(self, order: Go) -> Iterator[Chunk]:
        """Time the workload. It is paused when the chunks end, and may be run again."""

    def pause(self) -> None:
        """Make `run` end soon. Its remaining chunks must be read before it is run again."""


class SuspendableTrial(RunningTrial, Protocol):
    """One in a process of its own, on this machine."""

    @property
    def holds_an_accelerator(self) -> bool:
        """Work that is queued on one goes on while the trial is suspended."""

    def cpu_seconds(self) -> float:
        """What it and its workers have used by now."""

    def suspend(self) -> None:
        """Stop it with its workers, and its allowance too. Any thread may call this."""

    def resume(self) -> None: ...


class Runner(Protocol):
    def start(self, case: Case, allowance_seconds: float) -> AbstractContextManager[RunningTrial]:
        """A trial, of which nothing is left running once the context ends."""


def ask(runner: Runner, case: Case, task: Task[T], allowance_seconds: float) -> T:
    """Have a trial carry out a task, in place of being timed."""
    with runner.start(replace(case, task=task), allowance_seconds) as trial:
        answer: T = trial.answer()
        return answer


def exception_for(failed: Failed) -> Exception:
    if failed.unsendable:
        return UnsendableSourceError(failed.reason)
    if failed.error:
        kind: type[Exception] = getattr(errors, failed.error, errors.FeedrateError)
        return kind(failed.reason)
    failure = MissingModuleError if failed.lacks_module else TrialFailedError
    return failure(failed.reason, failed.summary)
