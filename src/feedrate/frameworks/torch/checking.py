"""A copy of a DataLoader whose records do not depend on which worker makes them.

Each worker has its own random stream, so a loader with augmentation gives other values whenever
the workers change. That would hide a change which really breaks the records. For the check alone,
the global generators are seeded from each index, and the sampler from the epoch's number.
"""

import copy
import inspect
import operator
import random
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset

from feedrate.frameworks import generators
from feedrate.frameworks.adapter import Check
from feedrate.frameworks.torch.rewrites import CappedStart
from feedrate.model.tasks import MOST_DIGESTED_RECORDS

# Reading the generators' states costs more than many a record, so each process does it this often.
NOTED_CALLS = 64


def for_checking(loader: Any, seed: int) -> Check:
    checked, dataset = copy.copy(loader), _shallow_copy(loader.dataset)
    state = vars(checked)
    state.update(dataset=dataset, _iterator=None)
    owns = loader.worker_init_fn is None and any(generators.held_by(dataset))
    # Sums come out differently in their last bits on another number of threads.
    state["worker_init_fn"] = CappedStart(loader.worker_init_fn, 1)
    if isinstance(dataset, IterableDataset):
        return Check(checked, lambda number: _tell_epoch(dataset, number), owns_generator=owns)
    notes = _RandomNotes()
    name = "sampler" if loader.batch_sampler is None else "batch_sampler"
    sampler = state[name] = _PinnedSampler(state[name], loader.generator, seed)
    kind = _PinnedBatches if getattr(dataset, "__getitems__", None) else _PinnedDataset
    state.update(dataset=kind(dataset, seed, notes), collate_fn=_Noted(loader.collate_fn, notes))

    def begin_epoch(number: int) -> None:
        sampler.epoch = number
        _tell_epoch(dataset, number)

    return Check(checked, begin_epoch, True, lambda: bool(notes.drew[0]), owns)


def _shallow_copy(dataset: Any) -> Any:
    """Of all that `_tell_epoch` changes."""
    inner = list(map(_shallow_copy, parts := _parts(dataset)))
    is_told = hasattr(dataset, "set_epoch") or hasattr(dataset, "epoch")
    if not is_told and all(map(operator.is_, inner, parts)):
        return dataset
    dataset = copy.copy(dataset)
    if inner:
        state = vars(dataset)
        state.update({"dataset": inner[0]} if "dataset" in state else {"datasets": inner})
    return dataset


def _parts(dataset: Any) -> list[Any]:
    """What a `Subset`, a `ConcatDataset` or a wrapper like them holds."""
    state = getattr(dataset, "__dict__", {})
    if "dataset" in state:
        return [state["dataset"]]
    return list(state["datasets"]) if isinstance(state.get("datasets"), list | tuple) else []


def _tell_epoch(dataset: Any, number: int) -> None:
    """As a training loop does. Persistent workers never hear of it, which the check then shows."""
    if callable(getattr(dataset, "set_epoch", None)):
        dataset.set_epoch(number)
    elif type(inspect.getattr_static(dataset, "epoch", None)) is int:
        dataset.epoch = number
    else:
        for part in _parts(dataset):
            _tell_epoch(part, number)


def _seed(seed: int, key: object) -> None:
    number = zlib.crc32(f"{seed} {key!r}".encode())
    random.seed(number)
    np.random.seed(number)
    torch.default_generator.manual_seed(number)


def _states() -> tuple[Any, ...]:
    _, keys, position, *_ = np.random.get_state()
    return random.getstate(), bytes(keys), position, torch.get_rng_state().numpy().tobytes()  # type: ignore[arg-type]


class _RandomNotes:
    def __init__(self) -> None:
        self.drew = torch.zeros(1, dtype=torch.bool).share_memory_()
        self._calls = 0

    def call(self, function: Callable[[Any], Any], argument: Any) -> Any:
        self._calls += 1
        before = _states() if self._calls <= NOTED_CALLS else None
        value = function(argument)
        if before and before != _states():
            self.drew[0] = True
        return value


class _Noted:
    def __init__(self, function: Callable[[Any], Any], notes: _RandomNotes) -> None:
        self._function, self._notes = function, notes

    def __call__(self, argument: Any) -> Any:
        return self._notes.call(self._function, argument)


class _PinnedDataset:
    """Passes attributes through, for a `worker_init_fn` that opens a file on its dataset."""

    _pinned: tuple[Any, int, _RandomNotes]

    def __init__(self, dataset: Any, seed: int, notes: _RandomNotes) -> None:
        vars(self)["_pinned"] = (dataset, seed, notes)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_pinned":
            raise AttributeError(name)
        return getattr(self._pinned[0], name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._pinned[0], name, value)

    def __len__(self) -> int:
        return len(self._pinned[0])

    def __getitem__(self, index: Any) -> Any:
        dataset, seed, notes = self._pinned
        _seed(seed, index)
        return notes.call(dataset.__getitem__, index)


class _PinnedBatches(_PinnedDataset):
    def __getitems__(self, indices: Any) -> Any:
        dataset, seed, notes = self._pinned
        _seed(seed, indices)
        return notes.call(dataset.__getitems__, indices)


class _PinnedSampler:
    def __init__(self, sampler: Any, generator: Any, seed: int) -> None:
        self.epoch = 0
        self._sampler, self._generator, self._seed = sampler, generator, seed

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[Any]:
        """Drawn all at once, since fetching in this process goes on to reseed the generators."""
        _seed(self._seed, f"epoch {self.epoch}")
        if self._generator is not None:
            self._generator.manual_seed(self._seed + self.epoch)
        drawn, records = [], 0
        for indices in self._sampler:
            drawn.append(copy.copy(indices))
            records += len(indices) if isinstance(indices, list) else 1
            if records > MOST_DIGESTED_RECORDS:
                break
        return iter(drawn)
