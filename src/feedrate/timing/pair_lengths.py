"""How short a paired trial can be.

It must be long enough for what every trial would get wrong alike: a warm-up, a buffer, a cycle, an
uneven epoch. The machine's noise is no reason to be longer, since more pairs are the better cure.
"""

import math
from dataclasses import dataclass, replace
from statistics import fmean, median_high, stdev

import numpy as np

from feedrate.agent.timeline.marks import Length
from feedrate.timing.recording import Recording
from feedrate.timing.stats.cycles import SPACING_TOLERANCE
from feedrate.timing.stats.intervals import t_quantile
from feedrate.timing.stats.steady import FEWEST_ITEMS, Window
from feedrate.timing.stats.sustained import steady_window
from feedrate.timing.timeline import EPOCHS, RECORDS, SECONDS, Floats
from feedrate.timing.trial_length import (
    GROWTH,
    PILOT_SHARE,
    REPLAY_TOLERANCE,
    SHORTEST_SHARE,
    WARMUP_FACTOR,
    Pilot,
    Plan,
    plan_next,
)

# The error that a short trial may have against a long one. Every interval is widened by it.
BIAS_SHARE = 0.01
# An error may be the source's own if it is this many times what noise would give, and surely is if
# noise would stay below it this often.
NOISE_FACTOR = 2.0
SURE_SHARE = 0.999
# One stall more or less may move a trial's rate by this much. The interval then shows it.
STALL_SHARE = 0.1
# A machine does not slow down by more than this. A buffer that runs out does.
COLLAPSE_FACTOR = 2.5
# Nor is half of a trial faster or slower than all of it by more than this.
NOISY_FACTOR = 1.4
REPLAYED_TRIALS = 5
# The budgets that a pilot is told of, as shares of the whole. With them it runs for a twentieth of
# the whole, and for up to a sixth while the rate is in doubt.
PILOT_BUDGET_SHARE = 0.25
PILOT_LIMIT_SHARE = 0.33
PATIENT_SHARE = 0.06


class ShortPilot(Pilot):
    """Gives a doubt that the machine's noise could explain less time than one that it could not."""

    def __init__(
        self, budget_seconds: float, cover_seconds: float = 0.0, most_seconds: float = 0.0
    ) -> None:
        """After a rare pause, it goes on to see a second if that would end by `most_seconds`."""
        sizing = PILOT_BUDGET_SHARE * budget_seconds, PILOT_LIMIT_SHARE * budget_seconds
        super().__init__(*sizing, cover_seconds)
        self._patient_seconds = PATIENT_SHARE * budget_seconds
        self._most_seconds = most_seconds

    def has_covered(self, recording: Recording, spent_seconds: float) -> bool:
        """One pause proves no change, since it may be the machine's or never come again."""
        if not super().has_covered(recording, spent_seconds):
            return False
        pauses, timeline = recording.find_pauses(), recording.timeline
        if not (pauses and pauses.matter and pauses.count == 1):
            return True
        cycle_seconds = pauses.before[SECONDS] - timeline.first_item_seconds + pauses.mean_seconds
        due_seconds = spent_seconds - timeline.timed_seconds + 2 * cycle_seconds
        is_overdue = timeline.records > (2 + SPACING_TOLERANCE) * pauses.before[RECORDS]
        return bool(is_overdue or due_seconds > self._most_seconds)

    def is_settled(self, recording: Recording, window: Window, most_seconds: float) -> bool:
        timeline = recording.timeline
        return super().is_settled(recording, window, most_seconds) or (
            timeline.timed_seconds > max(self._patient_seconds, timeline.first_item_seconds)
            and timeline.timed_seconds > _pattern_seconds(recording, window)
            and timeline.epochs != 1
            and not recording.filling_cache
            and abs(math.log(recording.whole_rate / window.rate)) < math.log(NOISY_FACTOR)
        )


