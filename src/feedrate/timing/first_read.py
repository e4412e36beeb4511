"""Keep apart the trial that filled a cache on disk, and the trials that read from it.

A fresh process gets no fresh page cache, nor a fresh folder of preprocessed samples. The mean of a
first read and a second one would be the rate of neither.
"""

import numpy as np

from feedrate.model.result import Caveat
from feedrate.timing.caveats import BRIEF_TRIAL_SECONDS, FIRST_EPOCH_ONLY
from feedrate.timing.pair_lengths import COLLAPSE_FACTOR
from feedrate.timing.recording import Recording
from feedrate.timing.timeline import ITEMS, RECORDS, SECONDS

SLOW_FIRST_EPOCH = "slow-first-epoch"


def alike(recordings: list[Recording]) -> tuple[list[Recording], list[Caveat]]:
    """The trials after a whole epoch if there are any, as they stand for all later epochs.

    Otherwise nothing shows that the cache would hold an epoch, and only the first trial counts.
    """
    first, *later = recordings
    ended = next((place for place, each in enumerate(recordings) if each.timeline.epochs), None)
    after = [] if ended is None else recordings[ended + 1 :]
    if not (first.window and (factor := gain(first, after or later))):
        return recordings, []
    seen = (
        f"The first trial gave {first.window.rate:,.1f} records/s, and later ones began at least "
        f"{int(factor):,} times as fast, as they do once a cache on disk or in memory is filled."
    )
    if after:
        meaning = "The rate leaves that first epoch out, and holds while the cache is kept."
        return after, [Caveat(SLOW_FIRST_EPOCH, f"{seen} {meaning}")]
    meaning = (
        "The rate is the first trial's alone, and so has no interval. To see later epochs, give a "
        "--budget of at least two epochs."
    )
    return [first], [Caveat(FIRST_EPOCH_ONLY, f"{seen} {meaning}")]


def gain(first: Recording, later: list[Recording]) -> float | None:
    """How many times as fast the later trials all were, if no machine's moods explain that."""
    if not (later and first.window and first.timeline.timed_seconds >= BRIEF_TRIAL_SECONDS):
        return None
    factor = min(_times_as_fast(each, first) for each in later)
    return factor if factor > COLLAPSE_FACTOR else None


def _times_as_fast(later: Recording, first: Recording) -> float:
    """Over the same items, and against the first's steady rate too, so that no start counts."""
    assert first.window is not None
    items = [1, min(later.timeline.items, first.timeline.items)]

    def span(recording: Recording, column: int) -> float:
        marks = recording.timeline.marks
        return float(np.ptp(np.interp(items, marks[:, ITEMS], marks[:, column])))

    steady_seconds = span(later, RECORDS) / first.window.rate
    return min(span(first, SECONDS), steady_seconds) / max(span(later, SECONDS), 1e-9)
