"""The stages of a Grain pipeline: one for each node."""

from __future__ import annotations

import re
import sys
import weakref
from types import FrameType
from typing import Any

import grain

from ...patches import Patches
from ...profiler import call_tracer
from ...profiler.stage import DELIVER, READING, WHOLE, LibraryStages, Stage, hand_over
from ...profiler.state import STATE
from ...user_code import first_argument, is_users_file, label, made_at, pass_origin_on

_SHARING = ("copy_to_shm", "open_from_shm", "unlink_shm", "close_with_semaphore")
_SUFFIX = re.compile(r"(MapDataset|IterDataset|DatasetIterator|Iterator)$")
# Nodes that Grain adds for its own book-keeping.
_PLUMBING = re.compile(r"with_(options|seed)|output|data_loader_")
# The first that is part of a node's name gives its role. A MapDataset shuffles only indices.
_ROLES = {
    "window_shuffle_iterator": "shuffle",
    **dict.fromkeys(("source", "range", "reader", "record", "parquet"), "read"),
    **dict.fromkeys(("shuffle", "sampler", "slice", "reindex", "repeat", "mix"), "sample"),
    **dict.fromkeys(("prefetch", "interleave"), "buffer"),
    **dict.fromkeys(("batch", "pack"), "batch"),
    "cache": "cache",
}
_FUNCTIONS = ("_map_fn", "_filter_fn", "_transform", "_operation", "_source")
_INPUTS = ("_parents", "_map_parent", "_iter_parent", "_datasets")
_DEEPEST = 200

_stages: dict[int, tuple[Any, Stage]] = {}


def _install(patches: Patches) -> None:
    patches.after(grain.DatasetIterator, "__init__", _note_iterator)
    STATE.announcing.add("grain.")


def _stage_of(frame: FrameType, outer: Stage | None) -> Stage | None:
    node = first_argument(frame)
    key = id(node)
    if key not in _stages:
        if not {grain.MapDataset, grain.DatasetIterator} & set(type(node).__mro__):
            return None
        stages = _stages  # the module's names may be gone when the last node is
        _stages[key] = weakref.ref(node, lambda _: stages.pop(key, None)), _describe(node)
    return _stages[key][1]


STAGES = LibraryStages(
    rules={"/shared_memory_array.py": dict.fromkeys(_SHARING, hand_over)},
    node_rules=dict.fromkeys(("__getitem__", "_getitems", "__next__"), _stage_of),
    pool_tasks_in=("/grain/",),
    install=_install,
)


def batch_sizes(pipeline: Any) -> tuple[int | None, ...] | None:
    """Outermost first, or `(None,)` if none is declared. None if it cannot be opened."""
    if not any(hasattr(pipeline, name) for name in ("_operations", "_parents")):
        return None
    stages = list(reversed(getattr(pipeline, "_operations", ())))
    while pipeline is not None and len(stages) < _DEEPEST:
        stages.append(pipeline)
        # Worker processes each hold a slice of one pipeline.
        shards = getattr(pipeline, "_datasets", None)
        inputs = shards if isinstance(shards, (list, tuple)) else getattr(pipeline, "_parents", ())
        pipeline = next(iter(inputs), None)
    batches = [each for each in stages if "batch" in type(each).__name__.lower()]
    sizes, is_undone = [], False
    for each in batches:
        size = getattr(each, "_batch_size", getattr(each, "batch_size", None))
        if isinstance(size, int):
            sizes += [] if is_undone else [size]
            is_undone = type(each).__name__.startswith("Rebatch")
    return tuple(sizes) or ((None,) if batches else ())


def _note_iterator(iterator: Any, *_: Any) -> None:
    """An iterator is made by its dataset's `__iter__`, and stands for it."""
    if STATE.worker_of is not None and not STATE.is_ready and (member := STATE.working()):
        STATE.ready()
        call_tracer.attach(member)
    frame: FrameType | None = sys._getframe(1)
    while frame and (frame.f_code.co_name != "__iter__" or not frame.f_code.co_argcount):
        frame = frame.f_back
    node = first_argument(frame) if frame else None
    pass_origin_on(node, iterator)
    if (member := STATE.working()) and STATE.worker_of is None:
        if origin := made_at(node):
            STATE.note(member.loader, "fact", "made_at", origin)
        if options := getattr(node, "_read_options", None):
            ahead = options.prefetch_buffer_size if options.num_threads else 0
            STATE.note(member.loader, "fact", "elements_ahead", ahead)
        if node is not None and type(node).__name__.startswith("ProcessPrefetch"):
            STATE.note(member.loader, "fact", "items_per_worker", node._buffer_size)
            STATE.note(member.loader, "fact", "workers_restart", True)


def _describe(node: Any) -> Stage:
    kind = type(node).__name__.lstrip("_")
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", _SUFFIX.sub("", kind) or kind).lower()
    if not type(node).__module__.startswith("grain"):
        name, role = kind, "transform" if _input_of(node) is not None else "read"
    elif _PLUMBING.match(name):
        return DELIVER
    else:
        words = f"{name}_iterator" if kind.endswith("Iterator") else name
        role = next((role for word, role in _ROLES.items() if word in words), "transform")
    if (function := _function_of(node)) is not None:
        name = f"{name} {label(function)}"
    elif name == "map":
        return DELIVER  # grain.DataLoader's last step, which unwraps each record
    depth, inner = 0, node
    while (inner := _input_of(inner)) is not None and depth < _DEEPEST:
        depth += 1
    return Stage(name, role, READING + depth / 100, WHOLE, made_at(node))


def _function_of(node: Any) -> Any:
    held = vars(node)
    function = next((held[name] for name in _FUNCTIONS if held.get(name) is not None), None)
    code = getattr(function, "__code__", None)
    if code is not None and code.co_name == "<lambda>" and not is_users_file(code.co_filename):
        # grain.DataLoader wraps each operation in a function of its own.
        cells = dict(zip(code.co_freevars, getattr(function, "__closure__", None) or ()))
        function = cells["transform"].cell_contents if "transform" in cells else None
    return getattr(function, "__self__", function) if hasattr(function, "__func__") else function


def _input_of(node: Any) -> Any:
    for name in _INPUTS:
        held = getattr(node, "__dict__", {}).get(name)
        if isinstance(held, (list, tuple)):
            held = held[0] if held else None
        if held is not None:
            return held
    return None
