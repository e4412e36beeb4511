"""The raw outcome of one trial, the sustained rate that it shows, and what the run file keeps."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import median
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from feedrate.agent.messages import Ready
from feedrate.model.result import Series, Trial
from feedrate.runners.resources import Readings, Usage
from feedrate.timing import steady_state
from feedrate.timing.pauses import NEAR_SHARE, PAUSE_FACTOR, Pauses, find_pauses, rare_wait_seconds
from feedrate.timing.steady_state import Sustained, Window, window_over_epochs
from feedrate.timing.timeline import EPOCHS, RECORDS, SECONDS, WAIT, Floats, Timeline

# Cutting a warm-up that moves the rate by this much is a judgement worth checking.
WARMUP_MATTERS_SHARE = 0.1
# Enough to draw a trial's course.
SERIES_POINTS = 64
# The system counts CPU time in ticks of 10 ms, which are 10% of this.
SHORTEST_COUNTED_SECONDS = 0.1


@dataclass
class Recording:
    ready: Ready
    step_seconds: float
    timeline: Timeline = field(default_factory=Timeline)
    usage: Usage = field(default_factory=Usage)
    # The first marks of a later epoch, counted from its start, where no two epochs ended.
    restarted: Floats | None = None
    # False where `restarted` was taken over from an earlier trial.
    timed_restart: bool = False
    # The timed part is over, and a restart is being forced.
    forcing_restart: bool = False
    # The epoch's length as an earlier trial counted it.
    counted_epoch_records: float | None = None
    # It ran out of budget before the length that the user asked for.
    cut_short: bool = False
    # It was to run on, until an epoch had ended, for longer than later trials can.
    runs_on: bool = False
    # When it had seen enough to size those.
    sizing_seconds: float = math.inf

    # Whether its counters were read too seldom to interpolate between the readings.
    has_sparse_readings: ClassVar[bool] = False

    def elapsed(self, seconds: ArrayLike) -> Floats:
        """The time since the timeline's origin, when its own clock showed these."""
        return np.asarray(seconds, dtype=float)

    @property
    def is_long(self) -> bool:
        """Whether it may have met what later trials are too short for. Epochs hide nothing."""
        return self.runs_on and self.timeline.epochs < 2

    @cached_property
    def pauses(self) -> Pauses | None:
        """The rare ones of a long trial. Asked for only once the timeline is complete."""
        return self.find_pauses() if self.is_long else None

    def find_pauses(
        self, least_seconds: float | None = None, latest_start_seconds: float = math.inf
    ) -> Pauses | None:
        """Those of the first epoch, unless the second has come as far, or is read from a cache."""
        timeline = self.timeline
        marks = timeline.marks[timeline.marks[:, EPOCHS] == 0]
        if len(marks) < 2 or (timeline.epochs and self.ready.layout.caches):
            return None
        least_seconds = least_seconds or rare_wait_seconds(marks)
        found = find_pauses(marks, least_seconds, timeline.epochs > 0, latest_start_seconds)
        if not (found and timeline.epochs):
            return found
        is_past = timeline.records > marks[-1, RECORDS] + found.before[RECORDS]
        own = steady_state.steady_window(timeline)
        return None if own and own.start[EPOCHS] and (is_past or not found.matter) else found

    @cached_property
    def sizing_part(self) -> "Recording":
        """As much of it as is to size later trials: they cannot wait for a rare pause."""
        if not self.is_long:
            return self
        seconds = math.inf if self.timeline.epochs else self.sizing_seconds
        if self.pauses and self.pauses.matter:
            seconds = min(seconds, float(self.pauses.before[SECONDS]))
        part, whole = self._until(seconds), self.window
        if whole and whole.basis == "cycles" and part.window and part.window.basis != "cycles":
            # Trials with one or two of a cycle's waits would be further off than those with none.
            marks = self.timeline.marks
            before = marks[np.argmax(marks[1:, WAIT] > whole.end[WAIT] / PAUSE_FACTOR)]
            if before[SECONDS] - marks[0, SECONDS] > NEAR_SHARE * self.timeline.timed_seconds:
                part = self._until(min(seconds, float(before[SECONDS])))
        return part if part.window else self

    def _until(self, seconds: float) -> "Recording":
        timeline, records = self.timeline.until(seconds), self.epoch_records
        return replace(self, timeline=timeline, runs_on=False, counted_epoch_records=records)

    @cached_property
    def window(self) -> Window | None:
        """The steady window. Asked for only once the timeline is complete."""
        return self._window()

    def _window(self, latest_start_seconds: float = math.inf) -> Window | None:
        pauses = self.pauses and self.find_pauses(None, latest_start_seconds)
        window = (
            pauses.window
            if pauses
            else steady_state.steady_window(self.timeline, latest_start_seconds)
        )
        if window is None and self.timeline.epochs == 1 and self.restarts:
            # An epoch of one item has nothing after its first to time, but is itself a period.
            return window_over_epochs(self.timeline.marks[0], self.timeline.epoch_ends)
        buffer_records = self.ready.layout.buffer_records
        return window and steady_state.past_the_buffer(self.timeline, window, buffer_records)

    @property
    def timed_only_its_buffer(self) -> bool:
        return self.window is None and steady_state.steady_window(self.timeline) is not None

    @property
    def exhausted(self) -> bool:
        return bool(self.timeline.latest and self.timeline.latest.exhausted)

    @property
    def restarts(self) -> bool:
        """Whether training on this source would ever begin another epoch."""
        return self.ready.restartable and not self.ready.layout.endless and not self.exhausted

    @property
    def filling_cache(self) -> bool:
        """Whether the pipeline's cache may not have been read from yet."""
        layout = self.ready.layout
        if layout.cached_records is not None and self.timeline.records >= 2 * layout.cached_records:
            return False
        return layout.caches and not self.timeline.epochs

    @property
    def whole_rate(self) -> float:
        """Records per second from the first item to the last, warm-up included."""
        records = self.timeline.records - self.timeline.marks[0, RECORDS]
        return float(records) / self.timeline.timed_seconds

    def warmup_matters(self, window: Window) -> bool:
        was_cut = window.warm[SECONDS] > self.timeline.first_item_seconds
        return bool(was_cut) and abs(self.whole_rate / window.rate - 1) > WARMUP_MATTERS_SHARE

    @property
    def restart_waits_seconds(self) -> list[float]:
        if self.restarted is not None and self.timed_restart:
            return [float(self.restarted[0, SECONDS])]
        return self.timeline.restart_waits_seconds

    @property
    def epoch_records(self) -> float | None:
        timeline, layout = self.timeline, self.ready.layout
        if timeline.epochs:
            return float(timeline.epoch_ends[-1, RECORDS]) / timeline.epochs
        declared = self.counted_epoch_records or layout.epoch_records
        if declared is None and layout.epoch_items is not None:
            declared = layout.epoch_items * timeline.records / timeline.items
        # A length that the trial has already run past was not the epoch's.
        return declared if declared and declared >= timeline.records else None

    def restart_cost_seconds(self, window: Window) -> float | None:
        if self.restarted is None or window.basis == "epochs":
            return None
        warm = steady_state.warmup_in_epoch(self.timeline, window)
        return steady_state.restart_cost_seconds(self.restarted, window, warm, self.step_seconds)

    def sustained(self, latest_start_seconds: float | None = None) -> Sustained | None:
        """None if too little was delivered to give a rate."""
        window = self.window
        if latest_start_seconds is not None:
            window = self._window(latest_start_seconds)
        return self.sustained_over(window) if window else None

    def sustained_over(self, window: Window) -> Sustained:
        cost_seconds, records = self.restart_cost_seconds(window), self.epoch_records
        if cost_seconds is None or records is None:
            return Sustained(window, None)
        return Sustained(window, steady_state.restart_share(cost_seconds, records, window))


