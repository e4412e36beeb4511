"""Keep a cold trial's next bytes out of the page cache, and no others: another job may use them.

Nobody knows beforehand how far a trial will get. So the files are dropped in the order in which
they are read, a little before each epoch, and then a few times more as the trial's pace shows.
"""

import contextlib
import heapq
import math
import mmap
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from feedrate.agent import procfs
from feedrate.agent.case import Case, LocalFiles
from feedrate.agent.workload import Workload
from feedrate.datasets.catalog import open_dataset
from feedrate.datasets.format import ColumnarDataset, Dataset
from feedrate.datasets.options import ReadOptions

# Dropped before an epoch: what fast storage gives in a tick of the timing loop, before the pace is
# known. Of small files or columns it gives about this many.
FIRST_BYTES = 256 << 20
FIRST_SPANS = 4096
# Once what is dropped will last for fewer ticks than the first, more is, for at least the second.
LEAST_TICKS_AHEAD = 3
TICKS_AHEAD = 8
# A file is dropped in pieces of this size, which is more than a reader takes ahead of its turn.
PIECE_BYTES = 16 << 20
# Linux caches a file in blocks of up to this size, and keeps one that is only partly dropped.
BLOCK_BYTES = 2 << 20
# An epoch that has read this much of its bytes was not broken off.
_WHOLE_SHARE = 0.8


