"""Grain's MapDataset, IterDataset and DataLoader."""

from __future__ import annotations

import copy
import dataclasses
import sys
from typing import Any

import grain

from ...profile import Tunable, TunableKind
from ...settings import Settings, whole_number
from ...user_code import made_at
from ..loader import Adapter, Batching, Description, Layout
from .stages import batch_sizes
from .workers import Workers, workers_of

_READ_SETTINGS = ("num_threads", "prefetch_buffer_size")
# What `mp_prefetch` takes. It is added to a dataset that has none.
_WORKERS = "num_workers"
# A DataLoader's arguments, and what its MultiprocessingOptions call them.
_LOADER_WORKERS = {"worker_count": "num_workers", "worker_buffer_size": "per_worker_buffer_size"}
_LOADER_PARTS = ("data_source", "sampler", "operations", "shard_options")
# What a private attribute that has moved looks like. The pipeline then has no settings.
_MOVED = (AttributeError, LookupError, TypeError, ValueError)
# The most threads that a diagnosis tries.
_ROOM_FOR_THREADS = 64


class GrainAdapter(Adapter):
    def owns(self, pipeline: Any) -> bool:
        return isinstance(pipeline, (grain.MapDataset, grain.IterDataset, grain.DataLoader))

    def describe(self, pipeline: Any) -> Description:
        _mark_flags_parsed()
        length = len(pipeline) if isinstance(pipeline, grain.MapDataset) else None
        endless = length == sys.maxsize
        layout = Layout(epoch_items=None if endless else length, endless=endless)
        sizes = batch_sizes(pipeline)
        return Description("Grain", pipeline, None if sizes is None else Batching(sizes), layout)

    def settings(self, pipeline: Any) -> Settings:
        try:
            if isinstance(pipeline, grain.DataLoader):
                return _loader_settings(pipeline)
            _, workers, inner = _taken_apart(pipeline)
        except _MOVED:
            return {}
        reading = _read_settings(inner[-1]) if inner else {}
        return {_WORKERS: workers.count, **reading} if inner or workers.count else {}

    def configure(self, pipeline: Any, settings: Settings) -> Any:
        if not (now := self.settings(pipeline)):
            return copy.copy(pipeline)
        numbers = {name: whole_number(name, each, 0) for name, each in (now | settings).items()}
        if isinstance(pipeline, grain.DataLoader):
            return grain.DataLoader(
                **{name: getattr(pipeline, f"_{name}") for name in _LOADER_PARTS},
                **{name: numbers[name] for name in _LOADER_WORKERS},
                read_options=_read_options(pipeline, numbers),
            )
        outer, workers, inner = _taken_apart(pipeline)
        copies = [copy.copy(stage) for stage in inner or [workers.dataset]]
        if inner:
            copies[-1]._read_options = _read_options(inner[-1], numbers)
        changed = workers.around(_joined(copies), numbers[_WORKERS])
        return _joined([*map(copy.copy, outer), changed])

    def tunables(self, pipeline: Any) -> list[Tunable]:
        now = self.settings(pipeline)
        lines: dict[str, str | None] = {}
        if now and not isinstance(pipeline, grain.DataLoader):
            outer, _, inner = _taken_apart(pipeline)
            lines["num_threads"] = made_at(inner[-1]) if inner else None
            lines[_WORKERS] = made_at(outer[-1]._parents[0]) if outer else None
        return [
            Tunable(
                kind=kind, setting=name, now=now[name], also=also, code=code, where=lines.get(name)
            )
            for kind, name, also, code in _tunables(now)
            if name in now
        ]


def _tunables(now: Settings) -> list[tuple[TunableKind, str, Settings, str]]:
    # Grain runs no more threads than its buffer has room for.
    has_room = int(now.get("prefetch_buffer_size") or 0) >= _ROOM_FOR_THREADS
    room: Settings = {} if has_room else {"prefetch_buffer_size": _ROOM_FOR_THREADS}
    size = room.get("prefetch_buffer_size", now.get("prefetch_buffer_size"))
    threads = f"grain.ReadOptions(num_threads={{}}, prefetch_buffer_size={size})"
    workers = ".mp_prefetch(grain.MultiprocessingOptions(num_workers={}))"
    if now.get(_WORKERS):
        workers = "grain.MultiprocessingOptions(..., num_workers={})"
    return [
        ("threads", "num_threads", room, threads),
        ("waiting-threads", "num_threads", room, threads),
        ("processes", "worker_count", {}, "grain.DataLoader(..., worker_count={})"),
        ("processes", _WORKERS, {}, workers),
    ]


def _mark_flags_parsed() -> None:
    """Grain reads absl flags, which raises unless the program has parsed a command line."""
    flags = sys.modules.get("absl.flags")
    if flags and not flags.FLAGS.is_parsed():
        flags.FLAGS.mark_as_parsed()


def _loader_settings(loader: Any) -> Settings:
    if not all(hasattr(loader, f"_{name}") for name in _LOADER_PARTS):
        return {}
    workers = loader.multiprocessing_options
    found = {name: getattr(workers, own) for name, own in _LOADER_WORKERS.items()}
    return found | _read_settings(loader)


def _read_settings(reader: Any) -> Settings:
    options = reader._read_options or grain.ReadOptions()
    return {name: getattr(options, name) for name in _READ_SETTINGS}


def _read_options(reader: Any, numbers: dict[str, int]) -> Any:
    options = reader._read_options or grain.ReadOptions()
    return dataclasses.replace(options, **{name: numbers[name] for name in _READ_SETTINGS})


def _taken_apart(dataset: Any) -> tuple[list[Any], Workers, list[Any]]:
    """The stages after the workers, the workers, and their stages down to the read options.

    Where there are no workers, they would go at the end. The last list is empty if no single
    stage holds the options.
    """
    # Iterating a MapDataset makes this conversion, with the default read options.
    last = dataset.to_iter_dataset() if isinstance(dataset, grain.MapDataset) else dataset
    outer, workers = _line_from(last), Workers(last)
    for place, stage in enumerate(outer):
        if found := workers_of(stage):
            outer, workers = outer[:place], found
            break
    else:
        outer = []
    inner = _line_from(workers.dataset)
    return outer, workers, inner if hasattr(inner[-1], "_read_options") else []


def _line_from(stage: Any) -> list[Any]:
    """Down to the stage that holds the read options, or that has not just one input."""
    line = [stage]
    while not hasattr(line[-1], "_read_options") and len(line[-1]._parents) == 1:
        line.append(line[-1]._parents[0])
    return line


def _joined(stages: list[Any]) -> Any:
    for stage, parent in zip(stages, stages[1:]):
        stage._parents = (parent,)
    return stages[0]


ADAPTER = GrainAdapter()
