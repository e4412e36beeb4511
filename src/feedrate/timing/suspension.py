"""A pair of pipelines with workers that take turns, each suspended while the other runs.

A suspended pipeline keeps its buffers as they are, so a rate is its records over the time for which
it ran. `suspension_checks.py` looks for what goes on meanwhile.

Where items are few, the workers' unfinished batches at each end are most of a rate's noise. Such a
trial begins and ends at rest, with full buffers, so the CPU time in between is that of exactly the
records delivered. Its rate is then its busy cores over the CPU time of a record.
"""

import contextlib
import math
import random
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import median_high
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from feedrate.agent.timeline.marks import Chunk, Go, Length
from feedrate.runners.runner import Runner, SuspendableTrial
from feedrate.timing import slices
from feedrate.timing.pair_side import Side
from feedrate.timing.recording import Recording, per_second
from feedrate.timing.slices import Rated, UnsoundSlicesError
from feedrate.timing.steady_state import window_with_warmup
from feedrate.timing.timeline import SECONDS, WAIT, WAITED, Floats, Timeline
from feedrate.timing.trial_plan import Plan

# With turns of 10 ms, the cores that stand idle after a resumption move a rate by a few percent.
TURN_SECONDS = 0.03
# Turns differ in length, so that they cannot lock on to the pipeline's own cycle.
TURN_SPREAD_SHARE = 0.3
# Two sides that read the same records abreast would share the misses of a cache, and be level
# whatever their speeds. With this lead the first pays for all, which the checks then see.
HEAD_START_SECONDS = 0.075
# How long a side may take for an item while the other is suspended, beyond four times its usual
# start. After that, the other is taken to hold a lock that it needs.
PATIENCE_SECONDS = 2.0
# As for any trial, a slower end is not charged to the budget.
LONGEST_ENDING_SECONDS = 1.0
# A trial ends at its next report, and the other side waits for that.
TICK_SECONDS = 0.05

# With this many items, a few unfinished ones move a rate by under 1%.
MANY_ITEMS = 400
# With less, a pipeline that is waiting could be taken to be at rest.
LEAST_BUSY_CORES = 0.9
# A cycle, such as a row group's, need not end where its usual length says. A stretch holds this
# many, and is made up to this long for them.
FEWEST_CYCLES = 7
LONGEST_LENGTHENED_SECONDS = 1.0
# A pipeline is at rest once it has used hardly any CPU time in two of its turns. Being suspended
# and resumed takes some.
QUIET_SECONDS = 4 * TURN_SECONDS
RESTING_CPU_SECONDS = 0.004
# It may take this long to come to rest, or four times its stretch.
SETTLING_SECONDS = 3.0


@dataclass(frozen=True)
class Stretch:
    """The items up to a trial's first rest, and from there to its second."""

    warmup_items: int
    items: int
    # About how long the workers take to make them.
    seconds: float


def stretches_between_rests(plans: dict[Side, Plan]) -> dict[Side, Stretch] | None:
    """About the same records for both sides, in whole cycles. None where rests would not help."""
    windows = {side: side.pilot.window for side in plans if side.pilot.window}
    records = max(plans[side].seconds * window.rate for side, window in windows.items())
    warmup_items = max(1, *(round(slices.warmup_items(side.recordings)) for side in plans))
    cycle_items = math.lcm(*map(_cycle_items, plans))
    # These are ready at the first rest, and so take none of the planned time.
    ready_items = max(side.pilot.ready.layout.prefetched_items for side in plans)
    stretches = {}
    for side, window in windows.items():
        pilot, plan, items_per_second = side.pilot, plans[side], window.items_per_second
        item_records = window.rate / items_per_second
        cycles = math.ceil((ready_items + records / item_records) / cycle_items)
        items = cycle_items * max(cycles, FEWEST_CYCLES)
        seconds = items / items_per_second
        if (
            plan.length.epochs
            or items >= MANY_ITEMS
            or (cycles < FEWEST_CYCLES and seconds > LONGEST_LENGTHENED_SECONDS)
            or (per_second(pilot.usage.cpu_seconds, pilot, window) or 0) < LEAST_BUSY_CORES
            # Near its end, an epoch has too little left to fill the buffers with.
            or 1.5 * (warmup_items + items) * item_records > (pilot.epoch_records or math.inf)
        ):
            return None
        stretches[side] = Stretch(warmup_items, items, seconds)
    return stretches


