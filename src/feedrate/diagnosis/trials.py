"""What a diagnosis is asked, and the trials that it runs out of one budget to answer that."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

from feedrate.agent.case import Case, Task
from feedrate.agent.settings import Settings
from feedrate.model.dataset import DatasetInfo
from feedrate.model.result import Result
from feedrate.model.run import Machine
from feedrate.model.secrets.redaction import redact_settings
from feedrate.runners.runner import OutOfTimeError, Runner, RunningTrial, TrialFailedError, ask
from feedrate.timing.goal import Goal
from feedrate.timing.observer import Observer
from feedrate.timing.pair_goal import PairGoal
from feedrate.timing.pairing import Pairing
from feedrate.timing.pilot import Pilot
from feedrate.timing.repetition import Repetition

T = TypeVar("T")

# A reason stands inside a sentence of the report, where this is four lines of a terminal.
MOST_REASON_CHARACTERS = 300


@dataclass(frozen=True, kw_only=True)
class Question:
    """What a diagnosis is asked, beyond its case."""

    budget_seconds: float
    machine: Machine
    most_memory_bytes: int | None = None
    accelerators: int | None = None
    # A step that is given for each record, and so depends on the pipeline's batch size.
    record_step_seconds: float | None = None
    dataset: DatasetInfo | None = None
    dataset_records: int | None = None
    has_a_file_per_record: bool = False
    # Each allocator to try, with the text that starts a command under it.
    allocators: Mapping[str, str] = field(default_factory=dict)
    # False where trials share one process, whose thread pools must stay as they are.
    is_isolated: bool = True


class UnansweredError(Exception):
    """A task failed or ran out of time. The diagnosis goes on without its answer."""


class Trials:
    """Of one case and its variants. It is a runner itself, and so knows what each has cost."""

    def __init__(
        self,
        case: Case,
        budget_seconds: float,
        runner: Runner,
        observer: Observer,
        most_seconds: Callable[[], float] = lambda: math.inf,
    ):
        """`most_seconds` gives what is left of a larger budget that this one is a part of."""
        self.case = case
        self.budget_seconds = budget_seconds
        self.spent_seconds = 0.0
        self.observer = observer
        # With a real step: the items per second that it takes when they cost nothing.
        self.ceiling: float | None = None
        self._runner, self._most_seconds = runner, most_seconds

    @property
    def left_seconds(self) -> float:
        return max(min(self.budget_seconds - self.spent_seconds, self._most_seconds()), 0.0)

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
        merged = self.case.settings | settings
        return replace(self.case, name=name_of(settings) or self.case.name, settings=merged)

    def repeat(self, case: Case, budget_seconds: float, pilot: Pilot | None = None) -> Repetition:
        """After its first trial. The caller runs more while it wants them."""
        repetition = Repetition(case, Goal(budget_seconds), self, self.observer)
        repetition.run_trial(pilot)
        return repetition

    def pair(self, first: Repetition, second: Repetition, goal: PairGoal) -> Pairing:
        return Pairing(first.case, second.case, goal, self, self.observer, (first, second))

    def ask(self, settings: Settings, task: Task[T], most_share: float) -> T:
        """Tasks look at the pipeline alone, at full speed, for at most that share of the budget."""
        # The case keeps its name, by which a comparison that runs inline knows its side.
        merged = self.case.settings | settings
        case = replace(self.case, settings=merged, step=None, step_seconds=None)
        try:
            return ask(self, case, task, self.seconds(most_share))
        except OutOfTimeError:
            raise UnansweredError("it did not fit in the budget") from None
        except TrialFailedError as error:
            raise UnansweredError(in_short(error)) from None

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


def name_of(settings: Settings) -> str:
    return " ".join(f"{key}={value}" for key, value in redact_settings(settings).items())


def in_short(failure: TrialFailedError | str) -> str:
    """Why a trial failed, in a few words: of a traceback, only the error itself."""
    line = failure.strip().partition("\n")[0] if isinstance(failure, str) else failure.summary
    return line.strip()[:MOST_REASON_CHARACTERS].rstrip(".")
