"""A PyDataset in a running job.

Trials of its copies run in forks, where `on_epoch_end` may shuffle what it likes. A candidate's
threads have to compete with the step for the GIL, so they run in the job's process if making a
batch changes nothing there. Meanwhile the job's own threads are kept from making any.
"""

from __future__ import annotations

import contextlib
import copy
import math
import socket
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

import keras

from ...experiment.forks import Fork
from ...experiment.reach import Reach
from ...settings import Settings
from ..framework import packages_of
from ..in_job import Change, InJob
from .epochs import AsFit, batches_in, has_workers, put_settings, settings_of, stopping_seconds
from .watched_fit import FITS, Fit, is_on_tensorflow

# They keep threads and random states that a fork loses, and that no copy can put back.
_RUNTIMES = {"tensorflow", "jax", "jaxlib", "keras"}
# For a fork to make a batch: this long, and three times the job's longest wait for one.
_PROBE_SECONDS = 3.0
# The job's threads go on after this long, in case the loop has been left in the middle of a block.
_REST_SECONDS = 15.0


def in_job(dataset: Any) -> InJob:
    fit = FITS.get(dataset)
    return _JobFit(dataset, fit) if fit and fit.is_opening else _PlainLoop(dataset)


class _PlainLoop(InJob):
    def why_no_copies(self) -> str:
        return "the script loops over it itself, and only Keras's `fit` starts its workers"


