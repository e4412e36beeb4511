"""The pilot trial: the first of a series, which runs until it has seen enough to size the rest."""

import math

import numpy as np

from feedrate.timing.recording import Recording
from feedrate.timing.steady_state import (
    SPACING_TOLERANCE,
    Window,
    follow_seconds,
    second_epoch,
    steady_window,
)
from feedrate.timing.timeline import RECORDS, SECONDS, Timeline
from feedrate.timing.trial_plan import (
    FOLD_TOLERANCE,
    GROWTH,
    PILOT_SHARE,
    SHORTEST_SHARE,
    WARMUP_FACTOR,
    pattern_seconds,
    warmup_seconds,
)

# Of the budget: until an epoch has ended, it runs on to meet a pause such as the end of a shard.
# That is 12 s by default, and leaves room for the four short trials that an interval wants.
COVER_SHARE = 0.6
# After so long a trial, the machine's noise can look like a warm-up of seconds. So a restart is
# followed for at most this share of the time left, 1.9 s by default, and three more trials fit.
LONG_RESTART_SHARE = 0.25

# The budgets that a short pilot is told of, as shares of the whole. With them it runs for a
# twentieth of the whole, and for up to a sixth while the rate is in doubt.
SHORT_BUDGET_SHARE = 0.25
SHORT_LIMIT_SHARE = 0.33
# After this share of the whole, it puts a doubt down to noise if the machine could explain it.
PATIENT_SHARE = 0.06
# Noise does not make half of a trial faster or slower than all of it by more than this.
NOISY_FACTOR = 1.4


class Pilot:
    """Says when the first trial has seen enough."""

    def __init__(
        self, budget_seconds: float, limit_seconds: float, cover_seconds: float = 0.0
    ) -> None:
        """Unless an epoch ends, the trial meets any pause that begins within `cover_seconds`."""
        self.cover_seconds = cover_seconds
        # When it had first seen enough to size the others, if it then ran on.
        self.sizing_seconds = math.inf
        self._budget_seconds = budget_seconds
        self._limit_seconds = limit_seconds
        self._look_at_seconds = PILOT_SHARE * budget_seconds

    def has_enough(self, recording: Recording, spent_seconds: float) -> bool:
        timeline = recording.timeline
        if not self.cover_seconds or timeline.epochs >= 2:
            return self._can_size(recording, spent_seconds)
        if timeline.epochs:
            most_seconds = LONG_RESTART_SHARE * (self._limit_seconds - spent_seconds)
            return self._can_size(recording, spent_seconds) and _has_crossed(timeline, most_seconds)
        if math.isinf(self.sizing_seconds) and self._can_size(recording, spent_seconds):
            self.sizing_seconds = timeline.seconds
        return self.sizing_seconds < math.inf and self._has_covered(recording, spent_seconds)

    def must_leave_room(self, recording: Recording, spent_seconds: float, share: float) -> bool:
        """For a second trial of that share of the budget. Only then does a slow start count
        toward the stretch that is to be covered."""
        start_seconds = spent_seconds - recording.timeline.timed_seconds
        next_seconds = start_seconds + share * self._budget_seconds
        return spent_seconds >= max(self.cover_seconds, self._limit_seconds - next_seconds)

    def _has_covered(self, recording: Recording, spent_seconds: float) -> bool:
        if recording.timeline.timed_seconds >= self.cover_seconds:
            return True
        return self.must_leave_room(recording, spent_seconds, GROWTH * SHORTEST_SHARE)

    def _can_size(self, recording: Recording, spent_seconds: float) -> bool:
        """Whether it has seen enough to size the later trials, or must end for their sake."""
        timeline = recording.timeline
        start_seconds = spent_seconds - timeline.timed_seconds
        # Leave room for a second trial about as long, without which there is no interval.
        most_seconds = 0.48 * self._limit_seconds - 1.5 * start_seconds
        if most_seconds < SHORTEST_SHARE * self._budget_seconds:
            most_seconds = self._limit_seconds - start_seconds
        if timeline.timed_seconds < min(self._look_at_seconds, most_seconds):
            return False
        self._look_at_seconds = GROWTH * timeline.timed_seconds
        window = steady_window(timeline)
        if window is None:
            return False
        if timeline.timed_seconds >= most_seconds:
            return True
        return window.doubt != "few-items" and self._is_settled(recording, window, most_seconds)

    def _is_settled(self, recording: Recording, window: Window, most_seconds: float) -> bool:
        timeline = recording.timeline
        if window.doubt or timeline.timed_seconds < timeline.first_item_seconds:
            return False  # a long first wait may have filled a buffer that takes as long to drain
        if window.basis == "epochs":
            return True
        # What looks like a warm-up may be a stall or a phase that is about to come again.
        if timeline.timed_seconds < WARMUP_FACTOR * warmup_seconds(recording, window):
            return False
        if recording.warmup_matters(window):
            return False
        # One epoch alone may be unlike the rest, and a cache is sure to make it so.
        if timeline.epochs or recording.filling_cache:
            return False
        if not recording.restarts:
            return True
        # Only a real end of an epoch shows what ending one costs, so wait for one within reach.
        if records := recording.epoch_records:
            rest_seconds = (records - timeline.records) / window.rate
            return timeline.timed_seconds + rest_seconds > most_seconds
        # If starting is costly, the rate depends on the epoch's length, so it is worth finding.
        start_seconds = timeline.first_item_seconds - window.cycle_seconds
        return start_seconds <= FOLD_TOLERANCE * timeline.timed_seconds


