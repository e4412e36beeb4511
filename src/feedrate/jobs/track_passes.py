"""Tell a watched loader's epochs from its other passes, and take those out of its timeline.

A script also reads its training loader to look at a few batches, or to evaluate. Such a pass is
known for what it was only beside the others, so the hook records them all alike.
"""

import copy

import numpy as np
from numpy.typing import NDArray

from feedrate.agent.timeline import ring
from feedrate.agent.timeline.watched_loop import PEEK_ITEMS
from feedrate.jobs.track import Track
from feedrate.timing.timeline import (
    AT,
    EPOCHS,
    ITEMS,
    POINT_COLUMNS,
    RECORDS,
    SECONDS,
    WAIT,
    WAITED,
    Floats,
    Timeline,
)

# A pass with less than this share of an epoch's items was a look. Epochs differ far less.
LOOK_SHARE = 0.25


def training_part(track: Track, began_at: float = 0.0) -> Track:
    """A copy that is as if the other passes had not been made. The track itself if it had none.

    Those whose first item came before `began_at` were start-up.
    """
    starts = track.pass_starts[: track.passes]  # a start may have been read before its mark
    if len(starts) < 2 or len(starts) != track.passes:  # among too many to keep, a look is nothing
        return track
    edges = _edges(track.timeline, starts)
    spans = np.diff(edges, axis=0)
    is_other = _are_other(track, spans) | (starts[:, ring.AT] < began_at)
    if is_other.all() or not is_other.any():
        return track
    # For each pass, the sum of those that are taken out before it.
    taken = np.cumsum(spans * is_other[:, None], axis=0)

    def kept(rows: Floats, column: int, of_starts: int) -> tuple[Floats, Floats]:
        passes = np.searchsorted(starts[1:, of_starts], rows[:, column], side="right")
        return rows[~is_other[passes]], taken[passes[~is_other[passes]]]

    part = copy.copy(track)
    timeline = part.timeline = copy.copy(track.timeline)
    timeline.marks = np.subtract(*kept(timeline.marks, ITEMS, ITEMS))
    timeline.epoch_ends = np.subtract(*kept(timeline.epoch_ends, ITEMS, ITEMS))
    timeline.waits, before = kept(timeline.waits, AT, SECONDS)
    timeline.waits[:, AT] -= before[:, SECONDS]
    timeline.restart_waits_seconds = starts[~is_other, ring.OPENING][1:].tolist()
    left_out, before = kept(track.left_out, 0, SECONDS)
    part.left_out = left_out + before[:, [SECONDS]] * [-1, 1]
    part.first_step = next(iter(timeline.marks[timeline.marks[:, ITEMS] > 1]), None)
    return part


def _edges(timeline: Timeline, starts: Floats) -> Floats:
    """The points between the passes, with the timeline's two ends."""
    origin = np.zeros(POINT_COLUMNS)
    known = np.vstack([origin, starts[:, :POINT_COLUMNS], timeline.marks, timeline.epoch_ends])
    known = known[known[:, ITEMS].argsort()]
    edges = np.vstack([starts[:, :POINT_COLUMNS], known.max(axis=0)])
    edges[:-1, [SECONDS, WAITED]] -= starts[:, [ring.OPENING]]
    edges[:-1, ITEMS] -= 1
    edges[:, RECORDS] = np.interp(edges[:, ITEMS], known[:, ITEMS], known[:, RECORDS])
    edges[:, WAIT] = 0.0  # which is no running total
    return edges


def _are_other(track: Track, spans: Floats) -> NDArray[np.bool_]:
    items, is_other = spans[:, ITEMS], np.zeros(len(spans), dtype=bool)
    is_other[[each for each in track.facts.evaluating_passes if each < len(spans)]] = True
    if track.facts.evaluating or is_other.all():
        is_other[:] = False
    is_look = items < LOOK_SHARE * _epoch_items(spans[~is_other])
    if items.max() > PEEK_ITEMS:
        is_look |= (items <= PEEK_ITEMS) & (spans[:, EPOCHS] == 0)
    is_look[-1] = False  # it may be an epoch that has only begun
    return is_other | is_look


def _epoch_items(spans: Floats) -> float:
    """The median length of the passes, each weighted by the time of its steps."""
    spans = spans[spans[:, ITEMS].argsort()]
    stepped = np.cumsum(np.maximum(spans[:, SECONDS] - spans[:, WAITED], 0.0))
    return float(spans[np.searchsorted(stepped, stepped[-1] / 2), ITEMS])
