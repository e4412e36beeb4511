"""How long the trials after the pilot trial are.

The length is fixed beforehand: stopping a trial on what it shows would bias its rate. A trial must
be long enough for what all trials would get wrong alike: a warm-up, a buffer, a cycle, an uneven
epoch. `plan_next` also lets a trial average out stalls and noise by itself. `plan_short` does not,
as more trials are the better cure where they are paired, or where little time is left.
"""

import math
from dataclasses import dataclass, replace
from statistics import fmean, median, median_high, stdev

import numpy as np

from feedrate.agent.timeline.marks import Length
from feedrate.timing.intervals import t_quantile
from feedrate.timing.recording import Recording
from feedrate.timing.restarts import crossing_share, crossings_matter, restarts_matter
from feedrate.timing.steady_state import (
    FEWEST_ITEMS,
    STALL_LIMIT_SHARE,
    SWING_LIMIT_SHARE,
    Window,
    second_epoch,
    steady_window,
)
from feedrate.timing.timeline import EPOCHS, RECORDS, SECONDS, Floats

# Shares of the budget. A pilot trial this long leaves room for four more as long.
PILOT_SHARE = 0.19
# Shorter trials would give more processes, but less of each to find its warm-up in.
SHORTEST_SHARE = 0.07
# A length that will not do is followed by one this many times as long.
GROWTH = 1.25
# The second half of a trial sets its rate, so a trial lasts a little over twice its warm-up.
WARMUP_FACTOR = 2.2
# Three like points show that a pattern is regular, and the first may be a cycle away.
FEWEST_CYCLES = 3.3
# A shorter trial of a measurement must give the rates of its first few trials this closely.
REPLAY_TOLERANCE = 0.004
REPLAYED_TRIALS = 3
# A restart that costs less of an epoch is timed once, since its own error cannot matter.
RETIME_SHARE = 0.01
# A short trial with a restart folded in stands in for whole epochs if it agrees this well.
FOLD_TOLERANCE = 0.02
# But not if the restart is more of the epoch than this, as it would then be timed only once.
FOLD_MOST_SHARE = 0.04

# The error that a paired trial may have against a long one. Every interval is widened by it.
BIAS_SHARE = 0.01
# Short trials are noisier, so more of them are replayed.
REPLAYED_SHORT_TRIALS = 5
# An error may be the source's own if it is this many times what noise would give, and surely is if
# noise would stay below it this often.
NOISE_FACTOR = 2.0
SURE_SHARE = 0.999
# One stall more or less may move a short trial's rate by this much. The interval then shows it.
STALL_SHARE = 0.1
# A machine does not slow down by more than this. A buffer that runs out does.
COLLAPSE_FACTOR = 2.5


@dataclass(frozen=True)
class Plan:
    length: Length
    # About how long it takes from its first item.
    seconds: float
    # Whether to time a restart, if the trial does not cross one. Else `restarted` stands in.
    time_restart: bool = False
    restarted: Floats | None = None
    epoch_records: float | None = None


def plan_next(recordings: list[Recording], budget_seconds: float) -> Plan:
    """For a measurement. Here and below, `recordings` begin with the pilot trial's."""
    pilot = recordings[0]
    # A hiccup of the machine makes one trial look as if it needed longer. The pipeline's own
    # pattern is in all of them.
    seconds = max(median(map(_needed_seconds, recordings)), SHORTEST_SHARE * budget_seconds)
    if _window(pilot).basis != "epochs":
        while seconds < pilot.timeline.timed_seconds / GROWTH and _all_err(recordings, seconds):
            seconds *= GROWTH
    return _plan(pilot, seconds, budget_seconds)