def _cycle_items(side: Side) -> int:
    return median_high(
        round(window.cycle_seconds * window.items_per_second) if window.basis == "cycles" else 1
        for each in side.recordings
        if (window := each.window)
    )


@dataclass
class _SuspendedTrial:
    trial: SuspendableTrial
    recording: Recording
    # When each of its turns began and ended, on `time.perf_counter`. A turn under way has no end.
    edges: list[float] = field(default_factory=list)
    _chunks: Iterator[Chunk] = field(init=False)

    def begin(self, length: Length) -> None:
        """It has the machine to itself up to the first item, and is then suspended."""
        self.trial.resume()
        self._chunks = self.trial.run(Go(length, TICK_SECONDS, is_suspended=True))
        self.recording.timeline = Timeline()
        self.edges = [self.read().origin_seconds]
        self.recording.usage = self.trial.usage
        self.suspend()

    def suspend(self) -> None:
        self.edges.append(time.perf_counter())
        self.trial.suspend()

    def resume(self) -> None:
        self.edges.append(time.perf_counter())
        self.trial.resume()

    def read(self) -> Chunk:
        self.recording.timeline.add(chunk := next(self._chunks))
        if chunk.exhausted:
            raise UnsoundSlicesError
        return chunk

    @property
    def has_ended(self) -> bool:
        return bool((latest := self.recording.timeline.latest) and latest.last)

    @property
    def reported_at(self) -> float:
        return self.edges[0] + self.recording.timeline.seconds

    def has_run(self, length: Length) -> bool:
        timeline = self.recording.timeline
        first, last = running_seconds(self.edges, self.edges[0] + timeline.marks[[0, -1], SECONDS])
        return timeline.epochs >= (length.epochs or 0) and last - first >= (length.seconds or 0)


class SuspendedPair:
    def __init__(self, runner: Runner, order: random.Random) -> None:
        self._runner = runner
        self._order = order
        # Which records a short trial draws, and how it crops them, can be most of its noise. Whole
        # trials get no common seed, as the second would find the first one's records in a cache.
        self._seed = order.getrandbits(32)
        self._started: list[SuspendableTrial] = []
        self._trials: dict[Side, _SuspendedTrial] = {}
        self._is_released = False
        self.spent_seconds = 0.0

    def run(self, plans: dict[Side, Plan], left_seconds: float) -> dict[Side, Rated] | None:
        stretches = stretches_between_rests(plans)
        with contextlib.ExitStack() as ending:
            try:
                for side in plans:
                    case = replace(side.case, seed=self._seed)
                    trial = ending.enter_context(self._runner.start(case, left_seconds / 2))
                    self._started.append(cast("SuspendableTrial", trial))
                    self._start(side, stretches[side].warmup_items if stretches else None)
                if stretches:
                    cpu_seconds = self._run_between_rests(stretches)
                else:
                    self._run_on(plans)
            finally:
                # Before either ends, which may take a lock that the other holds.
                self._release()
                released_at = time.perf_counter()
        self.spent_seconds += min(time.perf_counter() - released_at, LONGEST_ENDING_SECONDS)
        recordings = {
            side: on_running_time(each.recording, each.edges) for side, each in self._trials.items()
        }
        if not stretches:
            return slices.rated(recordings, plans, are_seeded_alike=True)
        return {
            side: _by_cpu_time(recordings[side], plans[side], cpu_seconds[side]) for side in plans
        }

    def _start(self, side: Side, items: int | None) -> None:
        trial = self._started[-1]
        with self._with_patience(side):
            started = self._trials[side] = _SuspendedTrial(trial, Recording(trial.prepare(), 0))
            started.begin(Length(items=items))
        if trial.holds_an_accelerator:
            raise UnsoundSlicesError

    @contextlib.contextmanager
    def _with_patience(self, side: Side) -> Iterator[None]:
        timer = threading.Timer(PATIENCE_SECONDS + 4 * side.start_seconds, self._release)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
        if self._is_released:
            raise UnsoundSlicesError

    def _release(self) -> None:
        """Let both run. A trial's own clock has stood still while it was suspended."""
        self._is_released = True
        self.spent_seconds = sum(trial.spent_seconds for trial in self._started)
        for trial in self._started:
            trial.resume()

    def _run_on(self, plans: dict[Side, Plan]) -> None:
        with self._alternating(HEAD_START_SECONDS):
            while not all(each.has_run(plans[side].length) for side, each in self._trials.items()):
                self._read()
        for each in self._trials.values():
            each.trial.pause()

    def _run_between_rests(self, stretches: dict[Side, Stretch]) -> dict[Side, tuple[float, int]]:
        """The CPU time of each side, and the records that it was for."""
        most_seconds = max(SETTLING_SECONDS, *(4 * each.seconds for each in stretches.values()))
        before = self._run_to_rest(most_seconds, 0.0)
        records = {side: each.recording.timeline.records for side, each in self._trials.items()}
        for side, each in self._trials.items():
            with self._with_patience(side):
                each.begin(Length(items=stretches[side].items))
        after = self._run_to_rest(most_seconds, HEAD_START_SECONDS)
        return {
            side: (after[side] - before[side], each.recording.timeline.records - records[side])
            for side, each in self._trials.items()
        }

    def _run_to_rest(self, most_seconds: float, head_start_seconds: float) -> dict[Side, float]:
        """Each side's CPU time, once it has delivered what was asked and filled its buffers."""
        with self._alternating(head_start_seconds):
            while not all(each.has_ended for each in self._trials.values()):
                self._read()
            began = changed_at = time.perf_counter()
            settled = dict.fromkeys(self._trials, 0.0)
            while True:
                now = time.perf_counter()
                used = {side: each.trial.cpu_seconds() for side, each in self._trials.items()}
                if any(used[side] > settled[side] + RESTING_CPU_SECONDS for side in used):
                    settled, changed_at = used, now
                if now >= changed_at + QUIET_SECONDS:
                    return used
                if now > began + most_seconds:
                    raise UnsoundSlicesError
                time.sleep(TURN_SECONDS)

    def _read(self) -> None:
        """From the side that has got less far, so that no reports pile up unread."""
        running = (each for each in self._trials.values() if not each.has_ended)
        min(running, key=lambda each: each.reported_at).read()

    @contextlib.contextmanager
    def _alternating(self, head_start_seconds: float) -> Iterator[None]:
        """In a thread, since a trial may be suspended halfway through a report."""
        is_over = threading.Event()

        def alternate() -> None:
            lead_seconds = head_start_seconds
            while not is_over.is_set():
                seconds = TURN_SECONDS * (1 + TURN_SPREAD_SHARE * self._order.uniform(-1, 1))
                for each in self._trials.values():
                    each.resume()
                    is_over.wait(seconds + lead_seconds)
                    each.suspend()
                    lead_seconds = 0.0

        thread = threading.Thread(target=alternate, daemon=True)
        thread.start()
        try:
            yield
        finally:
            is_over.set()
            thread.join()