def _has_crossed(timeline: Timeline, most_seconds: float) -> bool:
    """Whether the second epoch has shown what ending the first cost, which no forced one does."""
    crossed, window = second_epoch(timeline), steady_window(timeline)
    if not len(crossed):
        return False
    seconds = min(follow_seconds(timeline, window), most_seconds) if window else 0.0
    return bool(np.ptp(crossed[:, SECONDS]) >= seconds)


class ShortPilot(Pilot):
    """For trials that are paired or only rank candidates, where noise is no reason to be long.

    It gives a doubt that the machine's noise could explain less time than one that it could not.
    """

    def __init__(
        self, budget_seconds: float, cover_seconds: float = 0.0, most_seconds: float = 0.0
    ) -> None:
        """After a rare pause, it goes on to see a second if that would end by `most_seconds`."""
        super().__init__(
            SHORT_BUDGET_SHARE * budget_seconds, SHORT_LIMIT_SHARE * budget_seconds, cover_seconds
        )
        self._patient_seconds = PATIENT_SHARE * budget_seconds
        self._most_seconds = most_seconds

    def _has_covered(self, recording: Recording, spent_seconds: float) -> bool:
        """One pause proves no change, since it may be the machine's or never come again."""
        if not super()._has_covered(recording, spent_seconds):
            return False
        pauses, timeline = recording.find_pauses(), recording.timeline
        if not (pauses and pauses.matter and pauses.count == 1):
            return True
        cycle_seconds = pauses.before[SECONDS] - timeline.first_item_seconds + pauses.mean_seconds
        due_seconds = spent_seconds - timeline.timed_seconds + 2 * cycle_seconds
        is_overdue = timeline.records > (2 + SPACING_TOLERANCE) * pauses.before[RECORDS]
        return bool(is_overdue or due_seconds > self._most_seconds)

    def _is_settled(self, recording: Recording, window: Window, most_seconds: float) -> bool:
        timeline = recording.timeline
        return super()._is_settled(recording, window, most_seconds) or (
            timeline.timed_seconds > max(self._patient_seconds, timeline.first_item_seconds)
            and timeline.timed_seconds > pattern_seconds(recording, window)
            and timeline.epochs != 1
            and not recording.filling_cache
            and abs(math.log(recording.whole_rate / window.rate)) < math.log(NOISY_FACTOR)
        )