def plan_short(
    recordings: list[Recording], shortest_seconds: float, bias_share: float = BIAS_SHARE
) -> Plan:
    """The least length at which a trial is not wrong by more than `bias_share`."""
    pilot, window = recordings[0], _window(recordings[0])
    patterns = [pattern_seconds(each, each.window) for each in recordings if each.window]
    least_seconds = max(shortest_seconds, median_high(patterns))
    budget_seconds = shortest_seconds / SHORTEST_SHARE
    if window.basis != "epochs":
        most_seconds = pilot.timeline.timed_seconds
        seconds = _agreeing_seconds(recordings, least_seconds, most_seconds, bias_share)
        plan = _plan(pilot, seconds, budget_seconds)
        if plan.time_restart and not restarts_matter(pilot, bias_share):
            return replace(plan, time_restart=False, restarted=pilot.restarted)
        return plan
    most_seconds = float(pilot.timeline.epoch_ends[0, SECONDS]) / GROWTH
    if not crossings_matter(recordings, bias_share) and not pilot.ready.layout.caches:
        least_seconds = max(least_seconds, _stall_of_each_epoch_seconds(pilot) / STALL_SHARE)
        seconds = _agreeing_seconds(recordings, least_seconds, most_seconds, bias_share)
        if seconds < most_seconds:
            return Plan(Length(seconds=seconds), seconds, epoch_records=pilot.epoch_records)
    # Whole epochs. The first is always left out, so only a warm-up beyond it asks for more.
    later_warmups = [
        _later_warmup_seconds(each, each.window)
        for each in recordings
        if each.window and each.window.basis == "epochs"
    ]
    return _plan(pilot, WARMUP_FACTOR * median_high(later_warmups), budget_seconds)


def plan_after_long(recordings: list[Recording], budget_seconds: float) -> Plan:
    """A measurement's later trials, in the little time that a long first one has left.

    If they cannot be long enough, they only have to show how processes differ, and so are many.
    """
    sizing = [each.sizing_part for each in recordings]
    shortest_seconds = SHORTEST_SHARE * budget_seconds
    plan = plan_short(sizing, shortest_seconds, REPLAY_TOLERANCE)
    if plan.seconds > PILOT_SHARE * budget_seconds:
        plan = _plan(sizing[0], shortest_seconds, budget_seconds)
    return replace(plan, time_restart=False, restarted=recordings[0].restarted)


def _plan(pilot: Recording, seconds: float, budget_seconds: float) -> Plan:
    """Of about that length: in whole epochs, or else with a restart to fold in."""
    timeline, shortest_seconds = pilot.timeline, SHORTEST_SHARE * budget_seconds
    seconds = min(max(seconds, shortest_seconds), timeline.timed_seconds)
    if _window(pilot).basis != "epochs":
        share = (found.restart_share or 0.0) if (found := pilot.sustained()) else 0.0
        # A real crossing is kept: unlike a forced restart, it includes ending the epoch before.
        retime = pilot.timed_restart and abs(share) >= RETIME_SHARE
        restarted = None if retime else pilot.restarted
        return Plan(Length(seconds=seconds), seconds, retime, restarted, pilot.epoch_records)
    ends = timeline.epoch_ends
    until_seconds = ends[:, SECONDS] - timeline.first_item_seconds
    second = int(np.searchsorted(ends[:, EPOCHS], 2))
    are_long = until_seconds[second] > PILOT_SHARE * budget_seconds
    if are_long and _folding_agrees(pilot, shortest_seconds):
        length = Length(seconds=shortest_seconds)
        return Plan(length, shortest_seconds, False, second_epoch(timeline), pilot.epoch_records)
    index = min(max(int(np.searchsorted(until_seconds, seconds)), second), len(ends) - 1)
    return Plan(Length(epochs=int(ends[index, EPOCHS])), float(until_seconds[index]))


def _window(recording: Recording) -> Window:
    assert recording.window is not None, "a trial without a rate is not kept"
    return recording.window


# What one trial shows of the length that is needed.


def warmup_seconds(recording: Recording, window: Window) -> float:
    return float(window.warm[SECONDS]) - recording.timeline.first_item_seconds


