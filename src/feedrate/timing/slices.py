"""A pair of processes that take turns in slices too short for the machine's speed to change.

This is sound only for a source that does nothing while it is paused: one thread, which never waits.
"""

import contextlib
import dataclasses
import math
import random
from dataclasses import dataclass, field
from statistics import fmean, median, median_high
from typing import TypeAlias

import numpy as np

from feedrate.agent.timeline.marks import Go, Length
from feedrate.runners.runner import Runner, RunningTrial
from feedrate.timing.intervals import differs_from_zero
from feedrate.timing.pair_side import Side
from feedrate.timing.recording import Recording, per_second
from feedrate.timing.restarts import restarts_matter
from feedrate.timing.steady_state import Sustained, Window, cycle_points
from feedrate.timing.timeline import ITEMS, LENGTH, RECORDS, SECONDS, WAIT, WAITED, Floats, Timeline
from feedrate.timing.trial_plan import BIAS_SHARE, Plan

Rated: TypeAlias = tuple[Recording, Sustained]

# A shared machine's speed holds for about this long, and a slice's bookkeeping is far less.
SLICE_SECONDS = 0.01
FEWEST_SLICES = 10
# Other threads and processes may do this share of the work. CPU time is counted in coarse ticks.
OTHERS_SHARE = 0.1
# A thread that runs this much of the time does not wait.
RUNNING_SHARE = 0.9
# Nor does one that runs less for want of a core, but sleeps this seldom. Reading a process's memory
# from outside can put it to sleep 25 times a second.
SLEEPS_PER_SECOND = 30
SLEEPS_PER_ITEM = 0.2
# A first item after a pause that takes this share of the usual time was made during the pause.
READY_MADE_SHARE = 0.1
# Fewer trials cannot tell a warm-up from noise, and it is cut in any case. Cutting one that is not
# there only widens the interval, so the bar is low.
FEWEST_WITNESSES = 4
WARMUP_FALSE_ALARM_RATE = 0.2
# Workers that start together deliver their first items in a clump, which is left out.
OPENING_SHARE = 0.1
# Windows give up at most the rest, in order to begin and end at the same records.
SHARED_SHARE = 0.7


class UnsoundSlicesError(Exception):
    """The source turned out to gain from pauses, or ended."""


def can_pause(side: Side) -> bool:
    """Whether its trials could be timed in parts, if it did nothing in between."""
    pilot, window = side.pilot, side.pilot.window
    if window is None or pilot.step_seconds or pilot.exhausted or pilot.filling_cache:
        return False
    # The system reads files ahead, and a declared buffer needs `Recording`'s own care.
    if pilot.ready.layout.buffer_records or side.case.files:
        return False
    # A restart that is timed apart would be no part of the slices.
    return window.basis == "epochs" or not restarts_matter(pilot, BIAS_SHARE)


def can_be_sliced(side: Side) -> bool:
    pilot, window, usage = side.pilot, side.pilot.window, side.pilot.usage
    if window is None or not can_pause(side):
        return False
    everyone = per_second(usage.cpu_seconds, pilot, window)
    own = per_second(usage.loop_cpu_seconds, pilot, window)
    sleeps = per_second(usage.loop_sleeps, pilot, window)
    if not everyone or own is None or sleeps is None or own < (1 - OTHERS_SHARE) * everyone:
        return False
    seldom = min(SLEEPS_PER_SECOND, SLEEPS_PER_ITEM * window.items_per_second)
    # A kernel that does not count sleeps says 0, even for the wait for the first order.
    return own >= RUNNING_SHARE or (usage.loop_sleeps.values[-1] > 0 and sleeps <= seldom)


