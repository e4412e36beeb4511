"""Run the trials of one diagnosis, on variants of one case and out of one budget."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeVar

from feedrate.agent.case import Case, Task
from feedrate.agent.settings import Settings
from feedrate.model.redact import redact_settings
from feedrate.model.result import Result
from feedrate.runners.runner import OutOfTimeError, Runner, RunningTrial, TrialFailedError, ask
from feedrate.timing.observer import Observer
from feedrate.timing.pair import Pairing
from feedrate.timing.pair_goal import PairGoal
from feedrate.timing.repeat import Goal, Repetition
from feedrate.timing.trial_length import Pilot

T = TypeVar("T")


class UnansweredError(Exception):
    """A task failed or ran out of time. The diagnosis goes on without its answer."""


class Lab:
    """It is a runner itself, so that it knows what every trial has cost."""

    def __init__(self, case: Case, budget_seconds: float, runner: Runner, observer: Observer):
        self.case = case
        self.budget_seconds = budget_seconds
        self.spent_seconds = 0.0
        self.observer = observer
        # With a real step: the items per second that it takes when they cost nothing.
        self.ceiling: float | None = None
        self._runner = runner

    @property
    def left_seconds(self) -> float:
        return max(self.budget_seconds - self.spent_seconds, 0.0)

    def seconds(self, share: float) -> float:
        """That share of the budget, if so much is left."""
        return min(share * self.budget_seconds, self.left_seconds)

    @contextlib.contextmanager
    def start(self, case: Case, allowance_seconds: float) -> Iterator[RunningTrial]:
        trial = None
        try:
            with self._runner.start(case, allowance_seconds) as trial:
                yield trial
        finally:
            self.spent_seconds += trial.spent_seconds if trial else 0.0

    def variant(self, settings: Settings) -> Case:
        name = " ".join(f"{key}={value}" for key, value in redact_settings(settings).items())
        merged = self.case.settings | settings
        return replace(self.case, name=name or self.case.name, settings=merged)

    def repeat(self, case: Case, budget_seconds: float, pilot: Pilot | None = None) -> Repetition:
        """After its first trial. The caller runs more while it wants them."""
        repetition = Repetition(case, Goal(budget_seconds), self, self.observer)
        repetition.run_trial(pilot)
        return repetition

    def pair(self, first: Repetition, second: Repetition, goal: PairGoal) -> Pairing:
        return Pairing(first.case, second.case, goal, self, self.observer, (first, second))

    def ask(self, settings: Settings, task: Task[T], allowance_seconds: float) -> T:
        """Tasks look at the pipeline alone, at full speed."""
        case = replace(self.variant(settings), step=None, step_seconds=None)
        try:
            return ask(self, case, task, allowance_seconds)
        except OutOfTimeError:
            raise UnansweredError("it did not fit in the budget") from None
        except TrialFailedError as error:
            raise UnansweredError(last_line(str(error))) from None

    def with_stall(self, result: Result, used_share: float | None = None) -> Result:
        """A real step's stall is not seen in a trial: it is the distance from the ceiling."""
        if not (self.ceiling and result.items_per_second):
            return result
        used_share = min(used_share or result.items_per_second / self.ceiling, 1.0)
        stepped = ("step_seconds", "stall_share", "utilisation")
        return replace(
            result,
            step_seconds=1 / self.ceiling,
            stall_share=1 - used_share,
            utilisation=used_share,
            unmeasured={key: why for key, why in result.unmeasured.items() if key not in stepped},
        )


def last_line(reason: str) -> str:
    """Of a traceback, the error itself. Of any other reason, its first sentence."""
    lines = reason.strip().splitlines() or [""]
    return (lines[-1] if reason.startswith("Traceback") else lines[0]).strip()[:300].rstrip(".")