def _later_warmup_seconds(recording: Recording, window: Window) -> float:
    """Beyond the first epoch. It is put down to noise unless the second epoch stands out."""
    ends = recording.timeline.epoch_ends
    epochs_seconds = np.diff(ends[:, SECONDS]) / np.diff(ends[:, EPOCHS])
    steady = epochs_seconds[ends[:-1, EPOCHS] >= window.start[EPOCHS]]
    is_noise = len(steady) > 2 and abs(epochs_seconds[0] - steady.mean()) < 3 * steady.std(ddof=1)
    return 0.0 if is_noise else warmup_seconds(recording, window) - window.cycle_seconds


def _needed_seconds(recording: Recording) -> float:
    """For a trial to have a steady window that nothing casts doubt on."""
    window = recording.window
    if window is None or window.doubt:
        return recording.timeline.timed_seconds
    cycles = {"epochs": 1.0, "cycles": FEWEST_CYCLES, "items": 0.0}[window.basis]
    window_seconds = max(
        cycles * window.cycle_seconds,
        (FEWEST_ITEMS + 2) / window.items_per_second,
        window.edge_share * window.seconds / SWING_LIMIT_SHARE,
        window.stall_seconds / STALL_LIMIT_SHARE,
    )
    return max(
        WARMUP_FACTOR * _warmup_within_epoch_seconds(recording),
        warmup_seconds(recording, window) + window_seconds,
    )