class Span(NamedTuple):
    path: str
    start: int
    size_bytes: int

    @property
    def page_bytes(self) -> int:
        """What storage gives for it, which is never less than a page."""
        return -(-self.size_bytes // mmap.PAGESIZE) * mmap.PAGESIZE


def column_spans(dataset: Dataset, part: Any, fields: tuple[str, ...]) -> list[Span]:
    """Where the selected columns of a part are stored. Neighbours are joined."""
    assert isinstance(dataset, ColumnarDataset)
    spans: list[Span] = []
    for start, size in sorted(dataset.stored_ranges(part, ReadOptions(fields=fields))):
        if spans and spans[-1].start + spans[-1].size_bytes == start:
            last = spans.pop()
            start, size = last.start, last.size_bytes + size
        spans.append(Span(part.file.path, start, size))
    return spans


def pieces(whole: Span) -> list[Span]:
    end = whole.start + whole.size_bytes
    starts = range(whole.start, end, PIECE_BYTES)
    return [Span(whole.path, start, min(PIECE_BYTES, end - start)) for start in starts]


@dataclass(frozen=True)
class ReadOrder:
    """The stored bytes that a case reads, in about the order in which it needs them."""

    case: Case
    # The path and size of each file.
    files: Sequence[tuple[str, int]]
    fields: tuple[str, ...]
    # Opens the dataset, if it is read by columns.
    columns: Callable[[], Dataset] | None

    @property
    def shard(self) -> tuple[int, int]:
        rank, settings = self.case.rank, self.case.settings
        if rank:
            return rank.index, rank.count
        return int(settings.get("shard_index") or 0), int(settings.get("shard_count") or 1)

    @property
    def is_known(self) -> bool:
        """Each framework shuffles files in a way of its own."""
        return self._is_native or not self.case.settings.get("shuffle_files")

    @property
    def _is_native(self) -> bool:
        return self.case.settings.get("engine", "native") == "native"

    @cached_property
    def _dataset(self) -> Dataset | None:
        return self.columns() if self.columns else None

    def everything(self) -> Iterator[Span]:
        """All that an epoch reads, in any order."""
        if self.shard[1] == 1 and not (self.columns and self.fields):
            return (Span(path, 0, size_bytes) for path, size_bytes in self.files)
        return (span for _, span in self.spans())

    def spans(self, epoch: int = 0) -> Iterator[tuple[int, Span]]:
        """Each after the fewest bytes that the epoch has read when it gets there, ascending."""
        counts = (self.case.settings.get(name, 1) for name in ("workers", "parallel_reads"))
        # So many parts may be open at once. The other value is "auto".
        lanes = max(1, *(n if isinstance(n, int) else os.cpu_count() or 1 for n in counts))
        starts = deque([0], maxlen=lanes)
        due: list[tuple[int, Span]] = []
        for part in self._parts(epoch):
            while due and due[0][0] <= starts[0]:
                yield heapq.heappop(due)
            if self._dataset:
                spans = column_spans(self._dataset, part, self.fields)
            else:
                spans = pieces(Span(part[0], 0, part[1]))
            for span in spans:
                # A part's columns are read together. The native reader takes only the first piece
                # of a file ahead of its turn, where a framework's workers each go on in their own.
                into_bytes = 0 if self._dataset else span.start
                start = starts[-1] if into_bytes and self._is_native else starts[0]
                heapq.heappush(due, (start + into_bytes, span))
            starts.append(starts[-1] + sum(span.page_bytes for span in spans))
        yield from sorted(due)

    def _parts(self, epoch: int) -> Iterable[Any]:
        """As `Reader` shares them out and shuffles them."""
        parts = self._dataset.parts() if self._dataset else self.files
        index, count = self.shard
        parts = parts[index % len(parts) :: count]
        if not (self._is_native and self.case.settings.get("shuffle_files")):
            return parts
        random = np.random.default_rng([int(self.case.settings.get("seed") or 0), epoch, index])
        return (parts[position] for position in random.permutation(len(parts)))


class Evictor:
    """In a trial's process. Both of its methods run with the clock stopped."""

    def __init__(
        self,
        order: ReadOrder,
        files: LocalFiles,
        read_bytes: Callable[[], int],
        now: Callable[[], float] = time.perf_counter,
    ) -> None:
        """`read_bytes` tells how much the trial has read so far."""
        self._order, self._read_bytes, self._now = order, read_bytes, now
        self._is_whole = files.evicts_all
        self._epoch_bytes = files.total_bytes / (rank.count if (rank := order.case.rank) else 1)
        self._epochs = 0
        self._began_bytes, self._began_at = 0, 0.0
        self._rest: Iterator[tuple[int, Span]] = iter(())
        self._next: tuple[int, Span] | None = None

    def before_epoch(self) -> None:
        if self._epochs and not self._is_whole:
            self._is_whole = self._done_bytes() >= _WHOLE_SHARE * self._epoch_bytes
        if self._is_whole:
            self._next = None
            drop(list(self._order.everything()))
        else:
            self._rest = self._order.spans(self._epochs)
            self._next = next(self._rest, None)
            self._drop_until(FIRST_BYTES, FIRST_SPANS)
        self._epochs += 1
        self._began_bytes, self._began_at = self._read_bytes(), self._now()

    def between_ticks(self, tick_seconds: float) -> float:
        """Returns the seconds to leave out: those in which the readers had no more to do."""
        began_at = self._now()
        seconds = began_at - self._began_at
        if self._next is None or seconds < tick_seconds / 2:
            return 0.0
        done_bytes = self._done_bytes()
        per_second = done_bytes / seconds
        if self._next[0] >= done_bytes + LEAST_TICKS_AHEAD * tick_seconds * per_second:
            return 0.0
        own_bytes = procfs.read_bytes(procfs.THIS_THREAD)
        self._drop_until(done_bytes + max(TICKS_AHEAD * tick_seconds, seconds) * per_second)
        # Finding the columns reads footers, which is no progress.
        self._began_bytes += procfs.read_bytes(procfs.THIS_THREAD) - own_bytes
        # What the readers queue meanwhile would otherwise be delivered in no time.
        busy_seconds = max(self._done_bytes() - done_bytes, 0) / per_second
        idle_seconds = max(self._now() - began_at - busy_seconds, 0.0)
        self._began_at += idle_seconds
        return idle_seconds

    def _done_bytes(self) -> int:
        return self._read_bytes() - self._began_bytes

    def _drop_until(self, reach_bytes: float, most_spans: float = math.inf) -> None:
        spans: list[Span] = []
        while self._next and self._next[0] < reach_bytes and len(spans) < most_spans:
            spans.append(self._next[1])
            self._next = next(self._rest, None)
        drop(spans)


def evicting(workload: Workload, path: str, fields: tuple[str, ...], case: Case) -> Workload:
    """The workload, reading from storage if its case says so."""
    files = case.files
    if not (files and files.evicted):
        return workload
    columns = (lambda: open_dataset(path)) if files.by_columns else None
    evictor = Evictor(ReadOrder(case, files.evicted, fields, columns), files, _tree_read_bytes)
    return replace(workload, before_epoch=evictor.before_epoch, between_ticks=evictor.between_ticks)


def _tree_read_bytes() -> int:
    return procfs.read_bytes(*(f"/proc/{pid}" for pid in procfs.with_descendants(os.getpid())))


def opened(spans: Iterable[Span]) -> Iterator[tuple[int, Span]]:
    """Each with a descriptor of its file. A file that has gone is the reader's to report."""
    for path, of_file in groupby(spans, attrgetter("path")):
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except OSError:
            continue
        try:
            yield from ((descriptor, span) for span in of_file)
        finally:
            os.close(descriptor)


def drop(spans: Iterable[Span]) -> None:
    for descriptor, span in opened(spans):
        start = span.start - span.start % BLOCK_BYTES
        end = -(-(span.start + span.size_bytes) // BLOCK_BYTES) * BLOCK_BYTES
        with contextlib.suppress(OSError):
            os.posix_fadvise(descriptor, start, end - start, os.POSIX_FADV_DONTNEED)
