"""Grain's MapDataset, IterDataset and DataLoader."""

import copy
import dataclasses
import sys
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import grain

from feedrate.frameworks.adapter import Adapter, Batching, Description, whole_number
from feedrate.model.case import Settings
from feedrate.model.messages import Layout
from feedrate.model.profile import Lever, LeverKind

_READ_SETTINGS = ("num_threads", "prefetch_buffer_size")
# What `mp_prefetch` takes, for a dataset that has no workers yet.
_ADDED_WORKERS = "num_workers"
# A DataLoader's arguments, and what its MultiprocessingOptions call them.
_WORKER_SETTINGS = {"worker_count": "num_workers", "worker_buffer_size": "per_worker_buffer_size"}
# The most threads that a diagnosis tries.
_ROOM_FOR_THREADS = 64


class GrainAdapter(Adapter):
    def owns(self, pipeline: Any) -> bool:
        return isinstance(pipeline, (grain.MapDataset, grain.IterDataset, grain.DataLoader))

    def describe(self, pipeline: Any) -> Description:
        _mark_flags_parsed()
        is_loader = isinstance(pipeline, grain.DataLoader)
        stages = list(_stages(pipeline))
        batchers = [*reversed(pipeline._operations)] if is_loader else stages
        sizes = tuple(size for each in batchers if (size := _batch_size(each)))
        length = len(pipeline) if isinstance(pipeline, grain.MapDataset) else None
        endless = length == sys.maxsize
        layout = Layout(epoch_items=None if endless else length, endless=endless)
        return Description("Grain", pipeline, Batching(sizes), layout)

    def settings(self, pipeline: Any) -> Settings:
        found: Settings = {}
        if isinstance(pipeline, grain.DataLoader):
            workers = pipeline.multiprocessing_options
            found = {name: getattr(workers, own) for name, own in _WORKER_SETTINGS.items()}
        path = _path_to_reader(_iterable(pipeline))
        options = path[-1]._read_options if path else None
        if path and not isinstance(pipeline, grain.DataLoader):
            found[_ADDED_WORKERS] = 0
        return found | {name: getattr(options, name) for name in _READ_SETTINGS if options}

    def configure(self, pipeline: Any, settings: Settings) -> Any:
        numbers = {name: whole_number(name, value, 0) for name, value in settings.items()}
        path = [copy.copy(stage) for stage in _path_to_reader(_iterable(pipeline))]
        if not path:  # there are no settings either
            return copy.copy(pipeline)
        for stage, parent in pairwise(path):
            stage._parents = (parent,)
        reading = {name: numbers[name] for name in _READ_SETTINGS if name in numbers}
        path[-1]._read_options = dataclasses.replace(path[-1]._read_options, **reading)
        if not isinstance(pipeline, grain.DataLoader):
            workers = numbers.get(_ADDED_WORKERS)
            options = grain.MultiprocessingOptions(num_workers=workers or 0)
            return path[0].mp_prefetch(options) if workers else path[0]
        present = {**self.settings(pipeline), **numbers}
        return grain.DataLoader(
            data_source=pipeline._data_source,
            sampler=pipeline._sampler,
            operations=pipeline._operations,
            shard_options=pipeline._shard_options,
            read_options=path[0]._read_options,
            **{name: present[name] for name in _WORKER_SETTINGS},
        )

    def levers(self, pipeline: Any) -> list[Lever]:
        now = self.settings(pipeline)
        return [
            Lever(kind=kind, setting=name, now=now[name], also=also, code=code)
            for kind, name, also, code in _levers(now)
            if name in now
        ]


def _levers(now: Settings) -> list[tuple[LeverKind, str, Settings, str]]:
    # Grain runs no more threads than its buffer has room for.
    has_room = int(now.get("prefetch_buffer_size") or 0) >= _ROOM_FOR_THREADS
    room: Settings = {} if has_room else {"prefetch_buffer_size": _ROOM_FOR_THREADS}
    size = room.get("prefetch_buffer_size", now.get("prefetch_buffer_size"))
    threads = f"grain.ReadOptions(num_threads={{}}, prefetch_buffer_size={size})"
    workers = ".mp_prefetch(grain.MultiprocessingOptions(num_workers={}))"
    return [
        ("threads", "num_threads", room, threads),
        ("waiting-threads", "num_threads", room, threads),
        ("processes", "worker_count", {}, "grain.DataLoader(..., worker_count={})"),
        ("processes", _ADDED_WORKERS, {}, workers),
    ]


def _mark_flags_parsed() -> None:
    """Grain reads absl flags, which raises unless the program has parsed a command line."""
    flags = sys.modules.get("absl.flags")
    if flags and not flags.FLAGS.is_parsed():
        flags.FLAGS.mark_as_parsed()


def _iterable(pipeline: Any) -> Any:
    """Iterating a MapDataset makes this conversion, with the default read options."""
    return pipeline.to_iter_dataset() if isinstance(pipeline, grain.MapDataset) else pipeline


def _stages(stage: Any) -> Iterator[Any]:
    """From the last stage to the source. Worker processes each hold a slice of one pipeline."""
    while stage is not None:
        yield stage
        shards = getattr(stage, "_datasets", None)
        inputs = shards if isinstance(shards, list | tuple) else getattr(stage, "_parents", ())
        stage = next(iter(inputs), None)


def _path_to_reader(stage: Any) -> list[Any]:
    """The stages down to the one that holds the read options; none if workers are between."""
    path = [stage]
    while not hasattr(path[-1], "_read_options"):
        parents: Any = getattr(path[-1], "_parents", ())
        if len(parents) != 1:
            return []
        path.append(parents[0])
    return path


def _batch_size(stage: Any) -> int | None:
    if "batch" not in type(stage).__name__.lower():
        return None
    return getattr(stage, "_batch_size", getattr(stage, "batch_size", None))


ADAPTER = GrainAdapter()
