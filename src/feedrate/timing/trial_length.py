"""How long a case's trials are. The first is a pilot, and what it sees sizes the others."""

import dataclasses
import math
from dataclasses import dataclass
from statistics import median

import numpy as np

from feedrate.agent.timeline.marks import Length
from feedrate.timing.recording import Recording
from feedrate.timing.stats.steady import FEWEST_ITEMS, STALL_LIMIT_SHARE, SWING_LIMIT_SHARE, Window
from feedrate.timing.stats.sustained import follow_seconds, second_epoch, steady_window
from feedrate.timing.timeline import EPOCHS, SECONDS, Floats, Timeline

# Shares of the budget. A pilot this long leaves room for four more trials as long.
PILOT_SHARE = 0.19
# Until an epoch has ended, it runs on for this much, to meet a pause such as the end of a shard.
# That is 12 s by default, and leaves room for the four short trials that an interval wants.
COVER_SHARE = 0.6
# After so long a trial, the machine's noise can look like a warm-up of seconds. So a restart is
# followed for at most this share of the time left, 1.9 s by default, and three more trials fit.
LONG_RESTART_SHARE = 0.25
# Shorter trials would give more processes, but less of each to find its warm-up in.
SHORTEST_SHARE = 0.07
# A pilot that has not settled looks again after growing by this factor.
GROWTH = 1.25
# The second half of a trial sets its rate, so a trial lasts a little over twice its warm-up.
WARMUP_FACTOR = 2.2
# A shorter trial must give the first trials' rates this closely.
REPLAY_TOLERANCE = 0.004
REPLAYED_TRIALS = 3
# A restart that costs less of an epoch is timed once, since its own error cannot matter.
RETIME_SHARE = 0.01
# A short trial with a restart folded in stands in for whole epochs if it agrees this well.
FOLD_TOLERANCE = 0.02
# But not if the restart is more of the epoch than this, as it would then be timed only once.
FOLD_MOST_SHARE = 0.04


@dataclass(frozen=True)
class Plan:
    length: Length
    # About how long it takes from its first item.
    seconds: float
    # Whether to time a restart, if the trial does not cross one. Else `restarted` stands in.
    time_restart: bool = False
    restarted: Floats | None = None
    epoch_records: float | None = None


class Pilot:
    """Says when the first trial has seen enough."""

    def __init__(
        self, budget_seconds: float, limit_seconds: float, cover_seconds: float = 0.0
    ) -> None:
        """Unless an epoch ends, the trial meets any pause that begins within `cover_seconds`."""
        self.cover_seconds = cover_seconds
        # When it had first seen enough to size the others.
        self.piloted_seconds = math.inf
        self._budget_seconds = budget_seconds
        self._limit_seconds = limit_seconds
        self._look_at_seconds = PILOT_SHARE * budget_seconds

    def has_enough(self, recording: Recording, spent_seconds: float) -> bool:
        timeline = recording.timeline
        if not self.cover_seconds or timeline.epochs >= 2:
            return self._has_piloted(recording, spent_seconds)
        if timeline.epochs:
            most_seconds = LONG_RESTART_SHARE * (self._limit_seconds - spent_seconds)
            return self._has_piloted(recording, spent_seconds) and _has_crossed(
                timeline, most_seconds
            )
        if math.isinf(self.piloted_seconds) and self._has_piloted(recording, spent_seconds):
            self.piloted_seconds = timeline.seconds
        return self.piloted_seconds < math.inf and self.has_covered(recording, spent_seconds)

    def has_covered(self, recording: Recording, spent_seconds: float) -> bool:
        """A slow start counts toward it only where there would else be no second trial."""
        timed_seconds = recording.timeline.timed_seconds
        start_seconds = spent_seconds - timed_seconds
        next_seconds = start_seconds + GROWTH * SHORTEST_SHARE * self._budget_seconds
        return timed_seconds >= self.cover_seconds or (
            spent_seconds >= max(self.cover_seconds, self._limit_seconds - next_seconds)
        )

    def _has_piloted(self, recording: Recording, spent_seconds: float) -> bool:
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
        if window is None or window.doubt == "few-items":
            return window is not None and timeline.timed_seconds >= most_seconds
        return timeline.timed_seconds >= most_seconds or self.is_settled(
            recording, window, most_seconds
        )

    def is_settled(self, recording: Recording, window: Window, most_seconds: float) -> bool:
        return _is_settled(recording, window, most_seconds)


def _has_crossed(timeline: Timeline, most_seconds: float) -> bool:
    """Whether the second epoch has shown what ending the first cost, which no forced one does."""
    crossed, window = second_epoch(timeline), steady_window(timeline)
    if not len(crossed):
        return False
    seconds = min(follow_seconds(timeline, window), most_seconds) if window else 0.0
    return bool(np.ptp(crossed[:, SECONDS]) >= seconds)


