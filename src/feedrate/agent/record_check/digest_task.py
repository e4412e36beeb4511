"""The digest task: fingerprint two epochs' records, under known seeds."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from ..case import Build, Case
from ..items.meter import meter_for
from ..loaders.framework import loaded_frameworks
from ..loaders.loader import Check, library_loader, loader_for
from ..loaders.thread_pools import cap_thread_pools
from ..timeline.feed import Feed
from ..workload import Workload
from . import generators, random_state
from .digest import (
    DIGESTED_EPOCHS,
    MOST_DIGESTED_RECORDS,
    Digest,
    EpochDigest,
    OpaqueError,
    ResampledError,
)
from .fingerprints import fingerprints, names, structure

# The first item is looked at again as each of this many more is made, in case they share a buffer.
WATCHED_ITEMS = 6


@dataclass(frozen=True)
class DigestTask:
    """Fingerprint the records of two epochs, or of their starts."""

    seed: int
    # An epoch is broken off this long after its first item, once it has given `fewest_items`.
    epoch_seconds: float
    fewest_items: int = 1
    most_items: int | None = None
    # Sums differ in their last bits by the number of threads, so both sides get one.
    one_thread: bool = False
    # For each epoch, an earlier digest's indices, to take the place of the sampler's own.
    indices: tuple[bytes | None, ...] = ()
    epochs: int = DIGESTED_EPOCHS
    # Without the shuffles that its library can leave out.
    is_unshuffled: bool = False

    def perform(self, case: Case, build: Build) -> Digest:
        return digest(case, self, build)


def digest(case: Case, task: DigestTask, build: Build) -> Digest:
    """A trial may share its process with the user's code, so the generators are put back."""
    with random_state.randomness_kept(None):
        # A split or an order of files that Python draws now is to be the same under any seed.
        # TensorFlow's seed has to differ already, as it goes into each op when that is made.
        _seed(0, task.seed)
        workload = build(case)
        with random_state.randomness_kept(workload.pipeline):
            _seed(task.seed, task.seed)
            for generator in generators.held_by(workload.pipeline):
                generators.seed(generator, task.seed)
            return _digest(workload, case, task)


def _digest(workload: Workload, case: Case, task: DigestTask) -> Digest:
    if task.one_thread:
        cap_thread_pools(1)
    pipeline = workload.pipeline
    loader = loader_for(pipeline)
    try:
        unshuffled = loader.unshuffled(pipeline)
    except ResampledError:
        return Digest(1, [], "", is_resampled=True)
    check = loader.for_checking(unshuffled if task.is_unshuffled else pipeline, task.seed)
    if check:
        checked = loader.describe(check.pipeline)
        workload = replace(
            workload,
            start_epoch=lambda: iter(checked.pipeline),
            meter_for=lambda first: meter_for(first, case.records_per_item, checked.batching),
        )
    reader = _Reader(workload, task)
    epochs, drew = [], False
    for number in range(task.epochs if workload.restartable else 1):
        # The first may have been broken off at any point.
        if number and not library_loader(pipeline):
            seed = task.seed + DIGESTED_EPOCHS * number
            _seed(seed, seed)
        if check:
            check.begin_epoch(number, task.indices[number] if task.indices else None)
        states = generators.global_states()
        epoch = reader.epoch()
        epochs.append(replace(epoch, indices=check.indices() if check else None))
        drew |= states != generators.global_states()
    found = replace(
        reader.digest(epochs, check),
        epoch_items=math.inf if workload.layout.endless else workload.layout.epoch_items,
        can_unshuffle=unshuffled is not pipeline,
    )
    return replace(found, drew_random=True) if drew and not found.pinned else found


def _seed(seed: int, frameworks_seed: int) -> None:
    generators.seed_globals(seed)
    for framework in loaded_frameworks():
        framework.seed(frameworks_seed)


class _Reader:
    """Fingerprints one epoch at a time, and remembers what all of them showed."""

    def __init__(self, workload: Workload, task: DigestTask) -> None:
        self._feed = Feed(workload)
        self._task = task
        self._columns: int | None = None
        self._structure = ""
        self._names: tuple[str, ...] = ()
        self._reuses_buffers = False
        self._opaque: str | None = None

    def epoch(self) -> EpochDigest:
        rows: list[bytes] = []
        try:
            is_whole = self._read(rows)
        except OpaqueError as error:
            self._opaque, is_whole = str(error), False
        except RuntimeError as error:
            # A generator that counts out a whole epoch has run out of the indices of its start.
            is_whole = any(self._task.indices) and isinstance(error.__cause__, StopIteration)
            if not is_whole:
                raise
        if is_whole:
            self._feed.drop()
        else:
            self._feed.close()
        return EpochDigest(b"".join(rows), len(rows), is_whole)

    def _read(self, rows: list[bytes]) -> bool:
        """Add each item's rows. Returns whether the epoch came to its end."""
        feed, task, records, deadline = self._feed, self._task, 0, None
        first: tuple[Any, int] | None = None
        opening = feed.open()
        assert feed.rest is not None
        for item in chain(opening, feed.rest):
            count = feed.records(item)
            if first and fingerprints(*first, self._columns).rows != rows[0]:
                self._reuses_buffers = True
            found = fingerprints(item, count, self._columns)
            if self._columns is None:
                self._columns, self._structure = found.columns, structure(item, count)
                self._names = names(item, count)
            rows.append(found.rows)
            first = (first or (item, count)) if len(rows) <= WATCHED_ITEMS else None
            records += count
            deadline = deadline or time.perf_counter() + task.epoch_seconds
            is_late = time.perf_counter() > deadline and len(rows) >= task.fewest_items
            if is_late or len(rows) == task.most_items or records >= MOST_DIGESTED_RECORDS:
                return False
        return True

    def digest(self, epochs: list[EpochDigest], check: Check | None) -> Digest:
        return Digest(
            columns=self._columns or 1,
            epochs=epochs,
            structure=self._structure,
            names=self._names,
            pinned=epochs[0].indices is not None,
            drew_random=bool(check and check.drew_random()),
            owns_generator=bool(check and check.owns_generator()),
            reuses_buffers=self._reuses_buffers,
            opaque=self._opaque,
        )