class _JobFit(InJob):
    has_threads = is_indexed = can_rest = True
    # So that a copy's threads never run beside the job's own.
    quick_restart_seconds = math.inf

    def __init__(self, dataset: Any, fit: Fit) -> None:
        super().__init__(dataset)
        self._fit, self._now = fit, settings_of(dataset)
        self.items_ahead = self.items_ahead_under({})
        self.takes_turns = self.items_ahead == 0 and not fit.stacks_batches
        self.gives_fresh_items = not self.takes_turns

    def epoch_items(self) -> int | None:
        batches, epochs = batches_in(self.pipeline), self._fit.epochs
        stacked = epochs.steps_per_execution if epochs and self._fit.stacks_batches else 1
        return batches and -(-batches // stacked)

    def roots(self, iterator: Any) -> list[Any]:
        return [self.pipeline]

    def order_roots(self, iterator: Any) -> list[Any]:
        return []

    def why_no_queue(self, iterator: Any) -> str | None:
        steps = getattr(self._fit.epochs, "steps_per_epoch", None)
        if steps and steps < (batches_in(self.pipeline) or steps + 1):
            return (
                "steps_per_epoch ends each epoch in the middle of a pass, where Keras calls "
                "on_epoch_end and restarts any workers, which changes the batches that follow"
            )
        return self._tf_data().why_no_queue(iterator) if is_on_tensorflow() else None

    def is_end(self, item: Any) -> bool:
        return is_on_tensorflow() and self._tf_data().is_end(item)

    def recast(self, item: Any, method: str) -> Any:
        return self._tf_data().recast(item, method) if is_on_tensorflow() else item

    def _tf_data(self) -> InJob:
        from ..tf_data.job_dataset import JobDataset

        return JobDataset(None)

    def rest(self) -> None:
        self.is_resting = True
        self._fit.gate.close(_REST_SECONDS + self._fit.longest_seconds)

    def go_on(self) -> None:
        self.is_resting = False
        self._fit.gate.open()

    # Copies

    def why_no_copies(self) -> str | None:
        if self._uses_a_runtime(Reach([self.pipeline])) and not self._works_in_a_fork():
            return "it makes its batches with TensorFlow or JAX, which do not work in a fork"
        return None

    def copy(self) -> Any:
        adapter = self._fit.adapter
        dataset = copy.copy(self.pipeline)
        return AsFit(dataset, bool(adapter.shuffle), getattr(adapter, "_epoch", 0))

    def skipping(self, copy: Any, share: float) -> Any:
        copy.start = int(share * (batches_in(self.pipeline) or 0))
        return copy

    def runs_in_job(self, settings: Settings) -> bool:
        """Processes that were forked from the job itself would share the offsets of its files."""
        if self._now["use_multiprocessing"] or settings.get("use_multiprocessing"):
            return False
        reach = Reach([self.pipeline])
        holds_state = reach.seeks or reach.sources() or self._uses_a_runtime(reach)
        return bool(self._fit.is_stateless and not holds_state)

    def latest_raw_item(self) -> Any:
        return self._fit.batch

    def as_in_the_loop(self, raw: Any, settings: Settings) -> Any:
        if isinstance(raw, AsFit):
            raw.calls_epoch_methods = raw.prefetches = False
        return _Converted(self._fit, raw, has_workers(self._now | settings))

    def items_ahead_under(self, settings: Settings) -> int | None:
        changed = self._now | settings
        if not has_workers(changed):
            return None if is_on_tensorflow() else 0  # TensorFlow's prefetch grows
        return int(changed["max_queue_size"] or 0) + 1

    def between_passes_seconds(self, settings: Settings) -> float:
        more = has_workers(self._now | settings) - has_workers(self._now)
        return max(self._fit.ending_seconds + (more and more * stopping_seconds()), 0.0)

    def _uses_a_runtime(self, reach: Reach) -> bool:
        def homes(value: Any) -> list[str]:
            if isinstance(value, ModuleType):
                return [value.__name__.partition(".")[0]]
            is_dataset = isinstance(value, keras.utils.PyDataset)
            named = str(getattr(value, "__module__", "")).partition(".")[0]
            return [] if is_dataset else [named, *packages_of(type(value))]

        return any(_RUNTIMES.intersection(homes(each)) for each in reach.objects)

    def _works_in_a_fork(self) -> bool:
        """Much of theirs does, such as `keras.utils.load_img`. An op that needs a thread hangs."""

        def probe(connection: socket.socket) -> None:
            self.pipeline[0]
            connection.sendall(b"!")

        with contextlib.suppress(OSError), self.resting(), contextlib.closing(Fork(probe)) as fork:
            fork.connection.settimeout(_PROBE_SECONDS + 3 * self._fit.longest_seconds)
            return bool(fork.connection.recv(1))
        return False

    # Going on with other settings

    def adopt(self, pipeline: Any, configure: Change, iterate: Change) -> Change:
        """In place, since the script and its callbacks know only that object."""
        put_settings(pipeline, settings_of(configure(pipeline)))
        epochs, adapter = self._fit.epochs, self._fit.adapter
        # A pass is being opened, so nothing of what the old workers have made has been used.
        if adapter.enqueuer:
            adapter.enqueuer.stop()
        adapter.enqueuer = type(adapter)(pipeline, shuffle=adapter.shuffle).enqueuer
        if is_on_tensorflow():
            distribute = epochs._distribute_strategy.experimental_distribute_dataset
            epochs._distributed_dataset = distribute(adapter.get_tf_dataset())
        return lambda dataset: dataset


class _Converted:
    """Batches that come through what the backend puts between a PyDataset and the step."""

    def __init__(self, fit: Fit, batches: Iterable[Any], is_from_workers: bool) -> None:
        self._epochs = copy.copy(fit.epochs)
        # Or it would keep the job's own iterator alive.
        self._epochs._current_iterator = self._epochs._epoch_iterator = None
        adapter = self._epochs.data_adapter = copy.copy(fit.adapter)
        opened: list[Any] = []

        def open_epoch() -> Iterator[Any]:
            opened.append(source := iter(batches))
            return map(adapter._standardize_batch, source)

        # Nothing asks more of it than whether there is one.
        adapter._get_iterator, adapter.enqueuer = open_epoch, is_from_workers or None
        self._opened = opened
        self._dataset = adapter.get_tf_dataset() if is_on_tensorflow() else None

    def __iter__(self) -> Iterator[Any]:
        items = self._dataset
        if items is None:
            items = type(self._epochs)._get_iterator(self._epochs)
            # A DataLoader's iterator would draw from PyTorch's generator.
            items = getattr(items, "dataset", items)
        iterator = iter(items)
        try:
            yield from iterator
        finally:
            del iterator  # which waits for a thread of TensorFlow's that is inside the source
            while self._opened:
                self._opened.pop().close()
