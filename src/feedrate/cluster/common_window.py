"""One round: ranks that run at once, each measured over the stretch of time that all share."""

import heapq
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from feedrate.agent.timeline.marks import Go, Length
from feedrate.runners.runner import OutOfTimeError, RunningTrial
from feedrate.timing.missed_pauses import Missed
from feedrate.timing.recording import Recording
from feedrate.timing.steady_state import Sustained, Window, cycle_points, second_epoch
from feedrate.timing.timeline import EPOCHS, RECORDS, SECONDS, Floats, Timeline

# Whole epochs or cycles give the more exact rate, but must fill this much of the common window.
COVERED_SHARE = 0.6


@dataclass
class SharedRecording(Recording):
    """A rank's recording, whose window the round has decided."""

    shared: Window | None = None
    # What the rank met when the first round ran on, beyond the reach of this window.
    missed: Missed = field(default_factory=Missed)

    def sustained(self, latest_start_seconds: float | None = None) -> Sustained | None:
        found = super().sustained(latest_start_seconds)
        return found and replace(found, missed_share=1 - self.missed.factor)

    def _window(self, latest_start_seconds: float = math.inf) -> Window | None:
        return self.shared


@dataclass
class Round:
    """One that has ended, with a recording for each rank."""

    recordings: list[SharedRecording]
    # None: some rank had ended before another was warm, so each has a window of its own.
    window_seconds: float | None


@dataclass
class RunningRound:
    """Ranks that are running. Its moments are on the clock of their chunks' origins."""

    trials: Sequence[RunningTrial]
    recordings: list[Recording]
    late: OutOfTimeError | None = None
    _origins: dict[int, float] = field(default_factory=dict)

    def run(self, order: Go, has_enough: Callable[[int, float], bool]) -> None:
        """No rank is paused before `has_enough`, given a rank with news and the time shared so far.

        Chunks are always taken from the rank that is furthest behind.
        """
        streams = [trial.run(order) for trial in self.trials]
        behind = [(-math.inf, rank) for rank in range(len(streams))]
        all_began, pausing = -math.inf, False
        while behind:
            _, rank = heapq.heappop(behind)
            timeline = self.recordings[rank].timeline
            try:
                chunk = next(streams[rank])
            except StopIteration:  # it has paused
                continue
            except OutOfTimeError as error:
                self.late, enough = self.late or error, True
            else:
                timeline.add(chunk)
                self._origins.setdefault(rank, chunk.origin_seconds)
                all_began = max(all_began, self._origins[rank] + timeline.first_item_seconds)
                if chunk.last:
                    enough = order.length == Length()  # its source has run out
                else:
                    heapq.heappush(behind, (self._reached(rank), rank))
                    enough = not pausing and has_enough(rank, behind[0][0] - all_began)
            if enough and not pausing:
                pausing = True
                for _, running in behind:
                    self.trials[running].pause()
        for trial, recording in zip(self.trials, self.recordings, strict=True):
            recording.usage = trial.usage
            recording.cut_short |= self.late is not None

    @property
    def shared_seconds(self) -> float:
        """From the last rank's first item until the first rank stopped."""
        began = (
            origin + self.recordings[rank].timeline.first_item_seconds
            for rank, origin in self._origins.items()
        )
        return min(map(self._reached, self._origins)) - max(began)

    def measured(self) -> Round | None:
        """From the end of the last warm-up until the first rank stopped. None without a rate."""
        if any(not each.timeline.items or each.window is None for each in self.recordings):
            return None
        end = min(map(self._measured_until, self._origins))
        until = [self._until(rank, end) for rank in range(len(self.recordings))]
        own = [each.window for each in until if each.timeline.items and each.window]
        if len(own) == len(until):
            start = max(self._origins[rank] + each.start[SECONDS] for rank, each in enumerate(own))
            shared = [self._between(rank, each, start, end) for rank, each in enumerate(until)]
            if all(each.shared for each in shared):
                return Round(shared, float(end - start))
        return Round([_with_window(each, each.window) for each in self.recordings], None)

    def _reached(self, rank: int) -> float:
        timeline = self.recordings[rank].timeline
        ended_seconds = float(timeline.epoch_ends[-1, SECONDS]) if timeline.epochs else 0.0
        return self._origins[rank] + max(timeline.seconds, ended_seconds)

    def _measured_until(self, rank: int) -> float:
        """A first round that ran on is measured as far as the later ones will be."""
        whole = self.recordings[rank]
        if whole.sizing_part.timeline.items == whole.timeline.items:
            return self._reached(rank)
        return self._origins[rank] + whole.sizing_part.timeline.seconds

    def _until(self, rank: int, end: float) -> Recording:
        whole = self.recordings[rank]
        # With a microsecond's grace, lest rounding lose the very mark that set the end.
        timeline = whole.timeline.until(end - self._origins[rank] + 1e-6)
        return Recording(whole.ready, whole.step_seconds, timeline)

    def _between(self, rank: int, until: Recording, start: float, end: float) -> SharedRecording:
        whole, origin, own = self.recordings[rank], self._origins[rank], until.window
        assert own is not None
        edges = start - origin, end - origin
        if window := _narrowed(until.timeline, own, *edges):
            return _with_window(whole, window, crossing=until.timeline)
        return _with_window(whole, _counted(whole.timeline, own, *edges))


def _with_window(
    recording: Recording, window: Window | None, crossing: Timeline | None = None
) -> SharedRecording:
    """`crossing` may hold a restart that the window leaves out, which is then folded in."""
    restarted = second_epoch(crossing) if crossing and crossing.epochs == 1 else None
    return SharedRecording(
        recording.ready,
        recording.step_seconds,
        recording.timeline,
        recording.usage,
        restarted=restarted if restarted is not None and len(restarted) else None,
        cut_short=recording.cut_short,
        shared=window,
    )


def _narrowed(timeline: Timeline, own: Window, start: float, end: float) -> Window | None:
    """The part of a steady window between two moments, or None if too little of it is."""
    first, last = max(start, own.start[SECONDS]), min(end, own.end[SECONDS])
    if last - first < COVERED_SHARE * (end - start):
        return None
    points = _like_points(timeline, own)
    window = replace(own, start=_at(points, first), end=_at(points, last))
    if window.span(RECORDS) <= 0:
        return None
    return replace(window, edge_share=own.edge_share * own.seconds / window.seconds)


def _counted(timeline: Timeline, own: Window, start: float, end: float) -> Window | None:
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
