"""Read a DataLoader's settings, and copy it with others."""

from __future__ import annotations

import copy
import multiprocessing
from typing import Any

from torch.utils.data import BatchSampler

from ...errors import UsageError
from ...settings import Settings, SettingValue, true_or_false, whole_number
from .. import thread_pools
from . import rewrites

_LEAST = {"num_workers": 0, "prefetch_factor": 1, "batch_size": 1}
_SWITCHES = ("persistent_workers", "pin_memory", "in_order")
_CONTEXT = "multiprocessing_context"
_REWRITES = {"cache": rewrites.cached, "fetch_batches": rewrites.fetching_batches}
# The constructor's value when there are workers.
_DEFAULT_PREFETCH_FACTOR = 2


def read(loader: Any) -> Settings:
    found = {name: getattr(loader, name) for name in (*_LEAST, *_SWITCHES) if hasattr(loader, name)}
    if type(loader.batch_sampler) is BatchSampler:
        found["batch_size"] = loader.batch_sampler.batch_size
    else:
        del found["batch_size"]
    context = loader.multiprocessing_context
    found[_CONTEXT] = context.get_start_method() if context else None
    offered = _REWRITES if rewrites.is_indexed(loader) else ()
    return found | dict.fromkeys(offered, False) | {thread_pools.SETTING: None}


def apply(loader: Any, settings: Settings) -> Any:
    """Calling the constructor again would lose a subclass's state, so this is a shallow copy."""
    changed = copy.copy(loader)
    state = vars(changed)
    state["_iterator"] = None
    for name, value in settings.items():
        if name == _CONTEXT:
            state[f"_DataLoader__{_CONTEXT}"] = _context(value)
        elif name == thread_pools.SETTING:
            threads = whole_number(name, value, 1)
            state["worker_init_fn"] = rewrites.CappedStart(loader.worker_init_fn, threads)
        elif name in _REWRITES:
            state.update(_REWRITES[name](changed) if true_or_false(name, value) else {})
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


def _context(method: SettingValue) -> Any:
    methods = multiprocessing.get_all_start_methods()
    if method is not None and method not in methods:
        raise UsageError(f"{_CONTEXT} must be one of {', '.join(methods)}, not {method!r}.")
    return None if method is None else multiprocessing.get_context(str(method))