def plan_short(
    recordings: list[Recording], shortest_seconds: float, bias_share: float = BIAS_SHARE
) -> Plan:
    """`recordings` begin with the pilot."""
    pilot = recordings[0]
    window = pilot.window
    assert window is not None
    patterns = [_pattern_seconds(each, each.window) for each in recordings if each.window]
    least_seconds = max(shortest_seconds, median_high(patterns))
    budget_seconds = shortest_seconds / SHORTEST_SHARE
    if window.basis != "epochs":
        most_seconds = pilot.timeline.timed_seconds
        seconds = _agreeing_seconds(recordings, least_seconds, most_seconds, bias_share)
        plan = plan_next(recordings, budget_seconds, seconds)
        if plan.time_restart and not restarts_matter(pilot, bias_share):
            return replace(plan, time_restart=False, restarted=pilot.restarted)
        return plan
    most_seconds = float(pilot.timeline.epoch_ends[0, SECONDS]) / GROWTH
    if not restarts_matter(pilot, bias_share) and not pilot.ready.layout.caches:
        least_seconds = max(least_seconds, _epochs_stall_seconds(pilot, window) / STALL_SHARE)
        seconds = _agreeing_seconds(recordings, least_seconds, most_seconds, bias_share)
        if seconds < most_seconds:
            return Plan(Length(seconds=seconds), seconds, epoch_records=pilot.epoch_records)
    whole = [each for each in recordings if each.window and each.window.basis == "epochs"]
    return plan_next(recordings, budget_seconds, median_high(map(_epochs_seconds, whole)))


def plan_after_long(recordings: list[Recording], budget_seconds: float) -> Plan:
    """A measurement's later trials, in the little time that a long first one has left.

    If they cannot be long enough, they only have to show how processes differ, and so are many.
    """
    sizing, shortest_seconds = (
        [each.piloted for each in recordings],
        SHORTEST_SHARE * budget_seconds,
    )
    plan = plan_short(sizing, shortest_seconds, REPLAY_TOLERANCE)
    if plan.seconds > PILOT_SHARE * budget_seconds:
        plan = plan_next(sizing, budget_seconds, shortest_seconds)
    return replace(plan, time_restart=False, restarted=recordings[0].restarted)


def restarts_matter(pilot: Recording, bias_share: float = BIAS_SHARE) -> bool:
    window, records, waits = pilot.window, pilot.epoch_records, pilot.restart_waits_seconds
    if window is None or not records or not waits:
        return False
    return fmean(waits) - 1 / window.items_per_second > bias_share * records / window.rate


def _epochs_stall_seconds(recording: Recording, window: Window) -> float:
    """The longest delay that recurs in each epoch. Parts of one would all meet it, or miss it."""
    marks, epochs, longest = recording.timeline.marks, recording.timeline.epochs, []
    for number in (epochs - 2, epochs - 1):
        gaps = np.diff(marks[marks[:, EPOCHS] == number], axis=0)
        if len(gaps):
            longest.append(float(np.max(gaps[:, SECONDS] - gaps[:, RECORDS] / window.rate)))
    return min(longest, default=0.0)


def _epochs_seconds(recording: Recording) -> float:
    window = recording.window
    assert window is not None
    warmup_seconds = float(window.warm[SECONDS]) - recording.timeline.first_item_seconds
    return WARMUP_FACTOR * (warmup_seconds - window.cycle_seconds)


def _pattern_seconds(recording: Recording, window: Window) -> float:
    if window.doubt == "few-items" or _collapses(recording, window):
        return recording.timeline.timed_seconds
    return max(
        # Three like points show that a pattern is regular, and the first may be a cycle away.
        3.3 * window.cycle_seconds if window.basis == "cycles" else 0.0,
        window.stall_seconds / STALL_SHARE if window.basis != "epochs" else 0.0,
        WARMUP_FACTOR * _steep_warmup_seconds(recording, window),
        (FEWEST_ITEMS + 2) / window.items_per_second,
        WARMUP_FACTOR * recording.ready.layout.buffer_records / window.rate,
    )


def _collapses(recording: Recording, window: Window) -> bool:
    if window.doubt != "trend":
        return False
    marks = recording.timeline.marks
    tenth = window.seconds / 10
    before = np.interp(marks[-1, SECONDS] - tenth, marks[:, SECONDS], marks[:, RECORDS])
    return bool(marks[-1, RECORDS] - before < window.rate * tenth / COLLAPSE_FACTOR)