def _by_cpu_time(recording: Recording, plan: Plan, used: tuple[float, int]) -> Rated:
    timeline, (cpu_seconds, records) = recording.timeline, used
    marks = timeline.marks[timeline.marks[:, SECONDS] >= slices.opened_seconds(timeline)]
    window = window_with_warmup(marks) if len(marks) > 1 and not timeline.epochs else None
    busy_cores = window and per_second(recording.usage.cpu_seconds, recording, window)
    if not (window and busy_cores and cpu_seconds):
        raise UnsoundSlicesError
    found = slices.with_restart(recording, plan, window)
    rate = busy_cores * records / cpu_seconds
    return recording, replace(found, missed_share=1 - rate / window.rate)


def running_seconds(edges: Sequence[float], moments: ArrayLike) -> Floats:
    """How long a trial had run by these moments."""
    # A copy, since the other thread adds to it. A turn that is under way goes on to the present.
    known = [*edges, time.perf_counter()]
    lengths = np.diff(known, prepend=known[0])
    lengths[::2] = 0.0
    return np.asarray(np.interp(np.asarray(moments, dtype=float), known, np.cumsum(lengths)))


def on_running_time(recording: Recording, edges: Sequence[float]) -> Recording:
    """With a clock that stood still between its turns. The first began at the timeline's origin."""
    origin, timeline = edges[0], recording.timeline
    for points in (timeline.marks, timeline.epoch_ends):
        arrived = running_seconds(edges, origin + points[:, SECONDS])
        asked = running_seconds(edges, origin + points[:, SECONDS] - points[:, WAIT])
        points[:, SECONDS] = points[:, WAITED] = arrived
        points[:, WAIT] = arrived - asked
    recording.usage.change_clock(lambda at: min(at, origin) + float(running_seconds(edges, at)))
    return recording
