"""Time cases against a reference, so that the machine's swings cancel in their ratio.

In each round the reference gets a fresh process. One group of cases after another then gets fresh
processes too, which alternate short slices with it. A case has one rate and one ratio a round, and
each interval is over those: the process is the independent unit.
"""

import contextlib
import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from feedrate.agent.case import Case, Source
from feedrate.agent.errors import CaseSkippedError
from feedrate.agent.messages import Ready
from feedrate.agent.settings import Settings
from feedrate.agent.timeline.marks import Length
from feedrate.microbench import paired_trial, runtime
from feedrate.microbench.paired_trial import PairedTrial, Sample, rate_of
from feedrate.model.result import Caveat, Estimate, Result
from feedrate.runners.local import LocalRunner
from feedrate.runners.runner import OutOfTimeError, TrialFailedError
from feedrate.timing import reducer
from feedrate.timing.goal import Goal
from feedrate.timing.intervals import half_width_share, rate_estimate
from feedrate.timing.observer import Observer
from feedrate.timing.series import HANG_SHARE, silence_of, stacks_of
from feedrate.timing.sweep import common_ready

# What sets a whole run apart from the next, and so does not show between its trials.
RUN_ERROR_SHARE = 0.03
# Half an interval's width. Cases that are not yet within it come first in a round.
_USEFUL_SHARE = 0.1
# A slice is at least one call. Slow calls end a trial early, once they have taken twice its length
# and this long. A lower bound would let one hiccup end it.
_SLOW_CALLS_SECONDS = 0.2


@dataclass(frozen=True)
class Group:
    """Cases whose processes are alive together. They start at once, so none may share a server."""

    cases: Sequence[Case]
    reference: Case | None = None


@dataclass(frozen=True)
class Schedule:
    # A case's goal, given what its trials have found out about the workload so far.
    goal: Callable[[Case, Settings], Goal]
    slice_seconds: float
    # What each process runs before its timed slices.
    warmup: Length
    # Likewise the source for its next trial, which need not find the same out again.
    source: Callable[[Case, Settings], Source] = lambda case, _: case.source
    # Stop a process while the others are timed.
    stops_when_idle: bool = False
    # Trials beyond the fewest begin only if they should end within this, imports included.
    run_seconds: float = math.inf


@dataclass
class _Series:
    case: Case
    samples: list[Sample] = field(default_factory=list)
    spent_seconds: float = 0.0
    latest_seconds: float = 0.0
    failure: str | None = None
    skipped: str | None = None
    # How it failed beside another process. It then runs alone, where a fault of its own recurs.
    clash: str | None = None
    # A trial of it ran out of time, though it did not hang.
    was_late: bool = False

    @property
    def has_ended(self) -> bool:
        return bool(self.failure or self.skipped or self.was_late)

    @property
    def facts(self) -> Settings:
        return self.samples[0].recording.ready.facts if self.samples else {}

    @property
    def rates(self) -> list[float]:
        return [each.window.rate for each in self.samples]

    @property
    def ratios(self) -> list[float]:
        """None at all unless every trial had the reference beside it."""
        found = [x.window.rate / x.reference_rate for x in self.samples if x.reference_rate]
        return found if len(found) == len(self.samples) else []

    @property
    def spread_share(self) -> float:
        """Half its wider interval, without the run's own error, which no further trial reduces."""
        spreads = [rate_estimate(each, 0.0) for each in (self.rates, self.ratios) if each]
        return max(map(half_width_share, spreads), default=math.inf)


def estimate(values: Sequence[float]) -> Estimate:
    """From one rate, or one ratio, for each round."""
    return rate_estimate(values, RUN_ERROR_SHARE)


