"""A series of trials of one case: its budget, when it stops, and how it fails.

Every command schedules its trials with this. A `Repetition` is a series whose trial is one process,
and a cluster's `Rounds` one whose trial has many ranks. A sweep interleaves series, and a pairing
has two that take turns out of one budget.
"""

import random
from abc import ABC, abstractmethod
from collections.abc import Iterable

from feedrate.agent.case import Case
from feedrate.agent.errors import CaseSkippedError
from feedrate.agent.settings import Settings
from feedrate.model.result import Caveat, Estimate, Result
from feedrate.runners.runner import OutOfTimeError, Runner, TrialFailedError
from feedrate.timing import reducer
from feedrate.timing.goal import Budget, Goal
from feedrate.timing.intervals import half_width_share
from feedrate.timing.observer import Observer
from feedrate.timing.pilot import COVER_SHARE, Pilot
from feedrate.timing.trial_plan import Plan

# A trial that got this much of its planned length still counts.
ENOUGH_SHARE = 0.7
# Shares of the budget. A silence of the first is a hang. So is one of the second that is far longer
# than any before it and ends the only trial: no rate could say how much of that pause is to come.
HANG_SHARE = 0.5
UNENDED_PAUSE_SHARE = 0.1
# Each tick costs the trial a few hundred microseconds, so about 0.1% at this length.
LONGEST_TICK_SECONDS = 0.25
TICKS_PER_BUDGET = 80


class TrialSeries(ABC):
    """A pilot trial, and then trials of the length that it found, until the rate is known."""

    def __init__(
        self,
        case: Case,
        goal: Goal,
        runner: Runner,
        observer: Observer,
        budget: Budget | None = None,
    ) -> None:
        """`budget` is given where it is shared with another series."""
        self.case = case
        self.done = False
        self.failure: TrialFailedError | None = None
        self._goal = goal
        self._runner = runner
        self._observer = observer
        self._budget = budget or Budget(goal.budget_seconds)
        self._tick_seconds = min(LONGEST_TICK_SECONDS, goal.budget_seconds / TICKS_PER_BUDGET)
        # What the latest trial cost beyond its timed part: set-up, first item and exit.
        self._overhead_seconds = 0.0
        self._rate: Estimate | None = None
        self._skipped: str | None = None
        self._caveats: list[Caveat] = []

    @property
    @abstractmethod
    def trial_count(self) -> int:
        """Of the trials that were kept."""

    @abstractmethod
    def _run(self, plan: Plan | Pilot) -> None:
        """Run a trial, charge it to the budget, and keep it if it counts."""

    @abstractmethod
    def _estimate(self) -> Estimate:
        """The rate, by the trials so far."""

    @abstractmethod
    def _later_plan(self) -> Plan:
        """For the next trial, once one has been kept."""

    @property
    def spent_seconds(self) -> float:
        return self._budget.spent_seconds

    @property
    def budget_seconds(self) -> float:
        return self._budget.allowed_seconds

    def run_trial(self, plan: Plan | Pilot | None = None) -> None:
        """Run one more trial, and decide whether the case is done."""
        self._observer.trial_started(self.case, self.trial_count + 1, self._rate)
        try:
            self._run(plan or self._next_plan())
        except TrialFailedError as error:
            # A new one, since the traceback would keep an inline trial's pipeline alive.
            self.failure = TrialFailedError(str(error), error.summary)
        except CaseSkippedError as error:
            self._skipped, self.done = str(error), True
        if self.done or self.failure is not None:
            self.done = True
        else:
            self._rate = self._estimate()
            self.done = not self._wants_more(self._rate)
        if self.done:
            self._observer.budget_used(self.case, 1.0)

    def _next_plan(self) -> Plan | Pilot:
        if self.trial_count:
            return self._later_plan()
        if self._goal.length:
            return Plan(self._goal.length, seconds=0.0)
        seconds = self._goal.planned_seconds
        return Pilot(seconds, self._limit_seconds - self._goal.kept_seconds, COVER_SHARE * seconds)

    def _wants_more(self, rate: Estimate) -> bool:
        goal = self._goal
        is_narrow = half_width_share(rate) < goal.half_width_share
        if self.trial_count >= goal.fewest_trials and is_narrow:
            return False
        if self.trial_count >= goal.most_trials:
            return False
        plan = self._later_plan()
        must_end = goal.length or plan.length.epochs
        seconds = plan.seconds if must_end else ENOUGH_SHARE * plan.seconds
        return self._overhead_seconds + seconds <= self._limit_seconds

    @property
    def _limit_seconds(self) -> float:
        """When to ask a trial to pause, so that it has done so by the end of the budget."""
        kept_seconds = self._goal.kept_seconds if self.trial_count > 1 else 0.0
        return self._budget.left_seconds - kept_seconds - 2 * self._tick_seconds

    def _counts_though_cut_short(self, plan: Plan, timed_seconds: float) -> bool:
        return self._goal.length is None and timed_seconds >= ENOUGH_SHARE * plan.seconds

    def _show_progress(self, trial_seconds: float) -> None:
        share = (self.spent_seconds + trial_seconds) / self._budget.allowed_seconds
        self._observer.budget_used(self.case, min(share, 1.0))

    def _fail_if_hung(self, late: OutOfTimeError, is_unended_pause: bool) -> bool:
        """Whether the silence in which the budget ended was so long that the case has failed."""
        budget_seconds = self._goal.budget_seconds
        share = UNENDED_PAUSE_SHARE if is_unended_pause else HANG_SHARE
        if late.silent_seconds < share * budget_seconds:
            return False
        self.failure = TrialFailedError(
            f"{silence_of(late)} of the {budget_seconds:g} s budget, so it seems to hang. "
            f"If it is only slow, a longer --budget may help.{stacks_of(late)}"
        )
        return True

    def _unless_failed(self, so_far: Result | None, settings: Settings) -> Result:
        if so_far and not self.failure:
            return so_far
        failure = str(self.failure) if self.failure else None
        return reducer.unfinished(self.case.name, settings, failure, self._skipped, so_far)


def silence_of(late: OutOfTimeError) -> str:
    return f"Nothing finished in the last {late.silent_seconds:.1f} s"


def stacks_of(late: OutOfTimeError | None) -> str:
    """To end a message with."""
    return f"\n\n{late.stacks}" if late and late.stacks else ""


def interleave(series: Iterable[TrialSeries]) -> None:
    """Run a trial of each in turn, so that changes in the machine's speed hit all alike.

    The first trials come in the order given.
    """
    order = random.Random()
    waiting = list(series)
    while waiting:
        for each in waiting:
            each.run_trial()
        waiting = [each for each in waiting if not each.done]
        order.shuffle(waiting)
