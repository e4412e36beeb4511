"""Repeat one case's trials until its rate is known well enough, or its budget is spent."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from feedrate.agent.case import Case
from feedrate.agent.errors import CaseSkippedError
from feedrate.agent.timeline.marks import Length
from feedrate.model.result import Caveat, Estimate, Result
from feedrate.runners.runner import OutOfTimeError, Runner, RunningTrial, TrialFailedError
from feedrate.timing import reducer
from feedrate.timing.observer import Observer
from feedrate.timing.pair_lengths import plan_after_long
from feedrate.timing.recording import Recording
from feedrate.timing.stats.intervals import half_width_share
from feedrate.timing.timeline import WAIT, Timeline
from feedrate.timing.trial_length import COVER_SHARE, Pilot, Plan, plan_next
from feedrate.timing.trial_run import drive, tick_seconds

# Fixed-length trials can be very short, and each is kept in memory and in the run file.
MOST_TRIALS = 50
# A trial that got this much of its planned length still counts.
ENOUGH_SHARE = 0.7
# Shares of the budget. A silence of the first is a hang. So is one of the second that is far longer
# than any before it and ends the only trial: no rate could say how much of that pause is to come.
HANG_SHARE = 0.5
UNENDED_PAUSE_SHARE = 0.1


@dataclass(frozen=True)
class Goal:
    budget_seconds: float
    # A length for every trial, in place of one found by the first.
    length: Length | None = None
    half_width_share: float = 0.025
    fewest_trials: int = 5
    most_trials: int = MOST_TRIALS
    # Once a case has had this long and its fewest trials, it ends however wide its interval is.
    enough_seconds: float = math.inf


class Repetition:
    def __init__(self, case: Case, goal: Goal, runner: Runner, observer: Observer) -> None:
        self.case = case
        self.recordings: list[Recording] = []
        self.done = False
        self._goal = goal
        self._runner = runner
        self._observer = observer
        self._tick_seconds = tick_seconds(goal.budget_seconds)
        self.spent_seconds = 0.0
        # What the latest trial cost beyond its timed part: set-up, first item and exit.
        self._overhead_seconds = 0.0
        self._estimate: Estimate | None = None
        self.failure: str | None = None
        # Whether all that is wrong is that the budget ended before there was a rate.
        self.lacked_time = False
        self._skipped: str | None = None
        self.caveats: list[Caveat] = []
        self._silent_seconds = 0.0

    def run_trial(self, plan: Plan | Pilot | None = None) -> None:
        """Run one more trial, and decide whether the case is done."""
        self._observer.trial_started(self.case, len(self.recordings) + 1, self._estimate)
        try:
            self._run(plan or self._next_plan())
        except TrialFailedError as error:
            self.failure = str(error)
        except CaseSkippedError as error:
            self._skipped, self.done = str(error), True
        self.done = self.done or self.failure is not None or not self._wants_more()
        if self.done:
            self._observer.budget_used(self.case, 1.0)

    def result(self, others: Sequence[Recording] = ()) -> Result:
        """`others` are trials of the same case that were run apart."""
        case = self.case
        result = None
        if self.recordings:
            result = reducer.summarise(
                case,
                [*self.recordings, *others],
                self._goal.length,
                self.caveats,
                self._silent_seconds,
            )
        if result and not self.failure:
            return result
        return reducer.unfinished(case.name, case.settings, self.failure, self._skipped, result)

    @property
    def _left_seconds(self) -> float:
        return self._goal.budget_seconds - self.spent_seconds

    @property
    def _limit_seconds(self) -> float:
        """When to ask a trial to pause, so that it has done so by the end of the budget."""
        return self._left_seconds - 2 * self._tick_seconds

    def _next_plan(self) -> Plan | Pilot:
        if self._goal.length:
            seconds = self.recordings[-1].timeline.timed_seconds if self.recordings else 0.0
            return Plan(self._goal.length, seconds)
        budget_seconds = self._goal.budget_seconds
        if not self.recordings:
            return Pilot(budget_seconds, self._limit_seconds, COVER_SHARE * budget_seconds)
        plan = plan_after_long if self.recordings[0].is_long else plan_next
        return plan(self.recordings, budget_seconds)

    def _wants_more(self) -> bool:
        goal, count = self._goal, len(self.recordings)
        self._estimate = reducer.estimate(self.recordings)
        if count >= goal.fewest_trials and half_width_share(self._estimate) < goal.half_width_share:
            return False
        if count >= goal.fewest_trials and self.spent_seconds >= goal.enough_seconds:
            return False
        plan = self._next_plan()
        assert isinstance(plan, Plan)
        seconds = plan.seconds if goal.length or plan.length.epochs else ENOUGH_SHARE * plan.seconds
        return count < goal.most_trials and self._overhead_seconds + seconds <= self._limit_seconds

    def _run(self, plan: Plan | Pilot) -> None:
        recording = late = None
        with self._runner.start(self.case, self._left_seconds) as trial:
            try:
                recording = Recording(trial.prepare(), self.case.step_seconds or 0.0)
                self._observer.trial_ready(self.case, recording.ready)
                if isinstance(plan, Plan):
                    recording.counted_epoch_records = plan.epoch_records
                progress = self._progress(trial)
                drive(trial, recording, plan, self._tick_seconds, self._limit_seconds, progress)
            except OutOfTimeError as error:
                late = error
            except TrialFailedError as error:
                if not (recording and recording.probing):
                    raise
                self._note_failed_probe(f"raised an error.\n\n{error}")
            if recording:
                recording.usage = trial.usage
            driven_seconds = trial.spent_seconds
        self.spent_seconds += trial.spent_seconds
        if late:
            self.done = True
            if recording and recording.probing:
                stacks = _stacks(late) if self._is_unusual(late, recording) else ""
                self._note_failed_probe(f"used up the budget. A longer one may help.{stacks}")
            else:
                self.judge_silence(late, recording)
        if recording and not self.failure:
            timeline = recording.timeline
            start_seconds = (
                recording.ready.setup_seconds + timeline.seconds - timeline.timed_seconds
            )
            self._overhead_seconds = start_seconds + trial.spent_seconds - driven_seconds
            self._keep(recording, plan, late)
        elif not self.recordings and not self.failure:
            self._fail_as_too_slow(0)

    def _keep(self, recording: Recording, plan: Plan | Pilot, late: OutOfTimeError | None) -> None:
        timeline = recording.timeline
        has_rate = recording.sustained() is not None and not recording.unverified
        recording.cut_short |= late is not None
        if not self.recordings:
            if has_rate:
                self.recordings.append(recording)
            elif recording.timed_only_its_buffer:
                self.failure = (
                    f"A trial's {timeline.records:,} records came largely out of its buffer of "
                    f"{recording.ready.layout.buffer_records:,}, which says nothing of the reader. "
                    "Make the trials or the --budget longer."
                )
            elif recording.cut_short:
                self._fail_as_too_slow(timeline.items)
            else:
                self.failure = (
                    f"A trial delivered {timeline.items} item(s) with {timeline.records} "
                    "record(s), which gives no rate. Make the trials longer, or name a function "
                    "that builds the source, so that it can be started again."
                )
            return
        assert isinstance(plan, Plan)
        # Part of a trial counts only if it was measured as the others were.
        is_whole = not recording.cut_short or (
            self._goal.length is None
            and timeline.timed_seconds >= ENOUGH_SHARE * plan.seconds
            and _manner(recording) == _manner(self.recordings[0])
        )
        lacks_restart = plan.time_restart and timeline.epochs < 2 and recording.restarted is None
        if has_rate and is_whole and not lacks_restart:
            self.recordings.append(recording)

    def judge_silence(self, late: OutOfTimeError, recording: Recording | None) -> None:
        budget_seconds = self._goal.budget_seconds
        silence = f"No item came for the last {late.silent_seconds:.1f} s"
        stacks = _stacks(late)
        is_unusual = self._is_unusual(late, recording)
        is_unended = is_unusual and recording and recording.is_long
        if (
            late.silent_seconds
            >= (UNENDED_PAUSE_SHARE if is_unended else HANG_SHARE) * budget_seconds
        ):
            self.failure = (
                f"{silence} of the {budget_seconds:g} s budget, so the pipeline seems to hang. "
                f"If it is only slow, a longer --budget may help.{stacks}"
            )
        elif is_unusual:
            self._silent_seconds = late.silent_seconds
            message = (
                f"{silence} of the last trial, which is longer than any wait before it. The rate "
                "counts that much. The pipeline may hang at times; a longer --budget will tell."
            )
            self.caveats.append(Caveat("possible-hang", message + stacks))

    def _is_unusual(self, late: OutOfTimeError, recording: Recording | None) -> bool:
        """Otherwise the budget merely ran out during an ordinary wait, and stacks say nothing."""
        seen = [each for each in (*self.recordings, recording) if each and each.timeline.items]
        usual_seconds = max((_longest_pause_seconds(each) for each in seen), default=0.0)
        return bool(seen) and late.silent_seconds > 2 * (usual_seconds + self._tick_seconds)

    def _note_failed_probe(self, outcome: str) -> None:
        """Training never breaks off an epoch, so a source that minds that has not failed."""
        message = f"Breaking off an epoch to time a restart {outcome}"
        if not self.recordings:  # a later trial is left out instead
            self.caveats.append(Caveat("restart-not-timed", message))

    def _fail_as_too_slow(self, items: int) -> None:
        self.lacked_time = True
        self.failure = (
            f"Only {items} item(s) came within the {self._goal.budget_seconds:.4g} s budget, "
            "which gives no rate. Give it a longer --budget."
        )

    def _progress(self, trial: RunningTrial) -> Callable[[Timeline], None]:
        """A function that tells the observer of each of one trial's intervals."""
        seconds, records = math.inf, 0

        def tick(timeline: Timeline) -> None:
            nonlocal seconds, records
            share = (self.spent_seconds + trial.spent_seconds) / self._goal.budget_seconds
            self._observer.budget_used(self.case, min(share, 1.0))
            if timeline.latest and timeline.seconds > seconds:
                rate = (timeline.records - records) / (timeline.seconds - seconds)
                self._observer.interval(self.case, timeline.seconds, rate, timeline.latest.gauges)
            seconds, records = timeline.seconds, timeline.records

        return tick


def _manner(recording: Recording) -> tuple[str, str | None] | None:
    return (recording.window.basis, recording.window.doubt) if recording.window else None


def _stacks(late: OutOfTimeError) -> str:
    return f"\n\n{late.stacks}" if late.stacks else ""


def _longest_pause_seconds(recording: Recording) -> float:
    timeline = recording.timeline
    start_seconds = recording.ready.setup_seconds + timeline.first_item_seconds
    longest_wait = float(timeline.marks[:, WAIT].max())
    return (
        max(start_seconds, longest_wait, *recording.restart_waits_seconds) + recording.step_seconds
    )
