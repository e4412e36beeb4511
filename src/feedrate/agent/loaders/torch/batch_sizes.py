"""The exact size of each batch of a DataLoader's, which `collate_fn` can give any shape.

It is the number of indices that the sampler gave. Those are only looked at as they pass through the
iterator. The loader, its sampler and their state are not touched, so this is safe in a user's job.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from torch.utils.data import IterableDataset, dataloader

from ...items.counts import Batching, PassedOn
from ...items.leaves import shape_of
from ...patches import Method, Patches, hide_this_frame, optional


class _Latest(threading.local):
    """Of the batch that this thread was given last, by any DataLoader."""

    records: int | None = None


class _PassedOn(PassedOn):
    # Held, so that its id cannot come to mean another.
    sampler: Any


_latest = _Latest()
# For the loaders that are counted from outside a wrapper, by the id of their sampler.
_wrapped: weakref.WeakValueDictionary[int, _PassedOn] = weakref.WeakValueDictionary()


def batching(loader: Any) -> Batching:
    """For items that are counted as soon as the loader's own iterator has given them."""
    patch_iterators()
    sampler = loader.batch_sampler
    # With `batch_size=None` the dataset batches, if anything does, and does not say how.
    sizes = None if sampler is None else (_batch_size(sampler),)
    return Batching(sizes, lambda _: _latest.records)


def wrapped_batching(loader: Any) -> Batching:
    own, sampler = batching(loader), index_sampler(loader)
    passed_on = _wrapped.setdefault(id(sampler), _PassedOn(own))
    passed_on.sampler = sampler
    return Batching(own.sizes, passed_on.count, is_wrapped=True)


def note_latest() -> Callable[[], object]:
    """A function that makes the batch which was given last the latest again."""
    return partial(setattr, _latest, "records", _latest.records)


def index_sampler(loader: Any) -> Any:
    """The one that gives the indices for each item."""
    return loader.sampler if loader.batch_sampler is None else loader.batch_sampler


def _batch_size(sampler: Any) -> int | None:
    size = getattr(sampler, "batch_size", None)
    return size if isinstance(size, int) else None


class _UnderWay:
    """One iterator's batches that have been sampled and not delivered. Workers may reorder them."""

    def __init__(self, iterator: Any) -> None:
        self._is_stream = isinstance(iterator._dataset, IterableDataset)
        self._is_batched = iterator._auto_collation
        self._has_workers = iterator._num_workers > 0
        self._passed_on = _wrapped.get(id(iterator._index_sampler))
        # By the number that the iterator gives each worker's task.
        self._tasks: dict[int, int | None] = {}
        self._records: int | None = None

    def sample(self, iterator: Any, indices: Any) -> None:
        if self._is_stream:  # whose indices are placeholders
            return
        # Where the dataset batches, a list is a batch, and a tuple is the key of one record.
        is_batch = self._is_batched or isinstance(indices, (list, range)) or shape_of(indices)
        try:
            records = len(indices) if is_batch else None
        except TypeError:  # a generator of indices
            records = None
        if not self._has_workers:
            self._records = records
            return
        if not iterator._send_idx:  # persistent workers begin another epoch
            self._tasks.clear()
        self._tasks[iterator._send_idx] = records

    def deliver(self, iterator: Any, item: Any) -> None:
        if self._has_workers:
            self._records = None
            # Any before the last have raised an error.
            for task in sorted(self._tasks.keys() - iterator._task_info.keys()):
                self._records = self._tasks.pop(task)
        _latest.records = self._records
        if self._passed_on:
            self._passed_on.note(item)


def patch_iterators() -> None:
    """For good: an iterator may outlive whoever counts its items."""
    with optional():
        Patches().wrap(dataloader._BaseDataLoaderIter, "_next_index", _sampling)
        Patches().wrap(dataloader._BaseDataLoaderIter, "__next__", _delivering)


def _sampling(next_index: Method) -> Method:
    def wrapper(iterator: Any) -> Any:
        try:
            indices = next_index(iterator)
        except BaseException as error:
            hide_this_frame(error)
            raise
        try:
            if not hasattr(iterator, "_feedrate_under_way"):
                iterator._feedrate_under_way = _UnderWay(iterator)
            iterator._feedrate_under_way.sample(iterator, indices)
        except Exception:  # a private attribute has moved, so the shapes have to tell
            pass
        return indices

    return wrapper


def _delivering(next_item: Method) -> Method:
    def wrapper(iterator: Any) -> Any:
        try:
            item = next_item(iterator)
        except BaseException as error:
            hide_this_frame(error)
            raise
        try:
            iterator._feedrate_under_way.deliver(iterator, item)
        except Exception:
            _latest.records = None
        return item

    return wrapper
