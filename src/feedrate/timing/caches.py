"""Caches that outlive a trial: whether one served it, and which trials then stand for the case.

A fresh process gets no fresh page cache, nor a fresh folder of preprocessed samples. The mean of a
first read and a second one would be the rate of neither.
"""

from collections.abc import Iterator

import numpy as np

from feedrate.agent.case import LocalFiles
from feedrate.model.result import CacheState, Caveat
from feedrate.timing.caveats import BRIEF_TRIAL_SECONDS, FIRST_EPOCH_ONLY
from feedrate.timing.recording import Recording, per_second
from feedrate.timing.steady_state import Sustained
from feedrate.timing.timeline import ITEMS, RECORDS, SECONDS

# Shares of the bytes asked for that came from the device. Footers are read twice, and a few
# pages of the program itself may be read in, so neither bound is exact.
COLD_SHARE = 0.8
WARM_SHARE = 0.05
# A machine does not speed up by more than this. A cache does.
CACHED_FACTOR = 2.5
SLOW_FIRST_EPOCH = "slow-first-epoch"


def device_share(files: LocalFiles, pairs: list[tuple[Recording, Sustained]]) -> float | None:
    """Of the dataset's bytes that were read, the share that the page cache did not have."""
    from_device = asked_for = 0.0
    for recording, found in pairs:
        device = per_second(recording.usage.disk_bytes, recording, found.window)
        asked = per_second(recording.usage.asked_bytes, recording, found.window)
        if device is None or asked is None:
            continue
        # Each of these can overstate: reads include the pipes between workers, and the files
        # include fields that were not selected.
        if records := recording.epoch_records:
            asked = min(asked, found.window.rate * files.total_bytes / records)
        from_device, asked_for = from_device + device, asked_for + asked
    return min(from_device / asked_for, 1.0) if asked_for else None


def state(share: float | None) -> CacheState | None:
    if share is None:
        return None
    return "cold" if share >= COLD_SHARE else "warm" if share <= WARM_SHARE else "mixed"


def caveats(files: LocalFiles, share: float | None) -> Iterator[Caveat]:
    if files.cache is None or files.cache == state(share):
        return
    if share is None:
        observed = "it could not be checked"
        cause = "That needs Linux, and trials long enough to show in its disk counters."
    else:
        observed = f"{share:.0%} of the bytes came from the device"
        cause = {
            "cold": "The files are in memory (tmpfs), mapped by another process, or on a file "
            "system whose reads Linux does not count.",
            "warm": "They do not stay in memory; the container's limit may be too low for them.",
        }[files.cache]
    yield Caveat(
        f"cache-not-{files.cache}", f"--cache {files.cache} was asked, but {observed}. {cause}"
    )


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
    """How many times as fast the later trials all were, if noise cannot explain that."""
    if not (later and first.window and first.timeline.timed_seconds >= BRIEF_TRIAL_SECONDS):
        return None
    factor = min(_times_as_fast(each, first) for each in later)
    return factor if factor > CACHED_FACTOR else None


def _times_as_fast(later: Recording, first: Recording) -> float:
    """Over the same items, and against the first's steady rate too, so that no start counts."""
    assert first.window is not None
    items = [1, min(later.timeline.items, first.timeline.items)]

    def span(recording: Recording, column: int) -> float:
        marks = recording.timeline.marks
        return float(np.ptp(np.interp(items, marks[:, ITEMS], marks[:, column])))

    steady_seconds = span(later, RECORDS) / first.window.rate
    return min(span(first, SECONDS), steady_seconds) / max(span(later, SECONDS), 1e-9)
