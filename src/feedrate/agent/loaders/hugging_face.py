"""A Hugging Face dataset, map-style or streaming: its stages, its shards and its shuffles."""

from __future__ import annotations

import re
from types import FrameType
from typing import Any

from ..profiler.stage import FETCHING, READING, LibraryStages, Rule, Stage, always
from ..user_code import first_argument
from .kept_iterators import shallow_copy
from .loader import Loader

_READ = Stage("read rows", "read", READING + 1, FETCHING)
_FORMAT = Stage("format rows", "transform", READING + 2, FETCHING)
_DECODE = Stage("decode features", "transform", READING + 3, FETCHING)
_ROLES = {"buffer_shuffled": "shuffle", "examples": "read", "arrow": "read"}
_NAMES = {"buffer_shuffled": "shuffle", "mapped": "map", "filtered": "filter", "examples": "read"}
_DEEPEST = 100
_SHUFFLES = ("BufferShuffledExamplesIterable", "InterleavedShardsExamplesIterable")


def _step(frame: FrameType, outer: Stage | None) -> Stage | None:
    """Each step of a stream is an object that holds the one before."""
    step = first_argument(frame)
    kind = type(step).__name__
    if not kind.endswith("ExamplesIterable"):
        return None
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", kind[: -len("ExamplesIterable")]).lower()
    name = name or "examples"
    depth = 0
    while depth < _DEEPEST:
        held = getattr(step, "__dict__", {})
        step = held.get("ex_iterable") or next(iter(held.get("ex_iterables", ())), None)
        if step is None:
            break
        depth += 1
    role = _ROLES.get(name, "transform")
    return Stage(f"stream {_NAMES.get(name, name)}", role, READING + 1 + depth / 100, FETCHING)


def _unless_streaming(stage: Stage) -> Rule:
    return lambda frame, outer: None if outer and outer.name.startswith("stream ") else stage


_RULES: dict[str, dict[str, Rule]] = {
    "/datasets/arrow_dataset.py": dict.fromkeys(
        ("_getitem", "__iter__", "iter"), _unless_streaming(_READ)
    ),
    "/datasets/formatting/formatting.py": {"format_table": _unless_streaming(_FORMAT)},
    "/datasets/features/features.py": dict.fromkeys(
        ("decode_example", "decode_column", "decode_batch"), always(_DECODE)
    ),
    "/datasets/iterable_dataset.py": dict.fromkeys(("__iter__", "_iter", "_iter_arrow"), _step),
}


class HuggingFaceLoader(Loader):
    """Its datasets are read as plain iterables, or by a DataLoader, so it owns none."""

    stages = LibraryStages(rules=_RULES, maps_in=("/datasets/",))

    def shards(self, dataset: Any) -> int | None:
        return getattr(dataset, "n_shards", None) if "_ex_iterable" in vars(dataset) else None

    def unshuffled(self, pipeline: Any) -> Any:
        """The order of its shards is drawn before the workers divide them, and stays."""
        last = vars(pipeline).get("_ex_iterable")
        if last is None or (plain := _without_shuffles(last)) is last:
            return pipeline
        copied = shallow_copy(pipeline)
        copied._ex_iterable = plain
        return copied


def _without_shuffles(step: Any) -> Any:
    state = vars(step)
    if type(step).__name__ in _SHUFFLES:
        return _without_shuffles(step.ex_iterable)
    inputs: dict[str, Any] = {}
    if "ex_iterable" in state:
        inputs["ex_iterable"] = _without_shuffles(step.ex_iterable)
    if "ex_iterables" in state:
        inputs["ex_iterables"] = list(map(_without_shuffles, step.ex_iterables))
    if all(state[name] == own for name, own in inputs.items()):
        return step
    copied = shallow_copy(step)
    vars(copied).update(inputs)
    return copied


LOADER = HuggingFaceLoader()
