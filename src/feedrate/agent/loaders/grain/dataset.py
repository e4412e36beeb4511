"""Grain's MapDataset, IterDataset and DataLoader."""

from __future__ import annotations

import copy
import dataclasses
import functools
import sys
from dataclasses import dataclass
from itertools import dropwhile
from typing import TYPE_CHECKING, Any

import grain

from ...arguments import argument, call_of
from ...errors import UsageError
from ...experiment.reach import Reach
from ...items.counts import Batching
from ...profile import Rewrite, Tunable, TunableKind
from ...settings import Settings, whole_number
from ...user_code import frames, made_at, package_of
from ..in_job import InJob
from ..loader import Layout, Loader
from .stages import STAGES, batch_sizes

if TYPE_CHECKING:
    from ...hook.wrappers import Found, Hook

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
# What calls the function that a thread or a worker was given.
_STARTERS = ("threading", "concurrent", "multiprocessing")


class GrainLoader(Loader):
    kind = "Grain"
    classes = (grain.MapDataset, grain.IterDataset, grain.DataLoader)
    stages = STAGES

    def batching(self, pipeline: Any) -> Batching | None:
        sizes = batch_sizes(pipeline)
        return None if sizes is None else Batching(sizes)

    def layout(self, pipeline: Any) -> Layout:
        length = len(pipeline) if isinstance(pipeline, grain.MapDataset) else None
        endless = length == sys.maxsize
        return Layout(epoch_items=None if endless else length, endless=endless)

    def settings(self, pipeline: Any) -> Settings:
        try:
            if isinstance(pipeline, grain.DataLoader):
                return _loader_settings(pipeline)
            _, workers, inner = _taken_apart(pipeline)
        except _MOVED:
            return {}
        reading = _read_settings(inner[-1]) if inner else {}
        return {_WORKERS: workers.count, **reading} if inner or workers.count else {}

    def risks(self, pipeline: Any) -> dict[str, TunableKind]:
        return {"num_threads": "threads"}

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
        # The stages whose calls take the read options, and would be followed by the workers.
        reader, last = pipeline, None
        if now and not isinstance(pipeline, grain.DataLoader):
            outer, workers, inner = _taken_apart(pipeline)
            lines["num_threads"] = made_at(inner[-1]) if inner else None
            lines[_WORKERS] = made_at(outer[-1]._parents[0]) if outer else None
            is_written = not isinstance(pipeline, grain.MapDataset)
            reader = inner[-1] if inner and is_written else None
            last = pipeline if is_written and not workers.count else None

        def rewrites(name: str, code: str) -> tuple[Rewrite, ...]:
            if name == "num_threads" and (options := argument(reader, "read_options")):
                return (Rewrite("argument", options, code),)
            call = call_of(last) if name == _WORKERS else None
            return (Rewrite("stage", call, code),) if call else ()

        return [
            Tunable(
                kind=kind,
                setting=name,
                now=now[name],
                also=also,
                code=code,
                where=lines.get(name),
                argument=argument(pipeline, name) if name in _LOADER_WORKERS else None,
                rewrites=rewrites(name, code),
            )
            for kind, name, also, code in _tunables(now)
            if name in now
        ]

    def for_trial(self, pipeline: Any) -> Any:
        # Grain reads absl flags, which raises unless the program has parsed a command line.
        flags = sys.modules.get("absl.flags")
        if flags and not flags.FLAGS.is_parsed():
            flags.FLAGS.mark_as_parsed()
        return pipeline

    def watched_settings(self, pipeline: Any) -> Settings:
        return {}

    def watched_tunables(self, pipeline: Any) -> list[Tunable]:
        """A MapDataset has its settings only once a further stage is made of it."""
        return [] if isinstance(pipeline, grain.MapDataset) else self.tunables(pipeline)

    def in_job(self, pipeline: Any) -> InJob:
        return _JobPipeline(pipeline)

    def watch(self, hook: Hook) -> None:
        """Each class has methods of its own, which are wrapped when the first of it is made."""

        def note_class(pipeline: Any, *_: Any) -> None:
            if kind := _grains_own(type(pipeline), "__iter__"):
                hook.watch_opening(kind, recognise, adopt)

        def recognise(pipeline: Any) -> Found:
            if not _is_last_stage():
                return None
            # Grain puts this behind a class of the user's.
            is_added = type(pipeline).__name__ == "_OutputIterDataset"
            return hook.watched(pipeline._parent if is_added else pipeline)

        def adopt(iterator: Any) -> None:
            if kind := _grains_own(type(iterator), "__next__"):
                hook.watch_fetch(kind)
            else:
                reason = "its last stage is an iterator class of the script's own"
                hook.not_observed(f"{reason}. Loop over feedrate.watch(dataset)")

        for base in self.classes:
            hook.after(base, "__init__", note_class)


LOADER = GrainLoader()


class _JobPipeline(InJob):
    """Its threads share the GIL with the step, so a candidate's have to as well."""

    has_threads = gives_fresh_items = True
    takes_turns = False

    def epoch_items(self) -> int | None:
        return LOADER.layout(self.pipeline).epoch_items

    def roots(self, iterator: Any) -> list[Any]:
        return [self.pipeline]

    def why_no_copies(self) -> str | None:
        is_shared = Reach([self.pipeline]).sources(users_only=True)
        return "a copy would read one of its iterators too" if is_shared else None

    def why_not_adopted(self, settings: Settings) -> str | None:
        if settings.keys() & {_WORKERS, "worker_count"}:
            return "the script as it is written could not load a checkpoint of other workers"
        return None


def _grains_own(kind: type, method: str) -> type | None:
    """The user's classes are left alone, since Grain pickles them whole for its workers."""
    definer = next((base for base in kind.__mro__ if method in vars(base)), object)
    return definer if definer.__module__.startswith("grain.") else None


def _is_last_stage() -> bool:
    """Grain iterates each stage for the next, in threads and workers too."""
    callers = list(dropwhile(lambda package: package == "grain", map(package_of, frames())))
    return bool(callers) and callers[0] not in _STARTERS and "grain" not in callers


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
        if found := _workers_of(stage):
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


@dataclass(frozen=True)
class Workers:
    """The arguments of an `mp_prefetch`, read back so that it can be made again with others."""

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


def _workers_of(stage: Any) -> Workers | None:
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