@dataclass
class _SlicedTrial:
    """One side's process, and what it has delivered in its slices."""

    side: Side
    plan: Plan
    trial: RunningTrial
    recording: Recording
    # The time of its own turns.
    spent_seconds: float
    resumed_waits_seconds: list[float] = field(default_factory=list)
    # After each chunk, the time in `next()` so far: all of it, and less the waits for a core.
    waited_seconds: list[float] = field(default_factory=lambda: [0.0])
    own_seconds: list[float] = field(default_factory=lambda: [0.0])

    @property
    def has_enough(self) -> bool:
        timeline, length = self.recording.timeline, self.plan.length
        seconds = self.own_seconds[-1] - self.own_seconds[1]
        return timeline.epochs >= (length.epochs or 0) and seconds >= (length.seconds or 0)

    def take_turn(self, length: Length, core: int) -> None:
        timeline, began = self.recording.timeline, self.trial.spent_seconds
        try:
            for number, chunk in enumerate(self.trial.run(Go(length, tick_seconds=1.0, core=core))):
                timeline.add(chunk)
                seconds = float(timeline.marks[-1, WAITED]) - self.waited_seconds[-1]
                self.waited_seconds.append(self.waited_seconds[-1] + seconds)
                # Which side another program happens to take the core from says nothing of either.
                own_seconds = min(seconds, chunk.core_seconds or seconds)
                self.own_seconds.append(self.own_seconds[-1] + own_seconds)
                # The first chunk holds one item. An epoch's first has no wait of its own.
                if number == 0 and (wait_seconds := float(timeline.marks[-1, WAIT])):
                    self.resumed_waits_seconds.append(wait_seconds)
        finally:
            self.spent_seconds += self.trial.spent_seconds - began
        if self.recording.exhausted:
            raise UnsoundSlicesError

    def check_pauses_gave_nothing(self) -> None:
        unbroken, timeline = self.side.pilot.timeline, self.recording.timeline
        if len(unbroken.waits) and self.resumed_waits_seconds:
            usual = np.median(unbroken.waits[:, LENGTH]) * unbroken.items / unbroken.records
            resumed = median(self.resumed_waits_seconds) * timeline.items / timeline.records
            if resumed < READY_MADE_SHARE * usual:
                raise UnsoundSlicesError

    def on_its_own_time(self) -> Recording:
        """Without the pauses, the slices' bookkeeping and the waits for a core."""
        timeline = self.recording.timeline
        for points in (timeline.marks, timeline.epoch_ends):
            seconds = np.interp(points[:, WAITED], self.waited_seconds, self.own_seconds)
            points[:, SECONDS] = points[:, WAITED] = seconds
        return self.recording


class SlicedPair:
    def __init__(self, runner: Runner, order: random.Random) -> None:
        self._runner = runner
        self._order = order
        # One virtual core can be far slower than another for seconds, so both sides share one.
        self._core = order.randrange(1 << 16)
        self._trials: list[_SlicedTrial] = []
        # The side whose turn it is.
        self.latest: Side

    @property
    def spent_seconds(self) -> float:
        return sum(each.spent_seconds for each in self._trials)

    def run(self, plans: dict[Side, Plan], left_seconds: float) -> dict[Side, Rated] | None:
        with contextlib.ExitStack() as running:
            for side, plan in plans.items():
                self.latest = side
                allowance_seconds = left_seconds - self.spent_seconds
                trial = running.enter_context(self._runner.start(side.case, allowance_seconds))
                recording = Recording(trial.prepare(), 0.0)
                sliced = _SlicedTrial(side, plan, trial, recording, trial.spent_seconds)
                self._trials.append(sliced)
                sliced.take_turn(Length(items=1), self._core)
            self._alternate()
            for sliced in self._trials:
                sliced.check_pauses_gave_nothing()
            ending_from = trial.spent_seconds
        self._trials[-1].spent_seconds += trial.spent_seconds - ending_from
        return rated({each.side: each.on_its_own_time() for each in self._trials}, plans)

    def _alternate(self) -> None:
        # A slice is an item and then its length, so the slower side's item sets both sides' turn.
        items_seconds = {each.side: _item_seconds(each.side) for each in self._trials}
        turn_seconds = max(SLICE_SECONDS, *items_seconds.values())
        slices = 0
        while slices < FEWEST_SLICES or not all(each.has_enough for each in self._trials):
            for sliced in self._order.sample(self._trials, 2):
                self.latest = sliced.side
                seconds = turn_seconds - 1.5 * items_seconds[sliced.side]
                sliced.take_turn(Length(seconds=max(seconds, 0.0)), self._core)
            slices += 1


def _item_seconds(side: Side) -> float:
    return median(1 / each.window.items_per_second for each in side.seen if each.window)