def pattern_seconds(recording: Recording, window: Window) -> float:
    """For a trial to hold the source's own pattern, leaving aside what noise could explain."""
    if window.doubt == "few-items" or _collapses(recording, window):
        return recording.timeline.timed_seconds
    return max(
        FEWEST_CYCLES * window.cycle_seconds if window.basis == "cycles" else 0.0,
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
    """The warm-up's length, if its pace is not one that the machine's noise could explain."""
    first = recording.timeline.marks[0]
    seconds, records = (window.warm - first)[[SECONDS, RECORDS]]
    usual_records = window.rate * seconds
    is_mild = usual_records / COLLAPSE_FACTOR <= records <= usual_records * COLLAPSE_FACTOR
    return 0.0 if is_mild or window.basis == "epochs" else float(seconds)


def _warmup_within_epoch_seconds(recording: Recording) -> float:
    window = recording.window
    return warmup_seconds(recording, window) if window and window.basis != "epochs" else 0.0


def _stall_of_each_epoch_seconds(recording: Recording) -> float:
    """The longest delay that recurs in each epoch. Parts of one would all meet it, or miss it."""
    timeline, rate, longest = recording.timeline, _window(recording).rate, []
    for number in (timeline.epochs - 2, timeline.epochs - 1):
        gaps = np.diff(timeline.marks[timeline.marks[:, EPOCHS] == number], axis=0)
        if len(gaps):
            longest.append(float(np.max(gaps[:, SECONDS] - gaps[:, RECORDS] / rate)))
    return min(longest, default=0.0)


# Replays: what the trials so far would have given, had they stopped sooner. Every trial starts at
# the same point of the pipeline's pattern, so an error that comes from the pattern would be in all
# of them, unseen by the interval. The machine's noise does not repeat.


def _longer_than(seconds: float, recordings: list[Recording]) -> list[Recording]:
    return [each for each in recordings if each.timeline.timed_seconds > 1.1 * seconds]


def _replayed_share(recording: Recording, seconds: float) -> float | None:
    """The rate of a trial that had stopped that soon, as a share of its own. None without one."""
    timeline = recording.timeline
    short = steady_window(timeline.until(timeline.first_item_seconds + seconds))
    return short.rate / _window(recording).rate if short else None


def _all_err(recordings: list[Recording], seconds: float) -> bool:
    """Whether the first trials would be off at that length, in one direction and about as far."""
    longer = _longer_than(seconds, recordings[:REPLAYED_TRIALS])
    shares = [_replayed_share(each, seconds) for each in longer if each.window]
    errors = [1.0 if share is None else share - 1 for share in shares]
    if not errors:
        return False
    least, most = sorted((min(errors), max(errors)), key=abs)
    return abs(least) > REPLAY_TOLERANCE and least / most > 0.5


def _folding_agrees(pilot: Recording, seconds: float) -> bool:
    """Whether a trial that short, with a restart folded in, would give the whole epochs' rate."""
    timeline = pilot.timeline
    if not len(crossing := second_epoch(timeline)):
        return False  # it was over so soon that thinning left none of its marks
    prefix = timeline.until(
        min(timeline.first_item_seconds + seconds, timeline.epoch_ends[0, SECONDS])
    )
    short = replace(
        pilot, timeline=prefix, restarted=crossing, counted_epoch_records=pilot.epoch_records
    )
    found = short.sustained()
    if found is None or found.window.doubt or abs(found.restart_share or 0.0) > FOLD_MOST_SHARE:
        return False
    # A folded restart begins at the epoch's end, and so lacks the workers that were idle before it.
    if (crossing_share(pilot) or 0.0) - (found.restart_share or 0.0) > RETIME_SHARE:
        return False
    return abs(found.rate / _window(pilot).rate - 1) <= FOLD_TOLERANCE


def _agreeing_seconds(
    recordings: list[Recording], least_seconds: float, most_seconds: float, bias_share: float
) -> float:
    """The shortest length that, like every longer one, gives the long trials' rates."""
    lengths = [least_seconds]
    while lengths[-1] < most_seconds:
        lengths.append(GROWTH * lengths[-1])
    pilot, *later = recordings
    # A trial that ended within the pilot's warm-up would agree with any shorter one.
    long_seconds = 2 * _warmup_within_epoch_seconds(pilot)
    long = [pilot, *(each for each in later if each.timeline.timed_seconds >= long_seconds)]
    replays = {seconds: _replay(long, seconds) for seconds in lengths[:-1]}
    # Noise would cross the lower bar at some length or other, so it needs the higher crossed too.
    if not any(each.exceeds(each.sure_factor, bias_share) for each in replays.values()):
        return least_seconds
    erring = [
        seconds for seconds, each in replays.items() if each.exceeds(NOISE_FACTOR, bias_share)
    ]
    usual_warmup_seconds = median_high(map(_warmup_within_epoch_seconds, long))
    return max(GROWTH * max(erring), WARMUP_FACTOR * usual_warmup_seconds)


@dataclass(frozen=True)
class _Replay:
    """How far the longer trials' log rates would be off, and how far noise would put them."""

    error: float
    noise: float
    sure_factor: float

    def exceeds(self, factor: float, bias_share: float) -> bool:
        return abs(self.error) > max(bias_share, factor * self.noise)


def _replay(recordings: list[Recording], seconds: float) -> _Replay:
    longer = [
        each for each in _longer_than(seconds, recordings)[:REPLAYED_SHORT_TRIALS] if each.window
    ]
    if not longer:
        return _Replay(0.0, 0.0, NOISE_FACTOR)
    shares = [_replayed_share(each, seconds) for each in longer]
    errors = [1.0 if share is None else math.log(share) for share in shares]
    deviations = [_deviations(each, seconds) for each in longer]
    freedom = sum(len(each) - 1 for each in deviations)
    within = math.sqrt(sum(float(each @ each) for each in deviations) / freedom)
    noise = max(within, stdev(errors) if len(errors) > 1 else 0.0) / math.sqrt(len(errors))
    return _Replay(fmean(errors), noise, t_quantile(SURE_SHARE, freedom))


def _deviations(recording: Recording, seconds: float) -> Floats:
    """The noise in the log rates of stretches as long as a short trial's second half."""
    marks, window = recording.timeline.marks, _window(recording)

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
