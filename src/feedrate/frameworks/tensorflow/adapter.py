"""tf.data and TensorFlow's tensors."""

import math
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from feedrate.errors import UsageError
from feedrate.frameworks.adapter import Adapter, Batching, Description
from feedrate.frameworks.tensorflow import settings as dataset_settings
from feedrate.model.case import Settings
from feedrate.model.messages import Layout


class TensorFlowAdapter(Adapter):
    def owns(self, pipeline: Any) -> bool:
        return isinstance(pipeline, tf.data.Dataset)

    def describe(self, pipeline: Any) -> Description:
        if not tf.executing_eagerly():
            raise UsageError(
                "A tf.data Dataset can be iterated only with eager execution on. Leave it on, "
                "or name a generator that yields the result of each session call."
            )
        cardinality = int(pipeline.cardinality())
        cached = [_cached_records(cache) for cache in _caches(_unwrapped(pipeline))]
        layout = Layout(
            epoch_items=cardinality if cardinality >= 0 else None,
            endless=cardinality == tf.data.INFINITE_CARDINALITY,
            caches=bool(cached),
            cached_records=None if None in cached else max(filter(None, cached), default=None),
        )
        return Description(
            "tf.data", pipeline, Batching(_batch_sizes(_unwrapped(pipeline))), layout
        )

    def settings(self, pipeline: Any) -> Settings:
        return dataset_settings.read(pipeline)

    def configure(self, pipeline: Any, settings: Settings) -> Any:
        return dataset_settings.apply(pipeline, settings)

    def is_asynchronous(self, value: Any) -> bool:
        return isinstance(value, tf.Tensor) and "CPU" not in value.device

    def wait(self, value: Any) -> None:
        tf.test.experimental.sync_devices()

    def size_bytes(self, value: Any) -> int | None:
        if isinstance(value, tf.SparseTensor | tf.RaggedTensor):
            return sum(map(_dense_bytes, tf.nest.flatten(value, expand_composites=True)))
        return _dense_bytes(value) if isinstance(value, tf.Tensor) else None


def _dense_bytes(tensor: Any) -> int:
    if tensor.dtype != tf.string:
        return int(tensor.shape.num_elements() * tensor.dtype.size)
    strings = tensor.numpy()
    return len(strings) if isinstance(strings, bytes) else sum(map(len, strings.flat))


def _unwrapped(stage: Any) -> Any:
    """A rewritten copy is one opaque stage, which remembers the pipeline that it came from."""
    return getattr(stage, dataset_settings.ORIGINAL, stage)


def _data_inputs(stage: Any) -> list[Any]:
    """A stage's inputs, without the selector that `sample_from_datasets` draws from."""
    return [_unwrapped(each) for each in getattr(stage, "_data_inputs", None) or stage._inputs()]


def _caches(stage: Any) -> Iterator[Any]:
    if "Cache" in type(stage).__name__:
        yield stage
    for each in _data_inputs(stage):
        yield from _caches(each)


def _cached_records(cache: Any) -> int | None:
    sizes, cardinality = _batch_sizes(cache), int(cache.cardinality())
    known = [size for size in sizes if size is not None]
    return cardinality * math.prod(known) if cardinality >= 0 and known == list(sizes) else None


def _batch_sizes(stage: Any) -> tuple[int | None, ...]:
    """The sizes of the batching still in force after a stage, outermost first."""
    # Of zipped inputs, such as a counter beside the batches, the batched one holds the records.
    below = max(map(_batch_sizes, _data_inputs(stage)), key=len, default=())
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
    ops = [op for op in _inner_ops(stage) if "dataset" in op and "batch" in op]
    return sum("unbatch" not in op for op in ops) > sum("unbatch" in op for op in ops)


def _flattens(stage: Any) -> bool:
    return any(op in ("tensorslicedataset", "unbatchdataset") for op in _inner_ops(stage))


ADAPTER = TensorFlowAdapter()
