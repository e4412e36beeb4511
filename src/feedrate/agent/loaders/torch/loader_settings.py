"""A DataLoader's settings: reading them, the edit that each stands for, and a copy with others."""

from __future__ import annotations

import copy
import linecache
import multiprocessing
import sys
import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    IterableDataset,
    _utils,
    default_collate,
    default_convert,
)

from ...arguments import argument
from ...errors import UsageError
from ...profile import Tunable, TunableKind
from ...settings import Settings, SettingValue, true_or_false, whole_number
from .. import kept_iterators, thread_pools
from ..loader import loaders_behind

# For the profiler: indexing an array has the frame of `_BatchIndexed` innermost.
DOES_LOADERS_WORK = True

_LEAST = {"num_workers": 0, "prefetch_factor": 1, "batch_size": 1}
_SWITCHES = ("persistent_workers", "pin_memory", "in_order")
_CONTEXT = "multiprocessing_context"
# The constructor's value when there are workers.
_DEFAULT_PREFETCH_FACTOR = 2
_ARGUMENTS: tuple[tuple[TunableKind, str, bool | None], ...] = (
    ("processes", "num_workers", None),
    ("prefetch", "prefetch_factor", None),
    ("persistence", "persistent_workers", True),
    ("unordered", "in_order", False),
)
# On a loader without workers, whose maker would keep them from epoch to epoch if it had any.
_WOULD_PERSIST = "_feedrate_would_persist"
# For an experiment on a copy: every worker reads the share of this one, counted from 1.
AS_ONE_WORKER = "worker.replay"
_NO_GUARD = "Workers import the script here, so put its training under a __main__ guard."
_FETCH_BATCHES = "DataLoader(dataset, sampler=loader.batch_sampler, batch_size=None, ...)"


def read(loader: Any) -> Settings:
    found = {name: getattr(loader, name) for name in (*_LEAST, *_SWITCHES) if hasattr(loader, name)}
    if has_plain_batches(loader):
        found["batch_size"] = loader.batch_sampler.batch_size
    else:
        del found["batch_size"]
    context = loader.multiprocessing_context
    found[_CONTEXT] = context.get_start_method() if context else None
    offered = REWRITES if is_indexed(loader) else ()
    return found | dict.fromkeys(offered, False) | {thread_pools.SETTING: None}


def apply(loader: Any, settings: Settings) -> Any:
    """Calling the constructor again would lose a subclass's state, so this is a shallow copy."""
    changed = copy.copy(loader)
    state = vars(changed)
    forget_iterators(changed)
    # The Hugging Face Trainer keeps the ranks' seeds apart by their number of workers.
    start = loader.worker_init_fn
    if "num_workers" in settings and isinstance(start, partial) and "num_workers" in start.keywords:
        state["worker_init_fn"] = partial(start, num_workers=settings["num_workers"])
    for name, value in settings.items():
        if name == _CONTEXT:
            state[f"_DataLoader__{_CONTEXT}"] = _context(value)
        elif name == thread_pools.SETTING:
            threads = whole_number(name, value, 1)
            state["worker_init_fn"] = CappedStart(changed.worker_init_fn, threads)
        elif name == AS_ONE_WORKER:
            worker = whole_number(name, value, 1) - 1
            state["worker_init_fn"] = _StartAs(changed.worker_init_fn, worker)
        elif name in REWRITES:
            state.update(REWRITES[name](changed) if true_or_false(name, value) else {})
        elif name in _SWITCHES:
            state[name] = true_or_false(name, value)
        else:
            state[name] = whole_number(name, value, _LEAST[name])
    if "batch_size" in settings:
        state["batch_sampler"] = copy.copy(loader.batch_sampler)
        state["batch_sampler"].batch_size = state["batch_size"]
    # Settings of the workers are dropped when there are none, so that a sweep can include 0.
    if changed.num_workers == 0:
        state.update(prefetch_factor=None, persistent_workers=False, timeout=0)
    elif changed.prefetch_factor is None:
        state["prefetch_factor"] = _DEFAULT_PREFETCH_FACTOR
    return changed


def forget_iterators(copied: Any) -> None:
    """Workers that outlast an epoch stay the original's."""
    state = vars(copied)
    state["_iterator"] = None
    if state.get("_initial_iter_for_state_dict"):  # torchdata's
        state["_initial_iter_for_state_dict"] = False
    # Weakly, so that the copy's own workers end as soon as it is dropped.
    kept_iterators.renew(copied, partial(_iterate, weakref.ref(copied)))


def _iterate(loader: Callable[[], Any]) -> Any:
    return DataLoader.__iter__(loader())


def has_plain_batches(loader: Any) -> bool:
    """torchdata's own class only adds a state."""
    kind = type(loader.batch_sampler)
    return kind is BatchSampler or kind.__module__ == "torchdata.stateful_dataloader.sampler"


def note_persistence(loader: Any) -> None:
    vars(loader)[_WOULD_PERSIST] = not loader.persistent_workers


