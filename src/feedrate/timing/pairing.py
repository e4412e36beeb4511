"""Compare two cases in pairs of fresh processes, until the answer is known. See docs/method.md."""

import math
import random
from collections.abc import Iterable
from dataclasses import replace
from statistics import fmean

from feedrate.agent.case import Case
from feedrate.agent.messages import Ready
from feedrate.agent.timeline.marks import Length
from feedrate.model.comparison import Comparison
from feedrate.model.result import Estimate, Result
from feedrate.runners.runner import OutOfTimeError, Runner, TrialFailedError
from feedrate.timing import intervals, missed_pauses, slices, suspension, suspension_checks
from feedrate.timing.goal import Budget
from feedrate.timing.intervals import half_width_share
from feedrate.timing.observer import Observer
from feedrate.timing.pair_goal import PairGoal
from feedrate.timing.pair_side import Side, Turns
from feedrate.timing.pilot import ShortPilot
from feedrate.timing.repetition import Repetition
from feedrate.timing.trial_plan import REPLAYED_SHORT_TRIALS, Plan

# With `compare`'s default budget, each side is covered for the 12 s that `measure` covers.
SIDE_COVER_SHARE = 0.2
# Of the budget, what a pilot trial that waits for a second pause leaves for pairs: 9 s by default.
PAIRS_SHARE = 0.15
# Whole trials give way to suspended ones if they would need more pairs than this to settle the
# question, and so many of those fit in the budget.
SUSPENSION_PAIRS = 8
# Pilot trials of one pipeline may differ by this much.
ALIKE_FACTOR = 1.4