def _steep_warmup_seconds(recording: Recording, window: Window) -> float:
    """The warm-up's length, if its pace is not one that the machine's moods could explain."""
    first = recording.timeline.marks[0]
    seconds, records = (window.warm - first)[[SECONDS, RECORDS]]
    usual_records = window.rate * seconds
    is_mild = usual_records / COLLAPSE_FACTOR <= records <= usual_records * COLLAPSE_FACTOR
    return 0.0 if is_mild or window.basis == "epochs" else float(seconds)


def _agreeing_seconds(
    recordings: list[Recording], least: float, most: float, bias_share: float
) -> float:
    """The shortest length that, like every longer one, gives the long trials' rates."""
    lengths = [least]
    while lengths[-1] < most:
        lengths.append(GROWTH * lengths[-1])
    # A trial that ended within the pilot's warm-up would agree with any shorter one.
    long_seconds = 2 * _warmup_seconds(recordings[0])
    long = [recordings[0], *(r for r in recordings[1:] if r.timeline.timed_seconds >= long_seconds)]
    replays = {seconds: _replay(long, seconds) for seconds in lengths[:-1]}
    # Noise would cross the lower bar at some length or other, so it needs the higher crossed too.
    if not any(each.exceeds(each.sure_factor, bias_share) for each in replays.values()):
        return least
    erring = [
        seconds for seconds, each in replays.items() if each.exceeds(NOISE_FACTOR, bias_share)
    ]
    return max(GROWTH * max(erring), WARMUP_FACTOR * median_high(map(_warmup_seconds, long)))


def _warmup_seconds(recording: Recording) -> float:
    window = recording.window
    if window is None or window.basis == "epochs":
        return 0.0
    return float(window.warm[SECONDS]) - recording.timeline.first_item_seconds


@dataclass(frozen=True)
class _Replay:
    """How far the longer trials' rates would be off if they had stopped sooner."""

    error: float
    noise: float
    sure_factor: float

    def exceeds(self, factor: float, bias_share: float) -> bool:
        return abs(self.error) > max(bias_share, factor * self.noise)


def _replay(recordings: list[Recording], seconds: float) -> _Replay:
    longer = [each for each in recordings if each.timeline.timed_seconds > 1.1 * seconds]
    errors, deviations = [], []
    for recording in longer[:REPLAYED_TRIALS]:
        timeline, window = recording.timeline, recording.window
        short = steady_window(timeline.until(timeline.first_item_seconds + seconds))
        if window:
            errors.append(math.log(short.rate / window.rate) if short else 1.0)
            deviations.append(_deviations(recording, window, seconds))
    if not errors:
        return _Replay(0.0, 0.0, NOISE_FACTOR)
    freedom = sum(len(each) - 1 for each in deviations)
    within = math.sqrt(sum(float(each @ each) for each in deviations) / freedom)
    noise = max(within, stdev(errors) if len(errors) > 1 else 0.0) / math.sqrt(len(errors))
    return _Replay(fmean(errors), noise, t_quantile(SURE_SHARE, freedom))


def _deviations(recording: Recording, window: Window, seconds: float) -> Floats:
    """The noise in the log rates of stretches as long as a short trial's second half."""
    marks = recording.timeline.marks

    def log_seconds(first_record: float, records: float) -> Floats:
        count = max(3, int(2 * records / window.rate / seconds))
        edges = np.linspace(first_record, first_record + records, count + 1)
        logs = np.log(np.diff(np.interp(edges, marks[:, RECORDS], marks[:, SECONDS])) + 1e-9)
        return np.asarray(logs - logs.mean())

    if window.basis != "epochs":
        return log_seconds(window.start[RECORDS], window.span(RECORDS))
    # An epoch may be uneven by nature, so only the same part of another tells of noise.
    records = recording.epoch_records or 0.0
    last, before = (log_seconds(window.end[RECORDS] - n * records, records) for n in (1, 2))
    return (last - before) / math.sqrt(2)
