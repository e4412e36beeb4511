"""Watch `fit`, `evaluate` and `predict` read a PyDataset, under any backend.

Keras puts the backend's own pipeline around it. The loop waits for that, so that is timed, under
the name of the PyDataset.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import keras
from keras.src.trainers.data_adapters import py_dataset_adapter
from keras.src.trainers.epoch_iterator import EpochIterator

from ...experiment.reach import Reach
from ...hook.side_table import SideTable
from ...hook.watched_loader import Watched
from ...hook.windows import SampledStages
from ...hook.wrappers import Found, Hook
from ...items.counts import Batching
from ...patches import Method, Patches, replaced
from ...profiler.profiler import on_loan
from ..loader import Loader
from ..proxies import original_of
from .epochs import records_in

# What a dataset's calls change shows between its first batch, which may open files, and this one.
_OBSERVED_BATCHES = 4
_ENDED = object()

# By their datasets, those that are opening a pass or were the last to.
FITS: SideTable[Fit] = SideTable()


def is_on_tensorflow() -> bool:
    return bool(keras.backend.backend() == "tensorflow")


def watch_fits(hook: Hook, loader: Loader) -> None:
    def recognise(opening: _Opening) -> Found:
        FITS.put(opening.fit.dataset, opening.fit)
        return find(opening.fit)

    def find(fit: Fit) -> Found:
        dataset = fit.dataset
        found = hook.watched(
            dataset,
            batching=Batching(count=_counter(weakref.ref(dataset))),
            settings=loader.settings(dataset),
            tunables=loader.tunables(dataset),
            stages=_DeferredStages if is_on_tensorflow() else SampledStages,
        )
        fit.watched = found[0] if found else None
        return found

    def note(epochs: Any, *_: Any) -> None:
        if isinstance(epochs.data_adapter, py_dataset_adapter.PyDatasetAdapter):
            Fit(epochs, open_pass, lambda fit: hook.harmless(None, find, fit))

    if is_on_tensorflow():  # Keras needs tf.data's own iterator, whose fetches are timed already
        hook.watch_opening(_Opening, recognise)
        open_pass: Callable[[_Opening], Iterator[Any]] = iter
    else:
        begin = hook.beginning(recognise, iter)

        def open_pass(opening: _Opening) -> Iterator[Any]:
            return iter(begin(opening).__next__, _ENDED)

    hook.after(EpochIterator, "__init__", note)


def _counter(dataset: Callable[[], Any]) -> Callable[[Any], int | None]:
    """Under JAX, an item is all the batches of one execution: stacked, or else in a list."""

    def count(item: Any) -> int | None:
        fit = FITS.get(dataset())
        if not (fit and fit.stacks_batches):
            return records_in(item)
        if type(item).__name__ == "PartialBatchList":
            return sum(records_in(batch) or 0 for batch in item)
        return records_in(item, axes=2)

    return count


class _Opening:
    def __init__(self, fit: Fit) -> None:
        self.fit = fit

    def __iter__(self) -> Iterator[Any]:
        epochs = self.fit.epochs
        iterator: Iterator[Any] = iter(type(epochs)._get_iterator(epochs))
        return iterator


class _DeferredStages(SampledStages):
    """The hook counts an optional's records only after it has left the profiler."""

    def delivered(self, records: int, now: float) -> None:
        if self.profiler:
            self.profiler.delivered(self.name, 0, records)
        super().delivered(records, now)


