"""A PyDataset's settings, a copy with others, and its epochs as `fit` reads them."""

from __future__ import annotations

import contextlib
import copy
import functools
import mmap
import random
import time
from collections.abc import Generator, Iterator, Sequence
from types import CodeType
from typing import Any

import keras
import numpy as np
from keras.src.trainers.data_adapters.py_dataset_adapter import PyDatasetAdapter

from ...items.leaves import leaves, shape_of
from ...record_check import generators
from ...settings import Settings, true_or_false, whole_number
from ...user_code import pass_origin_on
from ..iterable import LOADER as PLAIN_LOADER

DEFAULTS: Settings = {"workers": 1, "use_multiprocessing": False, "max_queue_size": 10}
# Under TensorFlow, `fit` reads one without workers through a prefetch, whose depth grows as it is
# needed. This is as deep as the workers' queue.
_PREFETCHED_ITEMS = 10
_EPOCH_METHODS = ("on_epoch_begin", "on_epoch_end")


def settings_of(dataset: Any) -> Settings:
    """Its properties would warn, and set them, where `super().__init__` was never called."""
    return {name: getattr(dataset, f"_{name}", default) for name, default in DEFAULTS.items()}


def put_settings(dataset: Any, settings: Settings) -> None:
    vars(dataset).update({f"_{name}": value for name, value in settings.items()})


def has_workers(settings: Settings) -> bool:
    return int(settings["workers"] or 0) > (0 if settings["use_multiprocessing"] else 1)


def batches_in(dataset: Any) -> int | None:
    """None for one without an end."""
    try:
        batches = dataset.num_batches
    except NotImplementedError:
        return None
    return None if batches is None else int(batches)


def records_in(batch: Any, axes: int = 1) -> int | None:
    """Keras counts them along the first dimension of the first input."""
    shape = next(filter(None, map(shape_of, leaves(batch))), ())[:axes]
    return int(np.prod(shape)) if shape and None not in shape else None


def copy_with(dataset: Any, settings: Settings) -> Any:
    """It shares the data, but for what its `on_epoch_end` names, and so may shuffle in place."""
    changed = copy.copy(dataset)
    state, named = vars(changed), _named_between_epochs(type(dataset))
    copies: dict[int, Any] = {}  # two names may be of one object
    for name in named & state.keys():
        state[name] = _own(state[name], copies)
    put_settings(changed, settings_of(dataset))
    for name, value in settings.items():
        if name == "use_multiprocessing":
            state[f"_{name}"] = true_or_false(name, value)
        else:
            state[f"_{name}"] = whole_number(name, value, int(name == "max_queue_size"))
    return changed


def _named_between_epochs(kind: type) -> set[str]:
    """By the two methods, and by those that they call."""
    names, waiting = set(_EPOCH_METHODS), list(_EPOCH_METHODS)
    while waiting:
        name = waiting.pop()
        for base in kind.__mro__:
            if code := getattr(vars(base).get(name), "__code__", None):
                new = _names_in(code) - names
                names |= new
                waiting += new
    return names


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def _own(value: Any, copies: dict[int, Any], depth: int = 2) -> Any:
    if id(value) in copies:
        return copies[id(value)]
    if isinstance(value, keras.utils.PyDataset):
        own = copy_with(value, {})
    elif generators.is_one(value):
        own = copy.deepcopy(value)
    elif type(value) in (list, dict):
        own = copy.copy(value)
        # A short one may hold lists of indices, as for each class. A long one holds records.
        if depth > 1 and len(own) <= generators.MOST_PARTS:
            for key in list(own) if isinstance(own, dict) else range(len(own)):
                own[key] = _own(own[key], copies, depth - 1)
    else:
        own = copy.copy(value) if type(value) in (set, np.ndarray) else value
    copies[id(value)] = own
    return own


class AsFit(keras.utils.PyDataset):  # type: ignore[misc]
    """Each loop over it is an epoch of `fit`'s, without the conversion to the backend's tensors."""

    def __init__(self, dataset: Any, shuffles: bool = True, epoch: int = 0) -> None:
        self.dataset, self.shuffles, self.epoch = dataset, shuffles, epoch
        # Of a copy in the job's process, they would change what it shares with the job's own.
        self.calls_epoch_methods = True
        self.prefetches = keras.backend.backend() == "tensorflow"
        # Unless it is None, epochs keep one order, and each begins here, where the last was left.
        self.start: int | None = None
        pass_origin_on(dataset, self)

    def over(self, dataset: Any) -> AsFit:
        other = copy.copy(self)
        other.dataset = dataset
        return other

    def __iter__(self) -> Iterator[Any]:
        if self.calls_epoch_methods:
            self.dataset.on_epoch_begin()
        try:
            for batch in self._read(Epoch(self.dataset, self._order())):
                if self.start is not None:
                    self.start += 1
                yield batch
        finally:
            self.epoch += self.start is None
            if self.calls_epoch_methods:
                self.dataset.on_epoch_end()

    def _order(self) -> Sequence[int] | None:
        if (batches := batches_in(self.dataset)) is None:
            return None
        order = list(range(batches))
        if self.shuffles:
            random.Random(self.epoch).shuffle(order)
        start = (self.start or 0) % max(batches, 1)
        return order[start:] + order[:start]

    def _read(self, epoch: Epoch) -> Generator[Any, None, None]:
        if self.prefetches and not has_workers(settings_of(epoch)):
            return PLAIN_LOADER.configure(epoch.batches(), {"prefetch": _PREFETCHED_ITEMS})  # type: ignore[no-any-return]
        return epoch.batches()


class Epoch(keras.utils.PyDataset):  # type: ignore[misc]
    """What Keras's own workers are given: the batches of one epoch, in their order."""

    def __init__(self, dataset: Any, order: Sequence[int] | None) -> None:
        put_settings(self, settings_of(dataset))
        self.dataset, self.order = dataset, order
        # Forked workers see it too, and make none of the batches that they have been asked for.
        self._is_broken_off: Any = mmap.mmap(-1, 1)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_is_broken_off": [False]}

    @property
    def num_batches(self) -> int | None:
        return None if self.order is None else len(self.order)

    def __getitem__(self, place: int) -> Any:
        if self._is_broken_off[0]:
            return None
        return self.make(place if self.order is None else self.order[place])

    def make(self, index: int) -> Any:
        return self.dataset[index]

    def batches(self) -> Generator[Any, None, None]:
        if self.num_batches == 0:  # for which the workers would wait forever
            return
        adapter = PyDatasetAdapter(self)
        adapter.on_epoch_begin()
        try:
            yield from adapter._get_iterator()
        finally:
            self._is_broken_off[0] = True
            with contextlib.suppress(Exception):  # the error of a batch that nobody has asked for
                adapter.on_epoch_end()


@functools.cache
def stopping_seconds() -> float:
    """What Keras takes after each epoch to stop workers that have nothing left to do."""
    idle = Epoch(None, ())
    idle.workers = 2
    adapter = PyDatasetAdapter(idle)
    adapter.on_epoch_begin()
    began = time.perf_counter()
    adapter.on_epoch_end()
    return time.perf_counter() - began
