"""TensorFlow's tensors and its global seed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ... import surroundings
from ..framework import Framework


class TensorFlow(Framework):
    def is_asynchronous(self, value: Any) -> bool:
        return isinstance(value, tf.Tensor) and "CPU" not in value.device

    def wait(self, value: Any) -> None:
        tf.test.experimental.sync_devices()

    def catch_up(self) -> bool:
        if is_in_use := surroundings.asynchronous_device() == "GPU":
            tf.test.experimental.sync_devices()
        return is_in_use

    def size_bytes(self, value: Any) -> int | None:
        if isinstance(value, (tf.SparseTensor, tf.RaggedTensor)):
            return sum(map(_dense_bytes, tf.nest.flatten(value, expand_composites=True)))
        return _dense_bytes(value) if isinstance(value, tf.Tensor) else None

    def as_plain(self, value: Any) -> Any:
        if isinstance(value, (tf.SparseTensor, tf.RaggedTensor)):
            return _rows(value)
        return value.numpy() if isinstance(value, tf.Tensor) else value

    def seed(self, seed: int) -> None:
        tf.random.set_seed(seed)

    def note_randomness(self) -> Callable[[], object]:
        from tensorflow.python.eager import context

        seed = context.global_seed()
        return lambda: context.set_global_seed(seed)


FRAMEWORK = TensorFlow()


def _dense_bytes(tensor: Any) -> int:
    if tensor.dtype != tf.string:
        return int(tensor.shape.num_elements() * tensor.dtype.size)
    strings = tensor.numpy()
    return len(strings) if isinstance(strings, bytes) else sum(map(len, strings.flat))


def _rows(value: Any) -> list[Any]:
    """A list with each row's own values, whatever the other rows of its batch are."""
    if isinstance(value, tf.RaggedTensor):
        return list(value.to_list())
    indices, values = value.indices.numpy(), value.values.numpy()
    if indices.shape[1] < 2:
        return [indices, values]
    rows = [indices[:, 0] == row for row in range(int(value.dense_shape[0]))]
    return [[indices[row, 1:], values[row]] for row in rows]