def _context(method: SettingValue) -> Any:
    methods = multiprocessing.get_all_start_methods()
    if method is not None and method not in methods:
        raise UsageError(f"{_CONTEXT} must be one of {', '.join(methods)}, not {method!r}.")
    return None if method is None else multiprocessing.get_context(str(method))


def prefetched_items(loader: Any) -> int:
    return int(loader.num_workers * (loader.prefetch_factor or 0))


def tunables(loader: Any) -> list[Tunable]:
    persists = vars(loader).get(_WOULD_PERSIST, False)
    found = [
        Tunable(
            kind=kind,
            setting=name,
            now=getattr(loader, name),
            to=to,
            most=_shards(loader.dataset) if kind == "processes" else None,
            caution=_NO_GUARD * (kind == "processes" and _lacks_a_guard(loader)),
            argument=argument(loader, name),
            also={"persistent_workers": True} if persists and kind == "processes" else {},
            copies_source=kind == "processes" and not is_indexed(loader),
            code=f"DataLoader(..., {name}={'{}' if to is None else to})",
        )
        for kind, name, to in _ARGUMENTS
        if hasattr(loader, name) and not (persists and kind == "persistence")
    ]
    if can_pin():
        code = "DataLoader(..., pin_memory=True)"
        pinning = Tunable("pinning", "pin_memory", loader.pin_memory, code, True)
        found.append(replace(pinning, argument=argument(loader, "pin_memory")))
    # A call that takes the workers and not the rest, as timm's, leaves no way to give those.
    if argument(loader, "num_workers"):
        found = [each for each in found if each.argument]
    if can_fetch_batches(loader):
        code = _FETCH_BATCHES
        found.append(
            Tunable(kind="batch-first", setting="fetch_batches", now=False, to=True, code=code)
        )
    if is_indexed(loader):
        code = "dataset = [dataset[i] for i in range(len(dataset))]"
        found.append(Tunable(kind="cache", setting="cache", now=False, to=True, code=code))
    elif loader.num_workers > 1:
        found.append(Tunable(kind="replay", setting=AS_ONE_WORKER, now=None, code=""))
    return found


def _lacks_a_guard(loader: Any) -> bool:
    """Asking for the start method outright would fix it, before the script has chosen."""
    context = loader.multiprocessing_context or multiprocessing
    method = context.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    lines = linecache.getlines(getattr(sys.modules.get("__main__"), "__file__", None) or "")
    is_unguarded = bool(lines) and not any("__main__" in line for line in lines)
    return is_unguarded and method != "fork" and not loader.num_workers


def _shards(dataset: Any) -> int | None:
    counts = (library.shards(dataset) for library in loaders_behind(dataset))
    return min(filter(None, counts), default=None)


def can_pin() -> bool:
    """Whether this process, or the job that it is a fork of, feeds a CUDA device."""
    return bool(getattr(torch.cuda, "_initialized", False))  # `is_initialized` is False in a fork


def forget_the_device() -> None:
    """For a fork, which cannot use CUDA. A loader then does not try to pin."""
    for module in (torch.cuda, getattr(torch, "accelerator", torch.cuda)):
        vars(module)["is_available"] = bool


def is_indexed(loader: Any) -> bool:
    return not isinstance(loader.dataset, IterableDataset) and hasattr(loader.dataset, "__len__")


def can_fetch_batches(loader: Any) -> bool:
    return (
        is_indexed(loader)
        and loader.batch_sampler is not None
        and loader.collate_fn is default_collate
    )


def fetching_batches(loader: Any) -> dict[str, Any]:
    """The attributes of a loader that indexes its dataset once for each batch."""
    if not can_fetch_batches(loader):
        raise UsageError("fetch_batches needs a map-style dataset, batches and no collate_fn.")
    return {"dataset": _BatchIndexed(loader.dataset), "collate_fn": default_convert}


def cached(loader: Any) -> dict[str, Any]:
    """The attributes of a loader whose records have all been made, once."""
    return {"dataset": [loader.dataset[index] for index in range(len(loader.dataset))]}


# Settings that the constructor has no argument for.
REWRITES = {"cache": cached, "fetch_batches": fetching_batches}


class _BatchIndexed:
    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitems__(self, indices: list[Any]) -> Any:
        return self._dataset[indices]


class _StartAs:
    """A `worker_init_fn` that has each worker take itself for the same one. Records then repeat."""

    def __init__(self, start: Callable[[int], None] | None, worker: int) -> None:
        self._start, self._worker = start, worker

    def __call__(self, _own: int) -> None:
        object.__setattr__(_utils.worker._worker_info, "id", self._worker)  # it is frozen
        if self._start:
            self._start(self._worker)


class CappedStart:
    """A `worker_init_fn` that has the last word on the worker's thread pools."""

    def __init__(self, start: Callable[[int], None] | None, threads: int) -> None:
        self._start, self._threads = start, threads

    def __call__(self, worker: int) -> None:
        if self._start:
            self._start(worker)
        thread_pools.cap_thread_pools(self._threads)
