"""What the page cache holds of a local dataset, and how to get trials that read from it or past it.

Nothing here needs root or changes a file. What a trial then really read is judged from its own
counters, in `timing/caches.py`.
"""

import contextlib
import math
import mmap
import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from random import SystemRandom
from typing import Literal

import psutil

from feedrate.agent import procfs
from feedrate.agent.case import Case, LocalFiles
from feedrate.agent.errors import UsageError
from feedrate.datasets import eviction
from feedrate.datasets.eviction import ReadOrder, Span
from feedrate.datasets.format import ColumnarDataset, Dataset
from feedrate.datasets.options import ReadOptions
from feedrate.model import figures

_READ_BYTES = 1 << 20
# The least that Linux reads ahead by default, and so all that one request for that is sure to get.
_AHEAD_BYTES = 128 << 10
# If so many pages at random are all in the cache, so are 95% of the others, 19 times in 20.
_SAMPLED_PAGES = 60
_SAMPLED_PARTS = 16
# Each is a wait for storage.
_MOST_MISSES = 8
# Linux writes a changed page out within 35 s by default. A busy disk takes longer.
_FRESH_SECONDS = 120.0
_IN_MEMORY = ("tmpfs", "ramfs")
# The global generator is the caller's, and a seeded one would find the pages that it read before.
_random = SystemRandom()


class PageCache:
    def __init__(self, dataset: Dataset, fields: tuple[str, ...], memory_bytes: int | None) -> None:
        """`memory_bytes` is what the trials may use. It is None where they run on other nodes."""
        self._dataset, self._fields = dataset, fields
        self.memory_bytes = memory_bytes
        self._by_columns = isinstance(dataset, ColumnarDataset)
        self._files = tuple((file.path, file.size_bytes) for file in dataset.files)

    @cached_property
    def selected_bytes(self) -> int:
        """As stored. Where the metadata leaves that open, it is estimated from some parts."""
        dataset, selects = self._dataset, ReadOptions(fields=self._fields).selects
        if not (self._fields and (self._by_columns or dataset.has_a_file_per_record)):
            return dataset.stored_bytes
        shares = [field.share for field in dataset.fields if selects(field.name)]
        if None not in shares or not self._by_columns:
            return round(dataset.stored_bytes * sum(share or 0.0 for share in shares))
        parts = dataset.parts()
        some = parts[:: math.ceil(len(parts) / _SAMPLED_PARTS)]
        selected, whole = (
            sum(
                span.size_bytes
                for part in some
                for span in eviction.column_spans(dataset, part, fields)
            )
            for fields in (self._fields, ())
        )
        return round(dataset.stored_bytes * selected / max(whole, 1))

    def exceeds_memory(self, case: Case) -> bool:
        return self.memory_bytes is not None and self._epoch_bytes(case) > self.memory_bytes

    def _epoch_bytes(self, case: Case) -> int:
        """Shards that outnumber the parts take turns in them, and so each read a whole one."""
        count = self._order(case).shard[1]
        return self.selected_bytes // (
            count if count == 1 else min(count, len(self._dataset.parts()))
        )

    def why_not_cold(self) -> str | None:
        """What rules out a figure from storage, where that is known without a trial."""
        if self._file_system in _IN_MEMORY:
            return f"the files are on {self._file_system}, which is memory"
        if not self.selected_bytes:
            return "the selected fields are not stored in the files"
        return self._why_uncounted

    def as_asked(self, cases: list[Case], cache: str | None) -> list[Case]:
        """With the page cache made ready, as `--cache` asks."""
        if cache == "cold":
            if not _can_drop():
                raise UsageError("--cache cold needs posix_fadvise, which this system lacks.")
            self.settle()
            return [self.cold(case, is_asked=True) for case in cases]
        if cache == "warm":
            free_bytes = min(psutil.virtual_memory().available, self.memory_bytes or math.inf)
            if self.selected_bytes > free_bytes:
                raise UsageError(
                    f"--cache warm needs the dataset's {figures.size(self.selected_bytes)} to fit "
                    f"in the {figures.size(free_bytes)} of free memory. Name some of its files by "
                    "a glob."
                )
            self.fill(cases)
        return [self._with_files(case, "warm" if cache else None) for case in cases]

    def cold(self, case: Case, is_asked: bool = False, reads_all: bool = False) -> Case:
        """`reads_all` says that a trial is expected to get through an epoch."""
        order = self._order(case)
        is_small = (
            self.selected_bytes <= eviction.FIRST_BYTES and len(self._files) <= eviction.FIRST_SPANS
        )
        evicts_all = is_small or reads_all or (is_asked and not order.is_known)
        case = self._with_files(case, "cold" if is_asked else None)
        assert case.files is not None
        if not (_can_drop() and (evicts_all or order.is_known)):
            return case
        files = replace(
            case.files, evicted=self._files, by_columns=self._by_columns, evicts_all=evicts_all
        )
        return replace(case, files=files)

    def warm(self, case: Case) -> Case:
        return self._with_files(case, None)

    def _with_files(self, case: Case, asked: Literal["cold", "warm"] | None) -> Case:
        is_in_memory = self._file_system in _IN_MEMORY
        files = LocalFiles(
            self._epoch_bytes(case),
            asked,
            exceeds_memory=self.exceeds_memory(case),
            uncounted=None if is_in_memory else self._why_uncounted,
        )
        return replace(case, files=files)

    def cached_share(self) -> float:
        """Of the selected bytes, going by a sample of them. It is 0 where it cannot be told."""
        hits = misses = 0
        for descriptor, span in eviction.opened(() if self.why_not_cold() else self._sample()):
            before = procfs.storage_bytes(procfs.THIS_THREAD)
            with contextlib.suppress(OSError):
                os.pread(descriptor, 1, span.start + _random.randrange(span.size_bytes or 1))
            is_missed = procfs.storage_bytes(procfs.THIS_THREAD) > before
            hits, misses = hits + (not is_missed), misses + is_missed
            if misses == _MOST_MISSES or hits == _SAMPLED_PAGES:
                break
        return hits / (hits + misses or 1)

    def _sample(self) -> Iterator[Span]:
        if self._by_columns and self._fields:
            for part in _random.choices(self._dataset.parts(), k=_SAMPLED_PARTS):
                yield from eviction.column_spans(self._dataset, part, self._fields)[:_SAMPLED_PARTS]
            return
        sizes = [size_bytes for _, size_bytes in self._files]
        for path, size_bytes in _random.choices(self._files, sizes, k=_SAMPLED_PAGES):
            yield Span(path, 0, size_bytes)

    def fill(self, cases: list[Case], seconds: float = math.inf) -> bool:
        """Read all that these cases read. Returns whether that was done in time."""
        deadline = time.monotonic() + seconds
        orders = {order.shard: order for order in map(self._order, cases)}
        return all(_load(order.everything(), deadline) for order in orders.values())

    def fill_start(self, case: Case, seconds: float) -> float:
        """Read what a trial reads first. Returns for how many bytes it then needs no storage.

        Those are at most half of the memory, or the last of them would push the first out.
        """
        deadline = time.monotonic() + seconds
        room_bytes = min(psutil.virtual_memory().available, self.memory_bytes or math.inf) / 2
        for position_bytes, span in self._order(case).spans():
            room_bytes -= span.page_bytes
            if room_bytes < 0 or not _load([span], deadline):
                return position_bytes
        return math.inf

    def refill(self, case: Case, seconds: float) -> None:
        """Have Linux fetch again what a cold trial dropped and did not get to read."""
        deadline = time.monotonic() + seconds
        spans = (span for _, span in self._order(case).spans())
        for descriptor, span in eviction.opened(spans):
            if time.monotonic() > deadline:
                return
            for start in range(span.start, span.start + span.size_bytes, _AHEAD_BYTES):
                with contextlib.suppress(OSError):
                    os.posix_fadvise(descriptor, start, _AHEAD_BYTES, os.POSIX_FADV_WILLNEED)

    def settle(self, seconds: float = math.inf) -> None:
        """Wait for freshly written files to reach the disk: until then they cannot be dropped."""
        deadline, fresh_since = time.monotonic() + seconds, time.time() - _FRESH_SECONDS
        for path, _ in self._files:
            if time.monotonic() > deadline:
                return
            with contextlib.suppress(OSError):
                if os.stat(path).st_ctime > fresh_since:
                    with open(path, "rb") as file:
                        os.fsync(file.fileno())

    def _order(self, case: Case) -> ReadOrder:
        columns = (lambda: self._dataset) if self._by_columns else None
        return ReadOrder(case, self._files, self._fields, columns)

    @cached_property
    def _largest(self) -> str:
        return max(self._files, key=lambda file: file[1])[0]

    @cached_property
    def _file_system(self) -> str | None:
        return procfs.file_system(self._largest)

    @cached_property
    def _why_uncounted(self) -> str | None:
        """ZFS, Lustre and FUSE fetch a file in ways that no process is charged for."""
        if not (_can_drop() and procfs.counts_reads()):
            return "it needs Linux's count of each process's reads"
        if _is_counted(self._largest):
            return None
        kind = f" ({self._file_system})" if self._file_system else ""
        return f"Linux counts no reads from storage on this file system{kind}"


