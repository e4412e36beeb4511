"""The series of trials of a case on one machine, where each trial is one process."""

import math
from collections.abc import Callable, Sequence

from feedrate.agent.case import Case
from feedrate.agent.timeline.marks import Go, Length
from feedrate.model.result import Caveat, Estimate, Result
from feedrate.runners.runner import OutOfTimeError, Runner, RunningTrial, TrialFailedError
from feedrate.timing import reducer
from feedrate.timing.goal import Budget, Goal
from feedrate.timing.observer import Observer
from feedrate.timing.pilot import LONG_RESTART_SHARE, Pilot
from feedrate.timing.recording import Recording
from feedrate.timing.series import TrialSeries, silence_of, stacks_of
from feedrate.timing.steady_state import follow_seconds, second_epoch
from feedrate.timing.timeline import SECONDS, WAIT, Timeline
from feedrate.timing.trial_plan import Plan, plan_after_long, plan_next


class Repetition(TrialSeries):
    def __init__(
        self,
        case: Case,
        goal: Goal,
        runner: Runner,
        observer: Observer,
        budget: Budget | None = None,
    ) -> None:
        super().__init__(case, goal, runner, observer, budget)
        self.recordings: list[Recording] = []
        # Whether all that is wrong is that the budget ended before there was a rate.
        self.lacked_time = False
        # Of an unusual wait that the budget cut off.
        self._silent_seconds = 0.0

    @property
    def trial_count(self) -> int:
        return len(self.recordings)

    def result(self, others: Sequence[Recording] = ()) -> Result:
        """`others` are trials of the same case that were run apart."""
        so_far = None
        if self.recordings:
            recordings = [*self.recordings, *others]
            so_far = reducer.summarise(
                self.case, recordings, self._goal, self._caveats, self._silent_seconds
            )
        return self._unless_failed(so_far, self.case.settings)

    def _estimate(self) -> Estimate:
        return reducer.estimate(self.recordings)

    def _later_plan(self) -> Plan:
        if self._goal.length:
            return Plan(self._goal.length, self.recordings[-1].timeline.timed_seconds)
        plan = plan_after_long if self.recordings[0].is_long else plan_next
        return plan(self.recordings, self._goal.planned_seconds)

    def _run(self, plan: Plan | Pilot) -> None:
        recording = late = None
        with self._runner.start(self.case, self._budget.left_seconds) as trial:
            try:
                recording = Recording(trial.prepare(), self.case.step_seconds or 0.0)
                self._observer.trial_ready(self.case, recording.ready)
                self._time(trial, recording, plan)
                self._find_restart(trial, recording, plan)
            except OutOfTimeError as error:
                late = error
            except TrialFailedError as error:
                if not (recording and recording.forcing_restart):
                    raise
                self._note_untimed_restart(f"raised an error.\n\n{error}")
            if recording:
                recording.usage = trial.usage
            ending_from_seconds = trial.spent_seconds
        self._budget.spent_seconds += trial.spent_seconds
        if late:
            self.done = True
            self.judge_silence(late, recording)
        if self.failure:
            return
        if recording:
            timeline = recording.timeline
            start_seconds = (
                recording.ready.setup_seconds + timeline.seconds - timeline.timed_seconds
            )
            self._overhead_seconds = start_seconds + trial.spent_seconds - ending_from_seconds
            recording.cut_short |= late is not None
            self._keep(recording, plan)
        elif not self.recordings:
            self._fail_as_too_slow(items=0)

    def _time(self, trial: RunningTrial, recording: Recording, plan: Plan | Pilot) -> None:
        """Fill `recording` as the chunks come, so that it holds what was seen if time runs out."""
        timeline, show = recording.timeline, self._progress(trial)
        pilot, length = None, Length()
        if isinstance(plan, Pilot):
            pilot, recording.runs_on = plan, plan.cover_seconds > 0
        else:
            length, recording.counted_epoch_records = plan.length, plan.epoch_records
        pausing = False
        for chunk in trial.run(Go(length, self._tick_seconds)):
            timeline.add(chunk)
            show(timeline)
            if pausing or chunk.last:
                continue
            pausing = trial.spent_seconds >= self._limit_seconds and timeline.items > 1
            recording.cut_short = pausing
            if pilot:
                pausing |= pilot.has_enough(recording, trial.spent_seconds)
                recording.sizing_seconds = pilot.sizing_seconds
            if pausing:
                trial.pause()
                if timeline.epochs >= 2:
                    return  # nothing more is needed of it, and its next item may be far off

    def _find_restart(self, trial: RunningTrial, recording: Recording, plan: Plan | Pilot) -> None:
        """Where no two epochs ended: the one that it crossed, an earlier one, or a forced one."""
        timeline = recording.timeline
        if timeline.epochs >= 2 or not recording.restarts or recording.window is None:
            return
        # A restart that cannot be folded in is timed only to be reported.
        foldable = recording.epoch_records is not None
        seconds = follow_seconds(timeline, recording.window) if foldable else 0.0
        left_seconds = self._limit_seconds - trial.spent_seconds
        if recording.is_long:
            seconds = min(seconds, LONG_RESTART_SHARE * max(left_seconds, 0.0))
        crossed = second_epoch(timeline)
        if isinstance(plan, Plan) and not plan.time_restart:
            recording.restarted = crossed if len(crossed) else plan.restarted
        elif len(crossed) and crossed[-1, SECONDS] - crossed[0, SECONDS] >= seconds:
            recording.restarted = crossed
        elif left_seconds > 0:
            self._force_restart(trial, recording, min(seconds, left_seconds))

    def _force_restart(self, trial: RunningTrial, recording: Recording, seconds: float) -> None:
        restarted = Timeline()
        recording.forcing_restart = True
        order = Go(Length(seconds=seconds, epochs=1), self._tick_seconds, restart=True)
        for chunk in trial.run(order):
            restarted.add(chunk)
            if restarted.items:
                recording.restarted, recording.timed_restart = restarted.marks, True

    def _progress(self, trial: RunningTrial) -> Callable[[Timeline], None]:
        """A function that tells the observer of each of one trial's intervals."""
        seconds, records = math.inf, 0

        def show(timeline: Timeline) -> None:
            nonlocal seconds, records
            self._show_progress(trial.spent_seconds)
            if timeline.latest and timeline.seconds > seconds:
                rate = (timeline.records - records) / (timeline.seconds - seconds)
                self._observer.interval(self.case, timeline.seconds, rate, timeline.latest.gauges)
            seconds, records = timeline.seconds, timeline.records

        return show

    def _keep(self, recording: Recording, plan: Plan | Pilot) -> None:
        timeline = recording.timeline
        has_rate = recording.sustained() is not None
        if not self.recordings:
            if has_rate:
                self.recordings.append(recording)
            else:
                self._fail_without_a_rate(recording)
            return
        assert isinstance(plan, Plan)
        # Part of a trial counts only if it was measured as the others were.
        is_whole = not recording.cut_short or (
            self._counts_though_cut_short(plan, timeline.timed_seconds)
            and _kind_of_window(recording) == _kind_of_window(self.recordings[0])
        )
        lacks_restart = plan.time_restart and timeline.epochs < 2 and recording.restarted is None
        if has_rate and is_whole and not lacks_restart:
            self.recordings.append(recording)

    def _fail_without_a_rate(self, recording: Recording) -> None:
        timeline = recording.timeline
        if recording.timed_only_its_buffer:
            self.failure = TrialFailedError(
                f"A trial's {timeline.records:,} records came largely out of its buffer of "
                f"{recording.ready.layout.buffer_records:,}, which says nothing of the reader. "
                "Make the trials or the --budget longer."
            )
        elif recording.cut_short:
            self._fail_as_too_slow(timeline.items)
        else:
            self.failure = TrialFailedError(
                f"A trial delivered {timeline.items} item(s) with {timeline.records} "
                "record(s), which gives no rate. Make the trials longer, or name a function "
                "that builds the source, so that it can be started again."
            )

    def _fail_as_too_slow(self, items: int) -> None:
        self.lacked_time = True
        self.failure = TrialFailedError(
            f"Only {items} item(s) came within the {self._goal.budget_seconds:.4g} s budget, "
            "which gives no rate. Give it a longer --budget."
        )

    def judge_silence(self, late: OutOfTimeError, recording: Recording | None) -> None:
        """The budget has ended while a trial was waiting. That may fail the case, or warn."""
        is_unusual = self._is_unusual(late, recording)
        if recording and recording.forcing_restart:
            stacks = stacks_of(late) if is_unusual else ""
            self._note_untimed_restart(f"used up the budget. A longer one may help.{stacks}")
            return
        is_long = recording is not None and recording.is_long
        if self._fail_if_hung(late, is_unended_pause=is_unusual and is_long) or not is_unusual:
            return
        self._silent_seconds = late.silent_seconds
        message = (
            f"{silence_of(late)} of the last trial, which is longer than any wait before it. The "
            "rate counts that much. The pipeline may hang at times; a longer --budget will tell."
        )
        self._caveats.append(Caveat("possible-hang", message + stacks_of(late)))

    def _is_unusual(self, late: OutOfTimeError, recording: Recording | None) -> bool:
        """Otherwise the budget merely ran out during an ordinary wait, and stacks say nothing."""
        seen = [each for each in (*self.recordings, recording) if each and each.timeline.items]
        usual_seconds = max((_longest_pause_seconds(each) for each in seen), default=0.0)
        return bool(seen) and late.silent_seconds > 2 * (usual_seconds + self._tick_seconds)

    def _note_untimed_restart(self, outcome: str) -> None:
        """Training never breaks off an epoch, so a source that minds that has not failed."""
        message = f"Breaking off an epoch to time a restart {outcome}"
        if not self.recordings:  # a later trial is left out instead
            self._caveats.append(Caveat("restart-not-timed", message))


def _kind_of_window(recording: Recording) -> tuple[str, str | None] | None:
    return (recording.window.basis, recording.window.doubt) if recording.window else None


def _longest_pause_seconds(recording: Recording) -> float:
    timeline = recording.timeline
    start_seconds = recording.ready.setup_seconds + timeline.first_item_seconds
    longest_wait = float(timeline.marks[:, WAIT].max())
    return (
        max(start_seconds, longest_wait, *recording.restart_waits_seconds) + recording.step_seconds
    )
