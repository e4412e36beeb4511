"""The digest task: fingerprint two epochs' records, under known seeds."""

import pickle
import random
import sys
import time
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from feedrate.frameworks.adapter import Check
from feedrate.frameworks.table import adapter_for_pipeline, loaded_adapters
from feedrate.frameworks.thread_pools import cap_thread_pools
from feedrate.model.case import Case
from feedrate.model.digest import Digest, EpochDigest
from feedrate.model.tasks import MOST_DIGESTED_RECORDS, DigestTask
from feedrate.trial.building import Build
from feedrate.workloads import pipeline
from feedrate.workloads.items import Meter
from feedrate.workloads.workload import Workload

EPOCHS = 2
# The first item is looked at again as each of this many more is made, in case they share a buffer.
WATCHED_ITEMS = 6


def digest(case: Case, task: DigestTask, build: Build) -> Digest:
    _seed(task.seed)
    workload = build(case)
    if task.one_thread:
        cap_thread_pools(1)
    adapter = adapter_for_pipeline(workload.pipeline)
    check = adapter.for_checking(workload.pipeline, task.seed) if adapter else None
    if check:
        as_it_is = replace(case, settings={}, spares_files=False)
        workload = pipeline.build(check.pipeline, {}, as_it_is)
    reader = _Reader(workload, task)
    epochs, drew = [], False
    for number in range(EPOCHS if workload.restartable else 1):
        if check:
            check.begin_epoch(number)
        elif number and adapter is None:  # the first may have been broken off at any point
            _seed(task.seed + EPOCHS * number)
        states = _random_states()
        epochs.append(reader.epoch(workload.start_epoch()))
        drew |= states != _random_states()
    found = reader.digest(epochs, check)
    return replace(found, drew_random=True) if drew and not found.pinned else found


def _random_states() -> tuple[object, ...]:
    numpy_random = sys.modules.get("numpy.random")
    return random.getstate(), numpy_random and pickle.dumps(numpy_random.get_state())


def _seed(seed: int) -> None:
    random.seed(seed)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(seed)
    for adapter in loaded_adapters():
        adapter.seed(seed)


class _Reader:
    def __init__(self, workload: Workload, task: DigestTask) -> None:
        self._workload = workload
        self._task = task
        self._meter: Meter | None = None
        self._columns: int | None = None
        self._structure = ""
        self._reuses_buffers = False

    def epoch(self, iterator: Iterator[Any]) -> EpochDigest:
        # Only now, so that the user's code has had the first say in how numpy is imported.
        from feedrate.workloads.fingerprints import fingerprints, structure

        task, rows, records, deadline = self._task, list[bytes](), 0, None
        first: tuple[Any, int] | None = None
        for item in iterator:
            meter = self._meter = self._meter or self._workload.meter_for(item)
            item = meter.finish(item) if meter.finish else item
            count = meter.count if isinstance(meter.count, int) else meter.count(item)
            if first and fingerprints(*first, self._columns).tobytes() != rows[0]:
                self._reuses_buffers = True
            found = fingerprints(item, count, self._columns)
            if self._columns is None:
                self._columns, self._structure = found.shape[1], structure(item, count)
            rows.append(found.tobytes())
            first = (first or (item, count)) if len(rows) <= WATCHED_ITEMS else None
            records += count
            deadline = deadline or time.perf_counter() + task.epoch_seconds
            is_late = time.perf_counter() > deadline and len(rows) >= task.fewest_items
            if is_late or len(rows) == task.most_items or records >= MOST_DIGESTED_RECORDS:
                getattr(iterator, "close", tuple)()
                return EpochDigest(b"".join(rows), len(rows), whole=False)
        return EpochDigest(b"".join(rows), len(rows), whole=True)

    def digest(self, epochs: list[EpochDigest], check: Check | None) -> Digest:
        return Digest(
            columns=self._columns or 1,
            epochs=epochs,
            structure=self._structure,
            pinned=bool(check and check.pinned),
            drew_random=bool(check and check.drew_random()),
            owns_generator=bool(check and check.owns_generator),
            reuses_buffers=self._reuses_buffers,
        )
