"""Measure the pipeline as it is, until it is clear whether the step waits for it.

The step is a sleep, or the user's own function.
"""

import math
from dataclasses import replace
from statistics import fmean, stdev

import numpy as np

from feedrate.agent.case import Case
from feedrate.diagnosis.look_ahead import Fed, look_ahead
from feedrate.diagnosis.pipeline_profile import MOST_PROFILE_SHARE
from feedrate.diagnosis.trials import Question, Trials
from feedrate.model.diagnosis import INPUT_BOUND_SHARE, verdict_of
from feedrate.model.result import Result
from feedrate.timing.missed_pauses import unmet_wait_seconds
from feedrate.timing.pair_goal import PairGoal
from feedrate.timing.pilot import COVER_SHARE, Pilot
from feedrate.timing.recording import Recording
from feedrate.timing.repetition import Repetition
from feedrate.timing.timeline import ITEMS, WAIT

# Shares of the budget: what sizes the first trial, for most pipelines and for one whose epochs have
# to be waited out; and the most that it may take.
FIRST_SHARE = 0.16
LONG_EPOCH_SHARE = 0.35
MOST_SHARE = 0.6
# Shares for a verdict that is close, and for a real step's ceiling.
CLOSE_SHARE = 0.25
CEILING_SHARE = 0.3
# What a long trial leaves for looking inside the pipeline: three times the default profile.
PROFILE_SECONDS = 12.0
# One trial's stall above this is no accident of the machine's.
CLEAR_STALL_SHARE = 0.25
# A restart of less than this part of a trial could not change the verdict.
LEAST_RESTART_SHARE = 0.1
# With fewer, Student's t makes the rate's interval too wide to be of use.
INTERVAL_TRIALS = 4
# Where the step is fed, the rate is the step's own. Two trials give it an interval, and more are
# run only within this share of the budget: 8 s by default, so that the whole answer takes 15.
FED_TRIALS = 2
FED_SHARE = 0.15
# Later waits that leave the verdict as it is are mentioned from this share of the time on.
MENTIONED_SHARE = 0.02