def prepare(
    dataset: Dataset, fields: tuple[str, ...], cache: str | None, memory_bytes: int | None
) -> PageCache | None:
    """None for files that are not local."""
    if cache not in (None, "cold", "warm"):
        raise UsageError(f"--cache takes cold or warm, not {cache!r}.")
    if not dataset.files[0].is_remote:
        return PageCache(dataset, fields, memory_bytes)
    if cache:
        raise UsageError("--cache controls this machine's page cache, so it needs local files.")
    return None


def _can_drop() -> bool:
    return hasattr(os, "posix_fadvise")


def _is_counted(path: str) -> bool:
    """Whether a read that the cache cannot serve shows as one from storage."""
    before = procfs.storage_bytes(procfs.THIS_THREAD)
    # A direct read drops nothing. It needs an aligned buffer, and not every file system has it.
    with (
        contextlib.suppress(OSError, AttributeError),
        open(os.open(path, os.O_RDONLY | os.O_DIRECT), "rb", buffering=0) as file,
        mmap.mmap(-1, mmap.PAGESIZE) as page,
    ):
        file.readinto(page)
    if procfs.storage_bytes(procfs.THIS_THREAD) == before:
        eviction.drop(start := [Span(path, 0, eviction.BLOCK_BYTES)])
        _load(start, math.inf)
    return procfs.storage_bytes(procfs.THIS_THREAD) > before


def _load(spans: Iterable[Span], deadline: float) -> bool:
    """Returns whether it was done in time."""
    for descriptor, span in eviction.opened(spans):
        end = span.start + span.size_bytes
        for start in range(span.start, end, _READ_BYTES):
            if time.monotonic() > deadline:
                return False
            with contextlib.suppress(OSError):
                os.pread(descriptor, min(_READ_BYTES, end - start), start)
    return True
