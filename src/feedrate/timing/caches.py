"""Caches that outlive a trial: whether one served it, and which trials then stand for the case.

A fresh process gets no fresh page cache, nor a fresh folder of preprocessed samples. The mean of a
first read and a second one would be the rate of neither.
"""

import math
from collections.abc import Iterator

import numpy as np

from feedrate.agent.case import Case, LocalFiles
from feedrate.datasets.dataset_source import DatasetSource, LevelSource
from feedrate.model.result import CacheState, Caveat
from feedrate.runners.resources import Readings
from feedrate.timing.caveats import BRIEF_TRIAL_SECONDS, FIRST_EPOCH_ONLY
from feedrate.timing.recording import SHORTEST_COUNTED_SECONDS, Recording, per_epoch, per_second
from feedrate.timing.steady_state import Sustained, Window
from feedrate.timing.timeline import ITEMS, RECORDS, SECONDS

# Shares of the bytes asked for that came from the device. Footers are read twice, and a few
# pages of the program itself may be read in, so neither bound is exact.
COLD_SHARE = 0.8
WARM_SHARE = 0.05
# A reader that asks for less of the bytes that its records need has mapped them, or read ahead.
MAPPED_SHARE = 0.1
# A machine does not speed up by more than this. A cache does.
CACHED_FACTOR = 2.5
SLOW_FIRST_EPOCH = "slow-first-epoch"


def storage_share(case: Case, pairs: list[tuple[Recording, Sustained]]) -> float | None:
    """Of the dataset's bytes that were read, the share that the page cache did not have."""
    if not (files := case.files):
        return None
    epoch_bytes = files.total_bytes / (case.rank.count if case.rank else 1)
    known = [each for pair in pairs if (each := _read_per_second(files, epoch_bytes, *pair))]
    if not known:
        return None
    fetched, read = map(sum, zip(*known, strict=True))
    share: float = min(fetched / read, 1.0)
    # Where no read is counted, seeing none shows nothing.
    return None if files.uncounted and share < COLD_SHARE else share


def bytes_per_second(
    counter: Readings, files: LocalFiles | None, recording: Recording, window: Window
) -> float | None:
    """Files that are dropped before each epoch are read alike in all, so all of those count.

    A short window would not do: a reader fetches an epoch of a small dataset in one burst.
    """
    are_alike = files and files.evicted and not recording.ready.layout.caches
    if are_alike and counter.at and window.basis == "epochs":
        assert recording.epoch_records is not None
        return per_epoch(counter, recording) * window.rate / recording.epoch_records
    return per_second(counter, recording, window)


def _read_per_second(
    files: LocalFiles, epoch_bytes: float, recording: Recording, found: Sustained
) -> tuple[float, float] | None:
    """The bytes from storage, and all of the dataset's that were read."""
    usage, window, timeline = recording.usage, found.window, recording.timeline
    counters = (usage.disk_bytes, usage.asked_bytes, usage.written_bytes)
    if not all(counter.values for counter in counters):
        return None
    records = recording.epoch_records
    record_bytes = epoch_bytes / records if records else None
    fetched, asked, piped = (bytes_per_second(each, files, recording, window) for each in counters)
    if fetched is not None and asked is not None and piped is not None:
        # What one worker writes, another reads. Both figures can still overstate: there are other
        # reads than the dataset's, and its records differ in size.
        read, needed = asked - piped, window.rate * (record_bytes or math.inf)
        if read > (MAPPED_SHARE * needed if record_bytes else 0):
            return fetched, min(read, needed)
        if record_bytes and window.basis == "epochs":
            return fetched, needed
    # The window is too short to tell, or its records were read before it began.
    fetched, asked, piped = (counter.values[-1] - counter.values[0] for counter in counters)
    needed = timeline.records * (record_bytes or 0.0)
    # Over several epochs little is read ahead in vain, and a library's late imports are no data.
    read = needed if needed and timeline.epochs > 1 else max(asked - piped, needed)
    may_have_warmed = timeline.epochs > 1 and not files.evicted
    if read <= 0 or (may_have_warmed and state(fetched / read) != "warm"):
        return None
    return fetched / timeline.seconds, read / timeline.seconds


def unknown(case: Case) -> str:
    """Why a case has no such share."""
    if case.files:
        too_brief = f"it needs {SHORTEST_COUNTED_SECONDS:g} s of steady reading"
        return case.files.uncounted or too_brief
    if isinstance(case.source, DatasetSource | LevelSource):
        return "remote files have no page cache"
    return "it is checked only for a dataset"


def state(share: float | None) -> CacheState | None:
    if share is None:
        return None
    return "cold" if share >= COLD_SHARE else "warm" if share <= WARM_SHARE else "mixed"


def caveats(files: LocalFiles, share: float | None) -> Iterator[Caveat]:
    if share is None:
        observed = "it could not be checked"
        cause = (
            "That needs Linux to count this file system's reads, and trials long enough to show."
        )
    else:
        observed = f"{share:.0%} of the bytes came from storage"
        cause = (
            "They do not stay in memory; the container's limit may be too low for them."
            if files.cache == "warm"
            else "The files are in memory (tmpfs), or mapped by another process."
        )
    if files.cache and files.cache != state(share):
        yield Caveat(
            f"cache-not-{files.cache}", f"--cache {files.cache} was asked, but {observed}. {cause}"
        )
    elif files.exceeds_memory and state(share) != "cold":
        remedy = "" if files.evicted else " --cache cold measures that."
        yield Caveat(
            "larger-than-memory",
            "The data is larger than memory, so training will read it from storage. Of this "
            f"figure, {observed}, so it may be too high.{remedy}",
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
