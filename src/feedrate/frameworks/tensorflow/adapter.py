"""tf.data and TensorFlow's tensors."""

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
        layout = Layout(
            epoch_items=cardinality if cardinality >= 0 else None,
            endless=cardinality == tf.data.INFINITE_CARDINALITY,
            caches=any("Cache" in type(stage).__name__ for stage in _stages(pipeline)),
        )
        return Description("tf.data", pipeline, Batching(_batch_sizes(pipeline)), layout)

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


def _stages(dataset: Any) -> Iterator[Any]:
    """The stages from the last to the source, along each stage's first input."""
    while dataset is not None:
        # A rewritten copy is one opaque stage, which remembers the pipeline that it came from.
        dataset = getattr(dataset, dataset_settings.ORIGINAL, dataset)
        yield dataset
        dataset = next(iter(dataset._inputs()), None)


def _batch_sizes(dataset: Any) -> tuple[int | None, ...]:
    sizes: list[int | None] = []
    unbatched = 0
    for stage in _stages(dataset):
        name = type(stage).__name__.lower()
        if "unbatch" in name:
            unbatched += 1
        elif "rebatch" in name:
            sizes.append(None)
            unbatched += 1
        elif "batch" in name or _batches_inside(stage):
            if unbatched:
                unbatched -= 1
            else:
                size = getattr(stage, "_batch_size", getattr(stage, "_batch_size_t", None))
                sizes.append(None if size is None else int(size))
        elif _flattens(stage):
            # What was batched before this stage has been taken apart by its function.
            break
    return tuple(sizes)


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
