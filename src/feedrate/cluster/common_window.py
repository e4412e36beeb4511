"""Measure one of several simultaneous trials over the stretch of time that all of them share."""

from dataclasses import replace

import numpy as np

from feedrate.timing.stats.cycles import cycle_points
from feedrate.timing.stats.steady import Window
from feedrate.timing.timeline import EPOCHS, RECORDS, SECONDS, Floats, Timeline

# Whole epochs or cycles give the more exact rate, but must fill this much of the common window.
COVERED_SHARE = 0.6


def narrowed(timeline: Timeline, own: Window, start: float, end: float) -> Window | None:
    """The part of a steady window between two moments, or None if too little of it is."""
    first, last = max(start, own.start[SECONDS]), min(end, own.end[SECONDS])
    if last - first < COVERED_SHARE * (end - start):
        return None
    points = _like_points(timeline, own)
    window = replace(own, start=_at(points, first), end=_at(points, last))
    if window.span(RECORDS) <= 0:
        return None
    return replace(window, edge_share=own.edge_share * own.seconds / window.seconds)


def counted(timeline: Timeline, own: Window, start: float, end: float) -> Window | None:
    """All that was delivered between two moments, wherever in their cycles they fall."""
    marks = timeline.marks
    window = replace(own, start=_at(marks, start), end=_at(marks, end), basis="items")
    if window.span(RECORDS) <= 0:
        return None
    inside = marks[(marks[:, SECONDS] > start) & (marks[:, SECONDS] < end)]
    points = np.vstack([window.start, inside, window.end])
    swing_seconds = np.ptp(points[:, RECORDS] / window.rate - points[:, SECONDS])
    return replace(window, edge_share=float(swing_seconds) / window.seconds)


def _like_points(timeline: Timeline, own: Window) -> Floats:
    points = timeline.epoch_ends if own.basis == "epochs" else timeline.marks
    if own.basis == "cycles":
        cycles = cycle_points(points[points[:, EPOCHS] == own.start[EPOCHS]])
        points = points if cycles is None else cycles
    seconds = points[:, SECONDS]
    inside = points[(seconds > own.start[SECONDS]) & (seconds < own.end[SECONDS])]
    return np.vstack([own.start, inside, own.end])


def _at(points: Floats, seconds: float) -> Floats:
    return np.array([np.interp(seconds, points[:, SECONDS], column) for column in points.T])