def rated(
    recordings: dict[Side, Recording], plans: dict[Side, Plan], are_seeded_alike: bool = False
) -> dict[Side, Rated] | None:
    """Over the same slices of both sides: those after the longer of their usual warm-ups.

    Windows of the trials' own choosing would leave out slices whose partners the other side keeps.
    """
    cut_share = max(_warmup_share(each.timeline, side) for side, each in recordings.items())
    points = {
        side: _like_points(each.timeline, _windows(side.seen)) for side, each in recordings.items()
    }
    for side, recording in recordings.items():
        timeline = recording.timeline
        cut_seconds = min(cut_share, 0.5) * timeline.seconds
        if are_seeded_alike:
            cut_seconds = max(cut_seconds, opened_seconds(timeline))
        first = int(np.searchsorted(points[side][:, SECONDS], cut_seconds))
        points[side] = points[side][min(first, len(points[side]) - 2) :]
    if are_seeded_alike:
        points = _at_the_same_records(points)
    found = {}
    for side, recording in recordings.items():
        start, end = points[side][0], points[side][-1]
        if recording.window is None or end[RECORDS] <= start[RECORDS]:
            return None
        window = dataclasses.replace(recording.window, start=start, end=end, warm=start)
        found[side] = recording, with_restart(recording, plans[side], window)
    return found


def opened_seconds(timeline: Timeline) -> float:
    return timeline.first_item_seconds + OPENING_SHARE * timeline.timed_seconds


def with_restart(recording: Recording, plan: Plan, window: Window) -> Sustained:
    """A trial that is shorter than an epoch takes the pilot trial's restart."""
    recording.restarted, recording.counted_epoch_records = plan.restarted, plan.epoch_records
    return recording.sustained_over(window)


def _at_the_same_records(points: dict[Side, Floats]) -> dict[Side, Floats]:
    """Then both windows hold the same costly records, and end in the same phase of the workers."""
    old, new = (each[:, RECORDS] for each in points.values())
    shared = np.intersect1d(old, new)
    if len(shared) < 2 or np.ptp(shared) < SHARED_SHARE * min(np.ptp(old), np.ptp(new)):
        return points
    return {side: each[np.isin(each[:, RECORDS], shared)] for side, each in points.items()}


def _windows(trials: list[Recording]) -> list[Window]:
    return [each.window for each in trials if each.window]


def _warmup_share(timeline: Timeline, side: Side) -> float:
    items, marks = warmup_items(side.seen), timeline.marks
    return float(np.interp(items, marks[:, ITEMS], marks[:, SECONDS])) / timeline.seconds


def warmup_items(trials: list[Recording]) -> float:
    """One short trial's noise often looks like a warm-up, so the trials have to agree on it."""
    windows = _windows(trials)
    items = float(median_high(each.warm[ITEMS] for each in windows))
    gains = [_gain_from_cutting(each.timeline, windows, items) for each in trials]
    known = [each for each in gains if each is not None]
    if len(known) < FEWEST_WITNESSES:
        return items
    is_real = abs(fmean(known)) > BIAS_SHARE and differs_from_zero(known, WARMUP_FALSE_ALARM_RATE)
    return items if is_real else 0.0


def _gain_from_cutting(timeline: Timeline, windows: list[Window], items: float) -> float | None:
    """The log of its rate after so many items, over that of all of it."""
    points = _like_points(timeline, windows)
    cut = int(np.searchsorted(points[:, ITEMS], items))
    if cut >= len(points) - 1:
        return None
    after, whole = points[-1] - points[cut], points[-1] - points[0]
    if not (after[RECORDS] and after[SECONDS]):
        return None
    return math.log(after[RECORDS] / after[SECONDS] * whole[SECONDS] / whole[RECORDS])


def _like_points(timeline: Timeline, windows: list[Window]) -> Floats:
    if timeline.epochs >= 2:
        return timeline.epoch_ends
    # Sharing a core also makes cycles, but short ones, and not in most trials.
    cyclic = sum(each.basis == "cycles" and each.cycle_seconds > SLICE_SECONDS for each in windows)
    cycles = cycle_points(timeline.marks) if cyclic > len(windows) / 2 else None
    return timeline.marks if cycles is None else cycles