class PairedRounds:
    def __init__(
        self, groups: Sequence[Group], schedule: Schedule, runner: LocalRunner, observer: Observer
    ) -> None:
        self._schedule = schedule
        self._runner = runner
        self._observer = observer
        self._order = random.Random()
        self._series: dict[int, _Series] = {}
        # The groups of each reference, by its id. Those of None have none.
        self._groups: dict[int | None, list[list[_Series]]] = {}
        for group in groups:
            for case in filter(None, [group.reference, *group.cases]):
                self._series.setdefault(id(case), _Series(case))
            key = id(group.reference) if group.reference else None
            self._groups.setdefault(key, []).append([self._of(case) for case in group.cases])

    def run(self) -> None:
        self._deadline = time.monotonic() + self._schedule.run_seconds
        while self._run_round():
            for groups in self._groups.values():
                self._order.shuffle(groups)
                # Time may end in the middle of a round.
                groups.sort(key=lambda group: all(x.spread_share < _USEFUL_SHARE for x in group))

    def result(self, case: Case) -> Result:
        """Of the trials that have ended, also when `run` was interrupted."""
        series, so_far = self._of(case), None
        if series.samples:
            so_far = paired_trial.result_of(case, series.samples, estimate(series.rates))
        if so_far is None or series.failure:
            return reducer.unfinished(
                case.name, case.settings, series.failure, series.skipped, so_far
            )
        return runtime.warned(so_far, [_ran_alone(series.clash)] if series.clash else [])

    def ratio(self, case: Case) -> Estimate | None:
        """Its rate over its reference's in the same seconds, if all of its trials were paired."""
        ratios = self._of(case).ratios
        return estimate(ratios) if ratios else None

    @property
    def together(self) -> list[set[str]]:
        """The names of the cases of each group, without any that had to run alone."""
        groups = [group for groups in self._groups.values() for group in groups]
        return [{each.case.name for each in group if not each.clash} for group in groups]

    @property
    def ready(self) -> Ready | None:
        timed = [series for series in self._series.values() if series.samples]
        return common_ready([series.samples[0].recording.ready for series in timed])

    def _of(self, case: Case) -> _Series:
        return self._series[id(case)]

    def _run_round(self) -> bool:
        """Returns whether any trial was run."""
        alone: list[list[_Series]] = []
        has_run = False
        for key, groups in self._groups.items():
            reference = None if key is None else self._series[key]
            alone += [[each] for group in groups for each in group if each.clash]
            groups = [[each for each in group if not each.clash] for group in groups]
            if reference is None or reference.has_ended or reference.clash:
                alone += [[each] for group in groups for each in group] if reference else groups
            elif wanting := [group for group in groups if self._wanting(group)]:
                self._run_beside(reference, wanting)
                has_run = True
                continue
            # Where none of its cases could be timed beside it, it still has a rate of its own.
            is_paired = any(each.ratios for group in groups for each in group)
            if reference and (reference.clash or not is_paired):
                alone.append([reference])
        for group in alone:
            if wanting_now := self._wanting(group):
                self._run_group(wanting_now, None)
                has_run = True
        return has_run

    def _run_beside(self, reference: _Series, groups: list[list[_Series]]) -> None:
        with self._started([reference]) as (trial,):
            has_started = trial.error is None
            try:
                for group in groups:
                    if trial.error is None and (wanting := self._wanting(group)):
                        trial.renew_allowance()
                        self._run_group(wanting, trial)
            except BaseException:
                if trial.slices and trial.error is None:  # its cases keep their trials too
                    reference.samples.append(trial.sample())
                raise
        self._keep(reference, trial, was_alone=not has_started)

    def _run_group(self, group: list[_Series], reference: PairedTrial | None) -> None:
        first_slice = len(reference.slices) if reference else 0
        before_seconds = reference.spent_seconds if reference else 0.0
        with self._started(group) as trials:
            self._alternate(trials, reference)
        reference_rate, shared_seconds = None, 0.0
        if reference and reference.error is None and reference.slices[first_slice:]:
            reference_rate = rate_of(reference.slices[first_slice:])
            shared_seconds = (reference.spent_seconds - before_seconds) / len(group)
        for series, trial in zip(group, trials, strict=True):
            trial.spent_seconds += shared_seconds
            self._keep(series, trial, reference is None and len(group) == 1, reference_rate)

    @contextlib.contextmanager
    def _started(self, group: list[_Series]) -> Iterator[list[PairedTrial]]:
        trials = []
        for series in group:
            so_far = estimate(series.rates) if series.samples else None
            self._observer.trial_started(series.case, len(series.samples) + 1, so_far)
            allowance_seconds = self._goal(series).budget_seconds
            stops = self._schedule.stops_when_idle
            trials.append(PairedTrial(series.case, self._runner, allowance_seconds, stops))
        try:
            _at_once(self._start, trials)
            for trial in _running(trials):
                self._observer.trial_ready(trial.case, trial.recording.ready)
            yield trials
            _at_once(PairedTrial.end, trials)
        except BaseException as cause:
            for trial in trials:
                trial.abandon(cause)
            raise

    def _start(self, trial: PairedTrial) -> None:
        schedule = self._schedule
        trial.start(schedule.warmup, schedule.source(trial.case, self._of(trial.case).facts))

    def _alternate(self, trials: list[PairedTrial], reference: PairedTrial | None) -> None:
        length = self._goal(self._of(trials[0].case)).length
        assert length is not None
        lengths = paired_trial.slices_of(length, self._schedule.slice_seconds)
        longest_seconds = max(2 * (length.seconds or math.inf), _SLOW_CALLS_SECONDS)
        of_reference = Length(seconds=lengths[0].seconds or self._schedule.slice_seconds)
        order = [*trials, reference] if reference else list(trials)
        self._order.shuffle(order)
        for each in lengths:
            timed = _running(trials)
            if not timed or max(trial.timed_seconds for trial in timed) >= longest_seconds:
                return
            for trial in _running(order):
                trial.run_slice(of_reference if trial is reference else each)
            for trial in _running(trials):
                self._show(trial)
            # There and back, so that a steady change in the machine's speed hits all alike.
            order.reverse()

    def _show(self, trial: PairedTrial) -> None:
        series = self._of(trial.case)
        goal, spent_seconds = self._goal(series), series.spent_seconds + trial.spent_seconds
        allowed_seconds = max(min(goal.budget_seconds, goal.enough_seconds), spent_seconds)
        self._observer.interval(trial.case, trial.timed_seconds, rate_of(trial.slices[-1:]), {})
        self._observer.budget_used(trial.case, spent_seconds / allowed_seconds)

    def _keep(
        self,
        series: _Series,
        trial: PairedTrial,
        was_alone: bool,
        reference_rate: float | None = None,
    ) -> None:
        error, budget_seconds = trial.error, self._goal(series).budget_seconds
        if isinstance(error, CaseSkippedError):
            series.skipped = str(error)
        elif series.samples and _was_only_late(error, budget_seconds):
            series.was_late = True
        elif error is not None:
            failure = _failure(error, budget_seconds)
            if was_alone:
                series.failure = str(failure)
            else:
                series.clash = failure.summary
        elif trial.slices:
            series.samples.append(trial.sample(reference_rate))
            series.spent_seconds += trial.spent_seconds
            series.latest_seconds = trial.spent_seconds
        if not self._wants_more(series):
            self._observer.budget_used(series.case, 1.0)

    def _goal(self, series: _Series) -> Goal:
        return self._schedule.goal(series.case, series.facts)

    def _wanting(self, group: list[_Series]) -> list[_Series]:
        """All that can still run, if any wants a trial: they are compared round by round."""
        able = [each for each in group if not each.has_ended]
        fits = all(map(self._has_room, able))
        if fits and any(map(self._wants_more, able)):
            return able
        return [each for each in able if not each.samples]

    def _has_room(self, series: _Series) -> bool:
        goal = self._goal(series)
        fits = series.spent_seconds + series.latest_seconds <= goal.budget_seconds
        return fits and len(series.samples) < goal.most_trials

    def _wants_more(self, series: _Series) -> bool:
        goal = self._goal(series)
        if series.has_ended or not self._has_room(series):
            return False
        if len(series.samples) < goal.fewest_trials:
            return True
        has_time = time.monotonic() + series.latest_seconds < self._deadline
        has_had_enough = series.spent_seconds >= goal.enough_seconds
        return has_time and not has_had_enough and series.spread_share >= goal.half_width_share