def trial_record(recording: Recording, found: Sustained) -> Trial:
    timeline, window = recording.timeline, found.window
    restarts = recording.restart_waits_seconds
    start, end, last = recording.elapsed(
        [window.start[SECONDS], window.end[SECONDS], timeline.seconds]
    )
    return Trial(
        node=recording.ready.node,
        rate=found.rate,
        items=timeline.items,
        records=timeline.records,
        seconds=float(last),
        window_start_seconds=float(start),
        window_end_seconds=float(end),
        window_records=int(window.span(RECORDS)),
        window_basis=window.basis,
        edge_share=window.edge_share,
        setup_seconds=recording.ready.setup_seconds,
        first_item_seconds=timeline.first_item_seconds,
        warmup_seconds=float(window.warm[SECONDS]) - timeline.first_item_seconds,
        epoch_restart_seconds=median(restarts) if restarts else None,
        stall_share=found.stall_share if recording.step_seconds else None,
        busy_cores=per_second(recording.usage.cpu_seconds, recording, window),
        peak_memory_bytes=recording.usage.peak_memory_bytes,
        series=_all_series(recording),
    )


def per_second(counter: Readings, recording: Recording, window: Window) -> float | None:
    """How fast a counter rose between the readings nearest to the window's two ends."""
    if not counter.at or window.seconds < SHORTEST_COUNTED_SECONDS:
        return None
    at = np.array(counter.at) - _origin_seconds(recording)
    edges = recording.elapsed([window.start[SECONDS], window.end[SECONDS]])
    inside = at[(at >= edges[0]) & (at <= edges[1])]
    covered_seconds = float(np.ptp(inside)) if len(inside) else 0.0
    if recording.has_sparse_readings and covered_seconds < SHORTEST_COUNTED_SECONDS:
        return None
    if recording.has_sparse_readings or covered_seconds >= 0.8 * window.seconds:
        edges = inside[[0, -1]]
    first, last = np.interp(edges, at, counter.values)
    return float((last - first) / (edges[1] - edges[0]))