class Pairing:
    """Two series of trials that take turns, out of one budget."""

    def __init__(
        self,
        baseline: Case,
        candidate: Case,
        goal: PairGoal,
        runner: Runner,
        observer: Observer,
        earlier: Iterable[Repetition] = (),
    ) -> None:
        """The cases need different names.

        Any `earlier` trials of these cases size the pairs in place of pilot trials, and like those
        are no part of the speed-up.
        """
        self._goal = goal
        self._runner = runner
        self._observer = observer
        self._budget = Budget(goal.budget_seconds)
        self._sides = [
            Side(case, goal.bias_share, runner, observer, self._budget)
            for case in (baseline, candidate)
        ]
        for repetition in earlier:
            for side in self._sides:
                side.take_over(repetition)
        self._order = random.Random()
        self._turns = list(self._sides)
        self._design: Turns = "trials"
        self._may_suspend = goal.may_suspend
        self._log_ratios: list[float] = []
        # Those of the whole trials, while suspended ones stand in for them.
        self._set_aside: list[float] = []
        self._has_had_its_time = False
        # For each suspended pair, the log of the first side's rate over the second's.
        self._leads: list[float] = []
        # What each attempt at a pair cost, and how much of the latest its plans did not foresee.
        self._pairs_seconds: list[float] = []
        self._unplanned_seconds = 0.0

    def run(self) -> None:
        for side in self._sides:
            if not side.recordings:
                self._run_pilot(side)
        if all(self.readies):
            if all(map(slices.can_be_sliced, self._sides)):
                self._design, self._may_suspend = "slices", False
            self._run_pairs()

    def resume(self, seconds: float) -> None:
        """Go on with an open question for up to this much longer."""
        self._budget.allowed_seconds = self.spent_seconds + seconds
        self._run_pairs()

    @property
    def spent_seconds(self) -> float:
        return self._budget.spent_seconds

    @property
    def is_open(self) -> bool:
        """Whether it ended only for want of time."""
        if not all(self.readies) or self._failed:
            return False
        speedup = self._speedup()
        if self._settles(speedup):
            return self._goal.is_too_soon_for(speedup, len(self._log_ratios))
        return not self._needs_longer_pilots

    @property
    def met_a_filled_cache(self) -> bool:
        return any(side.dropped_its_pilot for side in self._sides)

    @property
    def ready(self) -> Ready | None:
        """What some trial said of its process, the baseline's if it ran."""
        return next(filter(None, self.readies), None)

    @property
    def readies(self) -> list[Ready | None]:
        return [side.pilot.ready if side.recordings else None for side in self._sides]

    @property
    def candidate_failure(self) -> TrialFailedError | None:
        candidate = self._sides[1]
        return candidate.failure if candidate.failed else None

    def results(self) -> list[Result]:
        """The baseline's and the candidate's, also when `run` was interrupted."""
        return [side.result_in_pairs() for side in self._sides]

    def comparison(self) -> Comparison:
        goal, speedup = self._goal, None if self._failed else self._speedup(self._has_had_its_time)
        baseline, candidate = self.results()
        return Comparison(
            baseline=baseline.name,
            candidate=candidate.name,
            speedup=speedup,
            verdict=intervals.verdict(speedup, goal.margin),
            baseline_rate=baseline.rate,
            candidate_rate=candidate.rate,
            design="slices" if all(side.sliced for side in self._sides) else "trials",
            pairs=len(self._log_ratios),
            margin=goal.margin,
            max_slowdown=goal.max_slowdown,
            gate=intervals.gate(speedup, goal.max_slowdown),
            more_seconds=None if self._failed else self._more_seconds(),
            memory_change_bytes=memory_change_bytes(baseline, candidate),
            reason=None if speedup and speedup.low else self._why_no_interval(),
        )

    def _run_pilot(self, side: Side) -> None:
        if self._failed:
            side.excuse = "It was not run, as the other side had failed."
            return
        budget_seconds, cover_share = self._goal.budget_seconds, self._goal.cover_share
        left_seconds = self._budget.left_seconds
        later_pilots = sum(not each.recordings for each in self._sides) - 1
        most_seconds = left_seconds - (PAIRS_SHARE + later_pilots * cover_share) * budget_seconds
        side.run_trial(ShortPilot(budget_seconds, cover_share * budget_seconds, most_seconds))
        if side.lacked_time and left_seconds < budget_seconds / 2:
            side.excuse = "The other side left it too little time. Give a longer --budget."

    def _run_pairs(self) -> None:
        self._has_had_its_time = False
        try:
            self._run_pairs_that_fit()
        finally:
            # Fewer suspended pairs than this have not been checked.
            if self._design == "suspension" and len(self._leads) < self._goal.fewest_pairs:
                self._return_to_whole_trials()
        # Only the budget or the count ends an open question, and neither depends on the ratios.
        self._has_had_its_time = self.is_open

    def _run_pairs_that_fit(self) -> None:
        while len(self._pairs_seconds) < self._goal.most_pairs and self.is_open:
            # Each two pairs have both orders, so that an edge in going first cancels out.
            if len(self._pairs_seconds) % 2:
                self._turns.reverse()
            else:
                self._order.shuffle(self._turns)
            if self._calls_for_suspension():
                self._set_aside, self._log_ratios = self._log_ratios, []
                self._design, self._may_suspend = "suspension", False
            plans = self._plans(self._design)
            planned_seconds, before = _planned_seconds(plans, self._design), self.spent_seconds
            if planned_seconds + self._unplanned_seconds > self._budget.left_seconds:
                return
            if self._design == "trials":
                self._run_whole(plans)
            else:
                self._run_in_slices(plans)
            self._pairs_seconds.append(self.spent_seconds - before)
            self._unplanned_seconds = max(self._pairs_seconds[-1] - planned_seconds, 0.0)
            for side in [each for each in self._sides if each.is_outdated]:
                # The pairs so far go too, since each had its pilot trial's restart folded in.
                self._drop_pairs()
                side.drop_pilot()
                self._run_pilot(side)

    def _calls_for_suspension(self) -> bool:
        """Whole trials come first: they settle a large change or a quiet source by themselves."""
        done = len(self._log_ratios)
        if not self._may_suspend or done < self._goal.fewest_pairs:
            return False
        if (self._goal.more_pairs(self._log_ratios) or math.inf) <= SUSPENSION_PAIRS:
            return False
        if not suspension_checks.can_be_suspended(self._sides):
            return False
        pair_seconds = _planned_seconds(self._plans("suspension"), "suspension")
        needed = max(SUSPENSION_PAIRS, done)
        return needed * (pair_seconds + self._unplanned_seconds) <= self._budget.left_seconds

    def _plans(self, design: Turns) -> dict[Side, Plan]:
        """In the order in which they are to run."""
        plans = {side: side.plan(design) for side in self._turns}
        windows = [side.pilot.window for side in self._sides if side.pilot.window]
        if not _are_alike([window.rate for window in windows]):
            return plans
        # Every trial of one length covers the same part of an epoch, and ends in about one phase of
        # its workers. With two lengths, identical pipelines would differ alike in every pair.
        in_epochs = [plan for plan in plans.values() if plan.length.epochs]
        if not in_epochs:
            seconds = max(plan.seconds for plan in plans.values())
            length = Length(seconds=seconds)
            return {s: replace(plan, length=length, seconds=seconds) for s, plan in plans.items()}
        # Sides that take turns go on until both have enough.
        have_epochs = design == "trials" and all(window.basis == "epochs" for window in windows)
        if len(in_epochs) == 1 and have_epochs and _are_alike([w.cycle_seconds for w in windows]):
            return dict.fromkeys(plans, in_epochs[0])
        return plans

    def _run_whole(self, plans: dict[Side, Plan]) -> None:
        rates = {}
        for side, plan in plans.items():
            count = side.trial_count
            side.run_trial(plan)
            if side.trial_count == count or not (found := side.recordings[-1].sustained()):
                return
            rates[side] = found.rate
        for side in self._sides:
            side.paired.append(side.recordings[-1])
        self._add_pair(rates)

    def _run_in_slices(self, plans: dict[Side, Plan]) -> None:
        budget, suspends = self._budget, self._design == "suspension"
        kind = suspension.SuspendedPair if suspends else slices.SlicedPair
        pair = kind(self._runner, self._order)
        for side in self._sides:
            self._observer.trial_started(side.case, len(side.seen) + 1, None)
            self._observer.budget_used(side.case, budget.spent_seconds / budget.allowed_seconds)
        try:
            trials = pair.run(plans, budget.left_seconds)
        except OutOfTimeError as late:
            budget.spent_seconds = budget.allowed_seconds
            # Not under suspension, where one side may have kept the other waiting.
            if isinstance(pair, slices.SlicedPair):
                pair.latest.judge_silence(late, None)
            return
        except (TrialFailedError, slices.UnsoundSlicesError):
            # A source may mind a second copy of itself. If it is at fault, it fails alone too.
            budget.spent_seconds += pair.spent_seconds
            self._return_to_whole_trials()
            return
        budget.spent_seconds += pair.spent_seconds
        if trials:
            for side in self._sides:
                recording, found = trials[side]
                side.sliced.append((recording, found))
                self._observer.interval(side.case, found.window.seconds, found.rate, {})
            self._add_pair({side: found.rate for side, (_, found) in trials.items()})
        if suspends and not (trials and self._suspension_holds()):
            self._return_to_whole_trials()

    def _suspension_holds(self) -> bool:
        first, second = (side.sliced[-1][1].rate for side in self._turns)
        self._leads.append(math.log(first / second))
        # No interval comes sooner, and the machine is still as it was for the whole trials.
        if len(self._leads) == self._goal.fewest_pairs:
            if not suspension_checks.ran_as_unbroken(self._sides):
                return False
            for side in self._sides:
                side.slicing_share = suspension_checks.rate_error_share(side)
        return not suspension_checks.order_matters(self._leads)

    def _return_to_whole_trials(self) -> None:
        self._design, self._log_ratios, self._set_aside = "trials", self._set_aside, []
        for side in self._sides:
            side.sliced = []

    def _add_pair(self, rates: dict[Side, float]) -> None:
        baseline, candidate = self._sides
        self._log_ratios.append(math.log(rates[candidate] / rates[baseline]))

    def _drop_pairs(self) -> None:
        self._design, self._log_ratios, self._set_aside = "trials", [], []
        for side in self._sides:
            side.paired, side.sliced = [], []

    @property
    def _failed(self) -> list[Side]:
        return [side for side in self._sides if side.failed]

    def _speedup(self, is_last_look: bool = False) -> Estimate | None:
        """The pairs' ratio, with what only the pilot trials were long enough to meet."""
        speedup = self._goal.speedup(self._log_ratios, None, is_last_look)
        if speedup is None:
            return None
        if self._design == "suspension":
            speedup = suspension_checks.widened(speedup, self._sides)
        missed = [side.missed for side in self._sides]
        return missed_pauses.corrected(speedup, missed, [side.pilot for side in self._sides])

    def _settles(self, speedup: Estimate | None) -> bool:
        is_narrow = speedup and half_width_share(speedup) <= self._goal.half_width_share
        return bool(is_narrow and self._goal.is_answered_by(speedup))

    @property
    def _needs_longer_pilots(self) -> bool:
        """Whether all that keeps the question open is a pause, which more pairs would not meet."""
        return (
            len(self._log_ratios) >= REPLAYED_SHORT_TRIALS
            and self._settles(self._goal.speedup(self._log_ratios))
            and not self._settles(self._speedup())
        )

    def _more_seconds(self) -> float | None:
        if self._needs_longer_pilots:
            return self._goal.budget_seconds
        pairs = self._goal.more_pairs(self._log_ratios, self._has_had_its_time)
        if not all(self.readies) or not pairs:
            return None
        recent = self._pairs_seconds[-5:] or [_planned_seconds(self._plans("trials"), "trials")]
        return pairs * fmean(recent)

    def _why_no_interval(self) -> str:
        if self._failed:
            return f"{self._failed[0].case.name} failed."
        for side in self._sides:
            if not side.recordings:
                return f"{side.case.name} has no rate. {side.result_in_pairs().reason}"
        fewest = self._goal.fewest_pairs
        return f"An interval needs {fewest} pairs of trials, and {len(self._log_ratios)} had ended."


def _are_alike(figures: list[float]) -> bool:
    return max(figures) <= ALIKE_FACTOR * min(figures)


def _planned_seconds(plans: dict[Side, Plan], design: Turns) -> float:
    seconds = [plan.seconds for plan in plans.values()]
    timed_seconds = sum(seconds) if design == "trials" else 2 * max(seconds)
    return timed_seconds + sum(side.start_seconds for side in plans)


def memory_change_bytes(baseline: Result, candidate: Result) -> int | None:
    if baseline.peak_memory_bytes is None or candidate.peak_memory_bytes is None:
        return None
    return candidate.peak_memory_bytes - baseline.peak_memory_bytes
