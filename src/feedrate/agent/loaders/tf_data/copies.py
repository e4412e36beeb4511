"""Copies of a pipeline that can be run for a moment, and that write no file."""

from __future__ import annotations

import glob
import math
import os
from typing import Any

import tensorflow as tf

from . import graph_rewrites, traits
from .op_graph import Plan, Stage, spec_of

# A shuffle's cost per element does not depend on its buffer, which may take minutes to fill. One
# over a list in memory fills at once, and makes the few records that are seen a fair sample.
_MOST_NAMES = 2000
# A full cache is stood in for by this many records, replayed.
CACHE_SAMPLE = 64
_REPLAYS_IF_UNKNOWN = 1000


def quick(plan: Plan) -> Plan:
    """A copy that starts at once, and whose caches are soon full."""
    copy = plan.copy()
    refuse_hidden_writers(copy)
    for stage in copy.stages:
        if traits.role(stage) == "shuffle":
            cheap = not any(traits.functions(copy, each) for each in stage.walk())
            size = int(copy.value(stage, 1)) if cheap else 1
            stage.node.input[1] = copy.constant(size if 0 < size < _MOST_NAMES else _MOST_NAMES)
        elif traits.role(stage) == "cache" and not is_stored(copy, stage):
            _sample_cache(copy, stage)
    return copy


def serial(plan: Plan) -> Plan:
    """A quick copy in which only one stage works at a time, and none is fused with another."""
    copy = quick(plan)
    for stage in copy.stages:
        graph_rewrites.make_serial(stage.node)
        if traits.kind(stage) == "prefetch":
            copy.remove(stage)
    nothing = tf.data.Options()
    nothing.autotune.enabled = False
    nothing.experimental_warm_start = False
    optimizations = nothing.experimental_optimization
    optimizations.apply_default_optimizations = False
    for name in dir(optimizations):
        if name.endswith(("_fusion", "_parallelization", "_prefetch", "_batch", "_elimination")):
            setattr(optimizations, name, False)
    copy.options = copy.options.merge(nothing)
    return copy


def is_stored(plan: Plan, cache: Stage) -> bool:
    """Whether a cache's files are complete, so that it only reads them."""
    return is_complete(cache_file(plan, cache))


def is_complete(path: str) -> bool:
    return bool(path) and os.path.exists(path + ".index") and not _locks(path)


def locks(plan: Plan) -> list[str]:
    """The files that mark caches as being written. A killed process leaves them behind."""
    caches = (each for each in plan.stages if traits.kind(each) == "cache")
    return [lock for cache in caches for lock in _locks(cache_file(plan, cache))]


def _locks(path: str) -> list[str]:
    return sorted(glob.glob(glob.escape(path) + "*.lockfile")) if path else []


def cache_file(plan: Plan, cache: Stage) -> str:
    return os.fsdecode(plan.value(cache, 1).item())


def behind_caches(plan: Plan) -> set[Stage]:
    """The stages that no longer run once the caches are full."""
    full = [each for each in plan.stages if traits.role(each) == "cache" and _fills(each)]
    return {stage for cache in full for stage in cache.inputs[0].walk()}


def elements(stage: Stage) -> int:
    """How many an epoch has, or one of tf.data's negative constants."""
    known = stage.dataset is not None
    return int(stage.dataset.cardinality() if known else tf.data.UNKNOWN_CARDINALITY)


def _fills(cache: Stage) -> bool:
    return elements(cache) != int(tf.data.INFINITE_CARDINALITY)


def _sample_cache(plan: Plan, cache: Stage) -> None:
    source = cache.inputs[0]
    plan.remove(cache)
    if not _fills(cache):
        return
    batches = [each for each in source.walk() if traits.kind(each) in ("batch", "padded_batch")]
    count = math.ceil(CACHE_SAMPLE / (int(plan.value(batches[-1], 1)) if batches else 1))
    total = elements(cache)
    replays = math.ceil(total / count) if total > 0 else _REPLAYS_IF_UNKNOWN
    replay = plan.append(
        source, lambda dataset: dataset.take(count).cache().repeat(replays), spec_of(source)
    )
    replay.key, replay.name = cache.key, cache.name


def refuse_hidden_writers(plan: Plan) -> None:
    """A cache that a function makes or captures is no stage, and so cannot be swapped."""
    groups: list[dict[str, Any]] = [plan.nodes]
    groups += [{node.name: node for node in each.node_def} for each in plan.library.function]
    for nodes in groups:
        for node in nodes.values():
            if node.op.startswith(("CacheDataset", "SnapshotDataset")):
                path = nodes.get(node.input[1].partition(":")[0])
                if path is None or path.op != "Const" or any(path.attr["value"].tensor.string_val):
                    raise ValueError("one of its functions makes a cache with a file")
