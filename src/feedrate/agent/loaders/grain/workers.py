"""Read back the arguments of an `mp_prefetch`, so that it can be made again with others."""

from __future__ import annotations

import copy
import functools
from dataclasses import dataclass
from typing import Any

import grain

from ...errors import UsageError


@dataclass(frozen=True)
class Workers:
    # What they run.
    dataset: Any
    count: int = 0
    buffer_size: int = 1
    init_fn: Any = None
    sequential_slice: bool = False

    def around(self, copied: Any, count: int) -> Any:
        """`copied` is a shallow copy of the dataset, and may be changed."""
        _stop_sharing_memory(copied, must=self.count > 1 and not count)
        if not count:
            return copied
        options = grain.MultiprocessingOptions(count, self.buffer_size)
        slicing = {"sequential_slice": True} if self.sequential_slice else {}
        return copied.mp_prefetch(options, worker_init_fn=self.init_fn, **slicing)


def workers_of(stage: Any) -> Workers | None:
    """If the stage is what `mp_prefetch` returned."""
    if options := getattr(stage, "_multiprocessing_options", None):  # one stage, in older versions
        count, size = options.num_workers, options.per_worker_buffer_size
        sliced = getattr(stage, "_sequential_slice", False)
        return Workers(stage._parents[0], count, size, stage._worker_init_fn, sliced)
    shards = getattr(next(iter(getattr(stage, "_parents", ())), None), "_datasets", None)
    if type(stage).__name__ != "WithOptionsIterDataset" or not isinstance(shards, list):
        return None
    if not shards or type(shards[0]).__name__ != "ProcessPrefetchIterDataset":
        return None
    (context,) = shards[0]._parents
    if not hasattr(context, "_mp_context"):  # the user has interleaved processes
        return None
    (inner,) = context._parents
    sliced = len(shards) > 1 and inner._sequential_slice
    dataset = inner._parents[0] if len(shards) > 1 else inner
    return Workers(dataset, len(shards), shards[0]._buffer_size, _init_fn(shards[0]), sliced)


def _init_fn(shard: Any) -> Any:
    """It follows one of Grain's own, and is bound to the worker's index and their count."""
    _, *users = shard._worker_init_fn.args[0]
    if not users:
        return None
    (bound,) = users
    return functools.partial(bound.func, *bound.args[:-2], **bound.keywords)


def _stop_sharing_memory(stage: Any, must: bool) -> None:
    """`mp_prefetch` tells a batch, in place, to write to shared memory, which only it frees."""
    function = getattr(stage, "_batch_fn", None)
    if isinstance(function, functools.partial) and "output_to_shared_memory" in function.keywords:
        stage._batch_fn = function.func
    elif hasattr(function, "enable_shared_memory_output"):
        stage._batch_fn = copy.copy(function)
        if hasattr(function, "_output_to_shared_memory"):
            stage._batch_fn._output_to_shared_memory = False
        elif must:
            raise UsageError("num_workers must be at least 1, as batch_fn writes to shared memory.")