class Gate:
    """The job's threads pass it to make a batch, so that they can be kept from making any."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._inside = 0
        self._closed_until = 0.0
        self._pid = os.getpid()

    @contextlib.contextmanager
    def passing(self) -> Iterator[None]:
        if os.getpid() != self._pid:  # a worker process, which has copies of all that is shared
            yield
            return
        with self._changed:
            while (seconds := self._closed_until - time.monotonic()) > 0:
                self._changed.wait(seconds)
            self._inside += 1
        try:
            yield
        finally:
            with self._changed:
                self._inside -= 1
                self._changed.notify_all()

    def close(self, seconds: float) -> None:
        """Returns once the batches that are under way have been made."""
        with self._changed:
            self._closed_until = time.monotonic() + 2 * seconds
            try:
                self._changed.wait_for(lambda: not self._inside, seconds)
            finally:
                self._closed_until = time.monotonic() + seconds
                self._changed.notify_all()

    def open(self) -> None:
        if self._closed_until:
            with self._changed:
                self._closed_until = 0.0
                self._changed.notify_all()


class Fit:
    """One call of Keras's that reads a PyDataset. It keeps neither of them alive."""

    _all: weakref.WeakSet[Fit] | None = None

    def __init__(
        self,
        epochs: Any,
        open_pass: Callable[[_Opening], Iterator[Any]],
        find: Callable[[Fit], object],
    ) -> None:
        self.watched: Watched | None = None
        self.gate = Gate()
        self.is_opening = False
        self.stacks_batches = keras.backend.backend() == "jax" and epochs.steps_per_execution > 1
        # Of the latest epoch's end: the dataset's own method, with the stopping of any workers.
        self.ending_seconds = 0.0
        # For experiments: the latest batch, the longest wait for one, and whether its calls have
        # been seen to change nothing.
        self.batch: Any = None
        self.longest_seconds = 0.0
        self.is_stateless: bool | None = None
        self._epochs = weakref.ref(epochs)
        self._open_pass, self._find = open_pass, find
        adapter = epochs.data_adapter
        epochs._get_iterator = lambda: self
        adapter._get_iterator = self._batches
        adapter.on_epoch_begin, adapter.on_epoch_end = self._begin_epoch, self._end_epoch
        if Fit._all is not None:
            Fit._all.add(self)

    @classmethod
    def prepare_for_experiments(cls, patches: Patches) -> None:
        fits = cls._all = weakref.WeakSet()

        def through_the_gate(original: Method) -> Method:
            def get_index(uid: int, index: int) -> Any:
                fit = next((each for each in list(fits) if each.has_queue(uid)), None)
                with fit.gate.passing() if fit else contextlib.nullcontext():
                    return original(uid, index)

            return get_index

        patches.wrap(py_dataset_adapter, "get_index", through_the_gate)

    @property
    def epochs(self) -> Any:
        """Keras's `EpochIterator`. None once the call has ended."""
        return self._epochs()

    @property
    def adapter(self) -> Any:
        return self.epochs.data_adapter

    @property
    def dataset(self) -> Any:
        return original_of(self.adapter.py_dataset)

    def has_queue(self, uid: int) -> bool:
        epochs = self.epochs
        return epochs is not None and getattr(epochs.data_adapter.enqueuer, "uid", None) == uid

    def __iter__(self) -> Iterator[Any]:
        with replaced(self, "is_opening", True):
            return self._open_pass(_Opening(self))

    def _begin_epoch(self) -> None:
        """The workers start here, before any iterator is made."""
        adapter = self.adapter
        self._find(self)
        watched = self.watched if self.watched and self.watched.is_on else None
        if watched:
            with contextlib.suppress(Exception):
                watched.stages.begin(self.dataset)
        onlooker = watched.stages.profiler if watched else None
        if watched and onlooker:
            onlooker.enter(watched.name)
        try:
            self._as_a_restart(type(adapter).on_epoch_begin, adapter)
        finally:
            if onlooker:
                onlooker.leave()

    def _end_epoch(self) -> None:
        adapter = self.adapter
        self.ending_seconds = self._as_a_restart(type(adapter).on_epoch_end, adapter)

    def _as_a_restart(self, method: Method, adapter: Any) -> float:
        self.gate.open()
        began = time.perf_counter()
        method(adapter)
        seconds = time.perf_counter() - began
        # Under `steps_per_epoch` a pass may go on, and then this is a part of a step.
        if self.watched and self.watched.is_on and (loop := self.watched.loop).is_opening:
            loop.close(seconds)
            loop.dropping_seconds -= seconds  # unlike a drop, it is counted in the blocks
        return seconds

    def _batches(self) -> Iterator[Any]:
        """Under TensorFlow, each is asked for by one of its threads, and not always the same."""
        adapter = self.adapter
        source, is_serial = type(adapter)._get_iterator(adapter), adapter.enqueuer is None
        if Fit._all is not None:
            return self._observed(source, is_serial)
        return self._sampled(source) if is_serial and is_on_tensorflow() else source

    def _sampled(self, source: Iterator[Any]) -> Iterator[Any]:
        name = self.watched.name if self.watched else None
        while (batch := on_loan(name, "prefetch", next, source, _ENDED)) is not _ENDED:
            yield batch

    def _observed(self, source: Iterator[Any], is_serial: bool) -> Iterator[Any]:
        seen, count = None, 0
        while True:
            with self.gate.passing() if is_serial else contextlib.nullcontext():
                began = time.perf_counter()
                batch = next(source, _ENDED)
            if batch is _ENDED:
                return
            self.batch, count = batch, count + 1
            if count == 1 or is_serial:  # a worker's later ones may have waited at the gate
                self.longest_seconds = max(self.longest_seconds, time.perf_counter() - began)
            with contextlib.suppress(Exception):
                if self.is_stateless is None and count == 1:
                    reach = Reach([self.dataset])
                    seen = reach, reach.state()
                elif seen and count == _OBSERVED_BATCHES:
                    self.is_stateless, seen = not seen[0].changed_since(seen[1]), None
            yield batch