def per_epoch(counter: Readings, recording: Recording) -> float:
    """How much a counter rose in each of the epochs that ended, the first included."""
    timeline = recording.timeline
    last = timeline.epoch_ends[-1]
    went_on = timeline.records > last[RECORDS]
    ended_at = _origin_seconds(recording) + last[SECONDS] if went_on else math.inf
    before, after = np.interp([recording.usage.began_at, ended_at], counter.at, counter.values)
    return float(after - before) / timeline.epochs


def _origin_seconds(recording: Recording) -> float:
    assert recording.timeline.latest is not None
    return recording.timeline.latest.origin_seconds


def _all_series(recording: Recording) -> dict[str, Series]:
    timeline, memory = recording.timeline, recording.usage.memory_bytes
    arrivals = recording.elapsed(timeline.marks[:, SECONDS])
    series = {"records": thinned_series(arrivals, timeline.marks[:, RECORDS])}
    if memory.at:
        seconds = np.array(memory.at) - _origin_seconds(recording)
        series["memory_bytes"] = thinned_series(seconds, memory.values)
    for name in {name: None for _, gauges in timeline.gauges for name in gauges}:
        readings = [(at, gauges[name]) for at, gauges in timeline.gauges if name in gauges]
        series[f"queue:{name}"] = thinned_series(*zip(*readings, strict=True))
    return series


def thinned_series(seconds: ArrayLike, values: ArrayLike) -> Series:
    """Real readings, about evenly spaced in time."""
    times, numbers = np.asarray(seconds, dtype=float), np.asarray(values, dtype=float)
    index = np.unique(np.searchsorted(times, np.linspace(times[0], times[-1], SERIES_POINTS)))
    return Series(times[index].round(6).tolist(), numbers[index].tolist())
