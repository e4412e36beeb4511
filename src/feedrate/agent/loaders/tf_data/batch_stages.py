"""How many records a tf.data pipeline's items hold, and what it caches."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from .op_graph import CANNOT_OPEN
from .stage_settings import rewrite_of


def _data_inputs(stage: Any) -> list[Any]:
    """A stage's inputs, without the selector that `sample_from_datasets` draws from."""
    return list(getattr(stage, "_data_inputs", None) or stage._inputs())


def caches(dataset: Any) -> Iterator[Any]:
    """Each cache or snapshot. For a cache that a setting added, the stage that it holds."""
    rewrite = rewrite_of(dataset)
    if rewrite.cached is not None:
        yield rewrite.cached
    if any(word in type(rewrite.original).__name__ for word in ("Cache", "Snapshot")):
        yield rewrite.original
    for each in _data_inputs(rewrite.original):
        yield from caches(each)


def may_write_files(dataset: Any) -> bool:
    stage = rewrite_of(dataset).original
    name = type(stage).__name__
    try:
        return (
            "Snapshot" in name
            or ("Cache" in name and bool(stage._filename.numpy()))
            or any(op.startswith(("cachedataset", "snapshotdataset")) for op in _inner_ops(stage))
            or any(map(may_write_files, stage._inputs()))
        )
    except CANNOT_OPEN:
        return True  # which leaves it to the serialised graph to tell


def cached_records(cache: Any) -> int | None:
    sizes, cardinality = batch_sizes(cache), int(cache.cardinality())
    known = [size for size in sizes if size is not None]
    return cardinality * math.prod(known) if cardinality >= 0 and known == list(sizes) else None


def declared_batching(dataset: Any) -> tuple[int | None, ...] | None:
    """None if the stages cannot be walked, or do not say."""
    try:
        sizes = batch_sizes(dataset)
        return None if not sizes and _comes_ready_made(dataset) else sizes
    except (*CANNOT_OPEN, RecursionError):
        return None


def _comes_ready_made(dataset: Any) -> bool:
    """Whether its elements may be batches that no stage has made.

    A generator's may be, and those that Keras gathers from arrays are. Both use `from_tensors`.
    """
    stage = rewrite_of(dataset).original
    name = type(stage).__name__.strip("_")
    if "Unbatch" in name or _flattens(stage):
        return False
    return name == "TensorDataset" or any(map(_comes_ready_made, _data_inputs(stage)))


def batch_sizes(dataset: Any) -> tuple[int | None, ...]:
    """The sizes of the batching still in force after a stage, outermost first."""
    stage = rewrite_of(dataset).original
    # Of zipped inputs, such as a counter beside the batches, the batched one holds the records.
    below = max(map(batch_sizes, _data_inputs(stage)), key=len, default=())
    name = type(stage).__name__.lower()
    if "unbatch" in name:
        return below[1:]
    if "rebatch" in name:
        return (None, *below[1:])
    if "batch" in name or _batches_inside(stage):
        size = getattr(stage, "_batch_size", getattr(stage, "_batch_size_t", None))
        return (None if size is None else int(size), *below)
    return below[1:] if _flattens(stage) else below


def _inner_ops(stage: Any) -> list[str]:
    return [
        op.type.lower()
        for each in stage._functions()
        for op in each.function.graph.get_operations()
    ]


def _batches_inside(stage: Any) -> bool:
    """Whether an interleave or a group-by-window batches within its function."""
    window = next(iter(stage._inputs()), None)
    if "Window" in type(window).__name__ and int(getattr(window, "_shift", 0)) < int(
        getattr(window, "_size", 0)
    ):
        return False  # a sliding window over a series is one record
    ops = [op for op in _inner_ops(stage) if "dataset" in op and "batch" in op]
    return sum("unbatch" not in op for op in ops) > sum("unbatch" in op for op in ops)


def _flattens(stage: Any) -> bool:
    return any(op in ("tensorslicedataset", "unbatchdataset") for op in _inner_ops(stage))