def _running(trials: Sequence[PairedTrial]) -> list[PairedTrial]:
    return [trial for trial in trials if trial.error is None]


def _at_once(action: Callable[[PairedTrial], None], trials: list[PairedTrial]) -> None:
    """Imports, set-ups and exits take longer than the slices, and nothing is timed during them."""
    first, *others = trials
    pool = ThreadPoolExecutor(len(trials))
    try:
        futures = [pool.submit(action, trial) for trial in others]
        action(first)
        for future in futures:
            future.result()
    finally:
        pool.shutdown(wait=False)  # after Ctrl-C, they end with their fork servers


def _was_only_late(error: Exception | None, budget_seconds: float) -> bool:
    return isinstance(error, OutOfTimeError) and error.silent_seconds < HANG_SHARE * budget_seconds


def _failure(error: Exception, budget_seconds: float) -> TrialFailedError:
    if isinstance(error, OutOfTimeError):
        return TrialFailedError(
            f"{silence_of(error)} of the {budget_seconds:.4g} s budget, and the trial had not "
            f"ended. Unless it hangs, a longer --budget will help.{stacks_of(error)}"
        )
    return error if isinstance(error, TrialFailedError) else TrialFailedError(str(error))


def _ran_alone(clash: str) -> Caveat:
    return Caveat(
        "not-paired",
        "A trial failed beside another process, so the case ran alone, and the machine's swings "
        f"do not cancel in its ratios. The failure: {clash}",
    )