class Baseline:
    def __init__(self, trials: Trials, question: Question) -> None:
        self.repetition: Repetition | None = None
        # The full-speed rate and the step's ceiling, where they were needed.
        self.others: list[Result] = []
        self.step_seconds = trials.case.step_seconds
        self.accelerators_fed: float | None = None
        self.notes: list[str] = []
        # Whether the step's loss lies beyond the reach of a profile and of short trials.
        self.waits_only_later = False
        self._trials, self._question = trials, question
        # With a real step: how much of its ceiling it reaches, by the paired trials.
        self._used_share: float | None = None
        # Kept apart, since the search sets its short trials against the baseline's short ones.
        self._long: Repetition | None = None
        self._spent_apart_seconds = 0.0

    def run(self) -> None:
        trials, question = self._trials, self._question
        if trials.case.step and not self._find_ceiling():
            return
        if (question.accelerators or question.record_step_seconds) and not self._emulate_step():
            return
        if not self.repetition:
            self.repetition = self._first_trial(trials.case)
        while not self.repetition.done and not self._is_clear():
            self.repetition.run_trial()
        self._wait_for_a_pause()
        self._spent_apart_seconds = trials.spent_seconds - self.repetition.spent_seconds

    def add_trials(self) -> None:
        """For the rate's interval, where no proof has run the baseline again."""
        repetition = self.repetition
        assert repetition is not None
        result = self.result()
        is_fed = result and verdict_of(result.stall_share) == "not-input-bound"
        fed_seconds = FED_SHARE * self._trials.budget_seconds - self._spent_apart_seconds
        while not repetition.done and (count := len(repetition.recordings)) < INTERVAL_TRIALS:
            next_seconds = repetition.spent_seconds / count
            if self._trials.left_seconds <= next_seconds:
                return
            is_late = repetition.spent_seconds + next_seconds > fed_seconds
            if is_fed and is_late and count >= FED_TRIALS:
                return
            repetition.run_trial()

    def result(self) -> Result | None:
        """Later trials have no ceiling beside them, and so have no say in the verdict."""
        if self.repetition is None:
            return None
        result, used_share = self.repetition.result(), self._used_share
        if self._long and result.rate:
            long, short = self._long.recordings[0], self.repetition.recordings
            # Beside whole epochs, the short trials have nothing to add.
            result = self._long.result(short if long.is_long else [])
            used_share = used_share and min(used_share, 1.0) * (1 - _paused_share(long, short))
        return self._trials.with_stall(result, used_share)

    @property
    def epoch_records(self) -> int | None:
        """As counted, or else as declared."""
        recordings = self.repetition.recordings if self.repetition else []
        return round(recordings[0].epoch_records or 0) or None if recordings else None

    def _first_trial(self, case: Case) -> Repetition:
        """It stops early if it can, and may take long to start or to restart."""
        trials = self._trials
        for share in (FIRST_SHARE, LONG_EPOCH_SHARE):
            pilot = Pilot(trials.seconds(share), trials.seconds(share))
            repetition = trials.repeat(case, trials.seconds(MOST_SHARE), pilot)
            if not _lacks_epoch(repetition):
                break
        return repetition

    def _wait_for_a_pause(self) -> None:
        """Short trials can show that the step waits, but not that it never does."""
        trials, short = self._trials, self.result()
        if not short or short.epoch_records or verdict_of(short.stall_share) != "not-input-bound":
            return
        if self._cover_seconds <= (short.covered_seconds or 0.0):
            return
        trials.observer.phase("measuring for longer, in case it pauses")
        if self._stays_fed(short):
            return
        seconds, cover_seconds = self._long_seconds, self._cover_seconds
        pilot = Pilot(trials.seconds(FIRST_SHARE), seconds, cover_seconds)
        self._long = trials.repeat(trials.case, trials.left_seconds, pilot)
        if self._long.failure:
            self.repetition, self._long = self._long, None
        whole = self.result()
        assert whole is not None
        if verdict_of(whole.stall_share) == "input-bound":
            self.waits_only_later = True
            self.notes.append(
                f"The step does not wait in the first {short.covered_seconds:.2g} s, which is all "
                "that the stages show and a fix would be tried on. To see what it waits for later, "
                "run the training under feedrate watch."
            )
        elif whole.covered_seconds and not whole.epoch_records:
            self.notes.append(
                f"No epoch ended, so the verdict covers the first {whole.covered_seconds:.3g} s."
            )

    @property
    def _long_seconds(self) -> float:
        trials = self._trials
        profile_seconds = min(PROFILE_SECONDS, MOST_PROFILE_SHARE * trials.budget_seconds)
        return trials.left_seconds - profile_seconds

    @property
    def _cover_seconds(self) -> float:
        return min(COVER_SHARE * self._trials.budget_seconds, self._long_seconds)

    def _stays_fed(self, short: Result) -> bool:
        """False also where that is not known. Only a trial with the step can then tell."""
        assert self.repetition is not None
        assert short.step_seconds is not None
        assert short.stall_share is not None
        start_seconds = (short.setup_seconds or 0.0) + (short.first_item_seconds or 0.0)
        allowance_seconds = self._long_seconds / 2
        if start_seconds > allowance_seconds / 2:  # the long trial would be left too little
            return False
        fed = Fed(
            step_seconds=short.step_seconds,
            stall_share=short.stall_share,
            items=max(each.items for each in short.trials),
            counts_restarts=bool(self.epoch_records and short.epoch_restart_seconds),
        )
        felt_share = INPUT_BOUND_SHARE - fed.stall_share
        ahead = look_ahead(self._trials, fed, felt_share, allowance_seconds)
        if ahead is None or ahead.later_share >= felt_share:
            return False
        if not ahead.has_ended_an_epoch:
            self.notes.append(
                f"No epoch ended, so the verdict covers the first {ahead.covered_seconds:.3g} s of "
                "training. Past the short trials, it was run without the step."
            )
        if ahead.later_share >= MENTIONED_SHARE:
            self.notes.append(
                "Later waits, which the trials were too short for, may take about "
                f"{ahead.later_share:.0%} more of the time."
            )
        return True

    def _is_clear(self) -> bool:
        assert self.repetition is not None
        ended = self.repetition.result().trials
        stalls = [trial.stall_share for trial in ended if trial.stall_share is not None]
        is_late = self.repetition.spent_seconds > CLOSE_SHARE * self._trials.budget_seconds
        if is_late or not stalls or min(stalls) > CLEAR_STALL_SHARE:
            return True
        fewest = FED_TRIALS if max(stalls) < INPUT_BOUND_SHARE else 3
        error = 3 * stdev(stalls) / math.sqrt(len(stalls)) if len(stalls) >= fewest else math.inf
        return abs(fmean(stalls) - INPUT_BOUND_SHARE) > error

    def _find_ceiling(self) -> bool:
        """Time in `next()` is no measure of the loss, as the device may be busy meanwhile."""
        trials = self._trials
        assert trials.case.step is not None
        loaded = self.repetition = self._first_trial(trials.case)
        if loaded.failure:
            return False
        step = replace(trials.case.step, replay=True)
        free = self._first_trial(replace(trials.case, name="the step alone", step=step))
        goal = PairGoal(trials.seconds(CEILING_SHARE), INPUT_BOUND_SHARE)
        pairing = trials.pair(loaded, free, goal)
        if not free.failure:
            pairing.run()
        speedup, own = pairing.comparison().speedup, loaded.result()
        ceiling = free.result() if free.failure else pairing.results()[1]
        self.others.append(ceiling)
        if not (ceiling.items_per_second and own.items_per_second):
            self.notes.append(
                "The step failed on a replayed batch, so how long it waits is not known."
            )
            return False
        most = own.items_per_second * speedup.value if speedup else ceiling.items_per_second
        trials.ceiling, self.step_seconds = most, 1 / most
        self._used_share = own.items_per_second / most
        limit = 1 / (1 - INPUT_BOUND_SHARE)
        if not (speedup and speedup.low and speedup.high) or speedup.low < limit < speedup.high:
            self.notes.append("The verdict is not clear of the noise. A longer --budget may help.")
        return True

    def _emulate_step(self) -> bool:
        """Several accelerators take their items as one would that is so many times faster."""
        trials, question = self._trials, self._question
        alone = replace(trials.case, step=None, step_seconds=None)
        self.repetition = self._first_trial(replace(alone, name="at full speed"))
        fastest = self.repetition.result()
        if not (fastest.rate and fastest.items_per_second):
            return False
        if question.record_step_seconds:
            records = fastest.rate.value / fastest.items_per_second
            self.step_seconds = question.record_step_seconds * records
        assert self.step_seconds is not None
        self.others.append(fastest)
        self.accelerators_fed = fastest.items_per_second * self.step_seconds
        trials.case = replace(alone, step_seconds=self.step_seconds / (question.accelerators or 1))
        trials.ceiling = self.repetition = None
        return True


def _paused_share(long: Recording, short: list[Recording]) -> float:
    """What only the long trial lost. Its rate would not tell that from the machine's noise."""
    timeline = long.timeline
    waits = timeline.marks[timeline.marks[:, ITEMS] > short[0].timeline.items, WAIT]
    if not short[0].epoch_records:
        waits = np.append(waits, timeline.restart_waits_seconds)
    return float(waits[waits > unmet_wait_seconds(short, long)].sum()) / timeline.timed_seconds


def _lacks_epoch(repetition: Repetition) -> bool:
    """Whether a costly restart is missing from the rate, since the epoch's length is not known."""
    if not repetition.recordings or repetition.recordings[0].epoch_records:
        return False
    result = repetition.result()
    return (result.epoch_restart_seconds or 0.0) > LEAST_RESTART_SHARE * result.trials[0].seconds
