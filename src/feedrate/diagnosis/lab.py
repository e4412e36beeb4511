"""Run the trials of one diagnosis, on variants of one case and out of one budget."""

import contextlib
from collections.abc import Iterator

from msgspec.structs import replace

from feedrate.executors.executor import Executor, OutOfTimeError, RunningTrial, TrialFailedError
from feedrate.experiments.observer import Observer
from feedrate.experiments.pair import Pairing
from feedrate.experiments.pair_goal import PairGoal
from feedrate.experiments.planning import Scout
from feedrate.experiments.repeat import Goal, Repetition
from feedrate.model.case import Case, Settings
from feedrate.model.messages import Answer
from feedrate.model.redact import redact_settings
from feedrate.model.result import Result
from feedrate.model.tasks import Task


class UnansweredError(Exception):
    """A task failed or ran out of time. The diagnosis goes on without its answer."""


class Lab:
    """It is an executor itself, so that it knows what every trial has cost."""

    def __init__(self, case: Case, budget_seconds: float, executor: Executor, observer: Observer):
        self.case = case
        self.budget_seconds = budget_seconds
        self.spent_seconds = 0.0
        self.observer = observer
        # With a real step: the items per second that it takes when they cost nothing.
        self.ceiling: float | None = None
        self._executor = executor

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
            with self._executor.start(case, allowance_seconds) as trial:
                yield trial
        finally:
            self.spent_seconds += trial.spent_seconds if trial else 0.0

    def variant(self, settings: Settings) -> Case:
        name = " ".join(f"{key}={value}" for key, value in redact_settings(settings).items())
        merged = self.case.settings | settings
        return replace(self.case, name=name or self.case.name, settings=merged)

    def repeat(self, case: Case, budget_seconds: float, scout: Scout | None = None) -> Repetition:
        """After its first trial. The caller runs more while it wants them."""
        repetition = Repetition(case, Goal(budget_seconds), self, self.observer)
        repetition.run_trial(scout)
        return repetition

    def pair(self, first: Repetition, second: Repetition, goal: PairGoal) -> Pairing:
        return Pairing(first.case, second.case, goal, self, self.observer, (first, second))

    def ask(self, settings: Settings, task: Task, allowance_seconds: float) -> Answer:
        """Tasks look at the pipeline alone, at full speed."""
        case = replace(self.variant(settings), task=task, step=None, step_seconds=None)
        try:
            with self.start(case, allowance_seconds) as trial:
                return trial.answer()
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
