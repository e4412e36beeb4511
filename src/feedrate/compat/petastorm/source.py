"""What the benchmark's trial reads, and the facts about its process that only it can gather."""

import cProfile
import json
import math
import pstats
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import psutil
from msgspec import structs

from feedrate.agent.errors import DataError
from feedrate.datasets.options import ReadOptions, Shuffling

PROFILE = "profile"
_MEMORY = "memory"
# Petastorm starts its pool once. Going through this many row groups before each new start keeps
# that cost out of the rate, even for a dataset of ten rows.
_PARTS_PER_START = 4000


@dataclass(frozen=True)
class Job:
    path: str
    options: ReadOptions
    queue: Shuffling | None
    """None reads from Python."""
    warmup_rows: int
    folder: Path
    """Where the trial leaves its memory use and its profile."""
    profile: bool = False


def rows(job: Job) -> Iterator[Any]:
    # Imported here, so that only the trial pays for them.
    from feedrate.datasets.catalog import open_dataset
    from feedrate.datasets.reader import Reader

    dataset = open_dataset(job.path)
    passes = math.ceil(_PARTS_PER_START / max(len(dataset.parts()), job.options.shard_count))
    if job.queue is None:
        return _endless(Reader(dataset, job.options, passes).__iter__, job)
    from feedrate.datasets.engines.tensorflow.queue_feed import ReaderQueue

    reader = Reader(dataset, structs.replace(job.options, batch_size=1), passes)
    return _endless(ReaderQueue(reader, job.queue, batch_size=None).epoch, job)


def _endless(start_epoch: Callable[[], Any], job: Job) -> Iterator[Any]:
    skipped_rows = job.warmup_rows
    with _profiled(job.folder / PROFILE) if job.profile else ExitStack():
        while True:
            with closing(start_epoch()) as epoch:
                last = deque(enumerate(islice(epoch, skipped_rows + 1)), maxlen=1)
                if not last:
                    raise DataError("This shard holds no rows. Give a smaller shard_count.")
                index, row = last.pop()
                if index < skipped_rows:
                    skipped_rows -= index + 1
                    continue
                skipped_rows = 0
                try:
                    yield row
                    # Not `yield from`, which would end the workers before they are counted.
                    for row in epoch:
                        yield row
                except GeneratorExit:
                    _write_memory(job.folder)
                    raise


def _write_memory(folder: Path) -> None:
    process, readings = psutil.Process(), list[tuple[int, ...]]()
    for member in (process, *process.children(recursive=True)):
        with suppress(psutil.Error):
            try:
                readings.append(member.memory_full_info())
            except psutil.AccessDenied:  # macOS gives only the first fields of another process
                readings.append(member.memory_info())
    totals = list(map(sum, zip_longest(*readings, fillvalue=0)))
    (folder / _MEMORY).write_text(json.dumps(totals))


def read_memory(folder: Path) -> Any:
    """psutil's record, whose fields depend on the system."""
    return type(psutil.Process().memory_full_info())(*json.loads((folder / _MEMORY).read_text()))


@contextmanager
def _profiled(path: Path) -> Iterator[None]:
    """This thread, and those that start inside."""
    profiles: list[cProfile.Profile] = []

    def start(*_: object) -> None:
        profiles.append(profile := cProfile.Profile())
        profile.enable()

    # From Python 3.12 one profiler sees every thread, and a second is refused.
    if sys.version_info < (3, 12):
        threading.setprofile(start)
    start()
    try:
        yield
    finally:
        profiles[0].disable()
        threading.setprofile(None)
        pstats.Stats(*profiles).dump_stats(path)