def _is_settled(recording: Recording, window: Window, most_seconds: float) -> bool:
    timeline = recording.timeline
    if window.doubt or timeline.timed_seconds < timeline.first_item_seconds:
        return False  # a long first wait may have filled a buffer that takes as long to drain
    if window.basis == "epochs":
        return True
    # What looks like a warm-up may be a stall or a phase that is about to come again.
    if timeline.timed_seconds < WARMUP_FACTOR * _warmup_seconds(recording, window):
        return False
    if recording.warmup_matters(window):
        return False
    # One epoch alone may be unlike the rest, and a cache is sure to make it so.
    if timeline.epochs or recording.filling_cache:
        return False
    if not recording.restarts:
        return True
    # Only a real end of an epoch shows what ending one costs, so one within reach is waited for.
    if records := recording.epoch_records:
        return timeline.timed_seconds + (records - timeline.records) / window.rate > most_seconds
    # If starting is costly, the rate depends on the epoch's length, so it is worth finding.
    start_seconds = timeline.first_item_seconds - window.cycle_seconds
    return start_seconds <= FOLD_TOLERANCE * timeline.timed_seconds


def _warmup_seconds(recording: Recording, window: Window) -> float:
    return float(window.warm[SECONDS]) - recording.timeline.first_item_seconds


def plan_next(
    recordings: list[Recording], budget_seconds: float, given_seconds: float | None = None
) -> Plan:
    """The length is fixed beforehand: stopping a trial on what it shows would bias its rate."""
    pilot = recordings[0]
    window = pilot.window
    assert window is not None
    shortest_seconds = SHORTEST_SHARE * budget_seconds
    # A hiccup of the machine makes one trial look as if it needed longer. The pipeline's own
    # pattern is in all of them.
    needed_seconds = (
        median(map(_needed_seconds, recordings)) if given_seconds is None else given_seconds
    )
    seconds = min(max(needed_seconds, shortest_seconds), pilot.timeline.timed_seconds)
    if window.basis != "epochs":
        most_seconds = pilot.timeline.timed_seconds / GROWTH
        while given_seconds is None and seconds < most_seconds and _too_short(recordings, seconds):
            seconds *= GROWTH
        share = (found.restart_share or 0.0) if (found := pilot.sustained()) else 0.0
        # A real crossing is kept: unlike a forced restart, it includes ending the epoch before.
        retime = pilot.timed_restart and abs(share) >= RETIME_SHARE
        restarted = None if retime else pilot.restarted
        return Plan(Length(seconds=seconds), seconds, retime, restarted, pilot.epoch_records)
    ends = pilot.timeline.epoch_ends
    until_seconds = ends[:, SECONDS] - pilot.timeline.first_item_seconds
    second = int(np.searchsorted(ends[:, EPOCHS], 2))
    index = min(max(int(np.searchsorted(until_seconds, seconds)), second), len(ends) - 1)
    is_long = until_seconds[second] > PILOT_SHARE * budget_seconds
    if is_long and _folding_agrees(pilot, window, shortest_seconds):
        length = Length(seconds=shortest_seconds)
        crossing = second_epoch(pilot.timeline)
        return Plan(length, shortest_seconds, False, crossing, pilot.epoch_records)
    return Plan(Length(epochs=int(ends[index, EPOCHS])), float(until_seconds[index]))


def _needed_seconds(recording: Recording) -> float:
    timeline, window = recording.timeline, recording.window
    if window is None or window.doubt:
        return timeline.timed_seconds
    warmup_seconds = _warmup_seconds(recording, window)
    # Three like points show that a pattern is regular, and the first may be a cycle away.
    cycles = {"epochs": 1.0, "cycles": 3.3, "items": 0.0}[window.basis]
    return max(
        WARMUP_FACTOR * warmup_seconds if window.basis != "epochs" else 0.0,
        warmup_seconds + cycles * window.cycle_seconds,
        warmup_seconds + (FEWEST_ITEMS + 2) / window.items_per_second,
        warmup_seconds + window.edge_share * window.seconds / SWING_LIMIT_SHARE,
        warmup_seconds + window.stall_seconds / STALL_LIMIT_SHARE,
    )


def _too_short(recordings: list[Recording], seconds: float) -> bool:
    """Replay the first trials as if they had stopped that soon, and see whether all err alike.

    Every trial starts at the same point of the pipeline's pattern, so an error that comes from the
    pattern would be in all of them, unseen by the interval. The machine's noise does not repeat.
    """
    errors = []
    for recording in recordings[:REPLAYED_TRIALS]:
        timeline = recording.timeline
        if recording.window and timeline.timed_seconds > 1.1 * seconds:
            short = steady_window(timeline.until(timeline.first_item_seconds + seconds))
            errors.append(short.rate / recording.window.rate - 1 if short else 1.0)
    if not errors:
        return False
    least, most = sorted((min(errors), max(errors)), key=abs)
    return abs(least) > REPLAY_TOLERANCE and least / most > 0.5


def _folding_agrees(pilot: Recording, whole: Window, seconds: float) -> bool:
    """Replay the pilot as a short trial, to see whether one would give the whole epochs' rate."""
    timeline = pilot.timeline
    if not len(crossing := second_epoch(timeline)):
        return False  # it was over so soon that thinning left none of its marks
    prefix = timeline.until(
        min(timeline.first_item_seconds + seconds, timeline.epoch_ends[0, SECONDS])
    )
    replay = dataclasses.replace(
        pilot,
        timeline=prefix,
        restarted=crossing,
        counted_epoch_records=pilot.epoch_records,
    )
    found = replay.sustained()
    if found is None or found.window.doubt or abs(found.restart_share or 0.0) > FOLD_MOST_SHARE:
        return False
    return abs(found.rate / whole.rate - 1) <= FOLD_TOLERANCE
