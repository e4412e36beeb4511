"""Where a job's start-up ends: after the first step of the first pass that trains.

Before that, a script may look at a few batches, evaluate, or compute statistics over all the data.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from feedrate.agent.timeline import ring
from feedrate.agent.timeline.watched_loop import PEEK_ITEMS
from feedrate.jobs.track import Track
from feedrate.jobs.track_passes import LOOK_SHARE
from feedrate.timing.single_run import WARMUP_SHARE
from feedrate.timing.timeline import ITEMS, RECORDS, SECONDS, WAITED

# Where nothing shows which pass trains, it is not one whose steps are this many times lighter than
# those that follow. A forward pass alone is about three times lighter than a training step.
LIGHT_FACTOR = 4
# A step compiles if it is among so many first ones, which covers a trainer that fetches all the
# batches of an update first, and takes so many times as long as nearly all later ones.
COMPILING_ITEMS = 32
COMPILING_FACTOR = 4


@dataclass(frozen=True, kw_only=True)
class Pass:
    track: Track
    # When its first item came, and the next pass's.
    began_at: float
    next_at: float
    items: float
    records: float
    # Its steps as its own loop saw them, and only until any loader was asked again.
    step_seconds: float
    own_seconds: float
    is_evaluation: bool


def passes_of(track: Track) -> Iterator[Pass]:
    """Where starts were too many to keep, the mean of those passes stands for them."""
    starts = track.pass_starts
    if not len(starts):
        return
    spans = np.diff(np.vstack([starts, track.points[-1]]), axis=0)
    spans[-1, ITEMS] += 1
    next_ats = [*starts[1:, ring.AT].tolist(), math.inf]
    evaluations = set(track.facts.evaluating_passes)
    numbers = starts[:, ring.PASSES].astype(int) - 1
    counts = np.maximum(np.diff(numbers, append=track.passes), 1)
    for index, span in enumerate((spans / counts[:, None]).tolist()):
        is_evaluation = bool(counts[index] == 1) and numbers[index] in evaluations
        yield Pass(
            track=track,
            began_at=float(starts[index, ring.AT]),
            next_at=next_ats[index],
            items=span[ITEMS],
            records=span[RECORDS],
            step_seconds=max(span[SECONDS] - span[WAITED], span[ring.STEPPED]),
            own_seconds=span[ring.STEPPED],
            is_evaluation=track.facts.evaluating or is_evaluation,
        )


def first_training_pass(tracks: list[Track]) -> Pass | None:
    """Of the loaders that one thread reads. Where all only evaluate, that is the job."""
    passes = [each for track in tracks for each in passes_of(track)]
    passes.sort(key=lambda each: each.began_at)
    passes = [each for each in passes if not each.is_evaluation] or passes
    trained = [each for each in passes if (each.track.facts.trained_at or math.inf) < each.next_at]
    passes = trained or passes
    for number, each in enumerate(passes):
        later = passes[number + 1 :]
        if not (_is_a_look(each, later) or (not trained and _is_light(each, later))):
            return each
    return None


def end_of_start_up(first: Pass) -> float | None:
    """The arrival of the item that followed the first step, and any other that compiled."""
    points, trained_at = first.track.points, first.track.facts.trained_at or 0.0
    # Without the epochs' ends, and the second copies of their starts.
    rows = points[np.unique(points[:, ITEMS], return_index=True)[1]]
    rows = rows[rows[:, ring.AT] > max(first.began_at, trained_at)]
    if not len(rows):
        return None
    items = rows[:, ITEMS] - rows[0, ITEMS]
    is_early = items <= min(COMPILING_ITEMS, WARMUP_SHARE * items[-1])
    steps = rows[:, ring.STEP]
    usual_seconds = np.quantile(steps[~is_early], 0.99) if not is_early.all() else math.inf
    compiled = np.flatnonzero(is_early & (steps > COMPILING_FACTOR * max(usual_seconds, 0.0)))
    return float(rows[compiled.max(initial=0), ring.AT])


def _is_a_look(first: Pass, later: list[Pass]) -> bool:
    own = [each.items for each in later if each.track is first.track]
    if own and first.items < LOOK_SHARE * max(own):
        return True
    return first.items <= PEEK_ITEMS < max(own or [each.items for each in later], default=0)


def _is_light(first: Pass, later: list[Pass]) -> bool:
    """For each item or for each record, as a pass for statistics may have other batches."""
    if first.track.facts.device:  # a step that only queues its work looks light
        return False
    later_seconds = sum(each.step_seconds for each in later)
    share = min(
        sum(each.items for each in later) / max(first.items, 1),
        sum(each.records for each in later) / max(first.records, 1),
    )
    return first.step_seconds * max(LIGHT_FACTOR * share, 1.0) < later_seconds
