"""What the run file keeps of one trial."""

from statistics import median

import numpy as np
from numpy.typing import ArrayLike

from feedrate.model.result import Series, Trial
from feedrate.runners.resources import Readings
from feedrate.timing.recording import Recording
from feedrate.timing.stats.steady import Window
from feedrate.timing.stats.sustained import Sustained
from feedrate.timing.timeline import RECORDS, SECONDS

# Enough to draw a trial's course.
SERIES_POINTS = 64
# The system counts CPU time in ticks of 10 ms, which are 10% of this.
SHORTEST_COUNTED_SECONDS = 0.1


def trial_record(recording: Recording, found: Sustained) -> Trial:
    timeline, window = recording.timeline, found.window
    restarts = recording.restart_waits_seconds
    return Trial(
        node=recording.ready.node,
        rate=found.rate,
        items=timeline.items,
        records=timeline.records,
        seconds=timeline.seconds,
        window_start_seconds=float(window.start[SECONDS]),
        window_end_seconds=float(window.end[SECONDS]),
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
    inside = np.flatnonzero((at >= window.start[SECONDS]) & (at <= window.end[SECONDS]))
    if len(inside) > 1 and at[inside[-1]] - at[inside[0]] >= 0.8 * window.seconds:
        edges = at[inside[[0, -1]]]
    else:
        edges = np.array([window.start[SECONDS], window.end[SECONDS]])
    first, last = np.interp(edges, at, counter.values)
    return float((last - first) / (edges[1] - edges[0]))


def _origin_seconds(recording: Recording) -> float:
    assert recording.timeline.latest is not None
    return recording.timeline.latest.origin_seconds


def _all_series(recording: Recording) -> dict[str, Series]:
    timeline, memory = recording.timeline, recording.usage.memory_bytes
    series = {"records": thinned_series(timeline.marks[:, SECONDS], timeline.marks[:, RECORDS])}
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
