"""tf.data and TensorFlow's tensors."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import tensorflow as tf

from ...errors import UsageError
from ...profile import Profile, Tunable
from ...settings import Settings
from ...spans import Activity
from ..loader import Adapter, Batching, Check, Description, Layout
from . import record_check, sizes
from . import settings as dataset_settings
from .cache_files import sparing_files
from .graph import origins
from .graph.plan import CANNOT_OPEN
from .op_events import profiler_events
from .profiler.profile import KIND, profile
from .tuning import tunables


class TensorFlowAdapter(Adapter):
    def owns(self, pipeline: Any) -> bool:
        return isinstance(pipeline, tf.data.Dataset)

    def describe(self, pipeline: Any) -> Description:
        if not tf.executing_eagerly():
            raise UsageError(
                "A tf.data Dataset can be iterated only with eager execution on. Leave it on, "
                "or name a generator that yields the result of each session call."
            )
        cardinality = int(dataset_settings.rewrite_of(pipeline).original.cardinality())
        try:
            cached = [sizes.cached_records(cache) for cache in sizes.caches(pipeline)]
        except CANNOT_OPEN:
            cached = []
        layout = Layout(
            epoch_items=cardinality if cardinality >= 0 else None,
            endless=cardinality == tf.data.INFINITE_CARDINALITY,
            caches=bool(cached),
            cached_records=None if None in cached else max(filter(None, cached), default=None),
        )
        declared = sizes.declared_batching(pipeline)
        return Description(KIND, pipeline, None if declared is None else Batching(declared), layout)

    def settings(self, pipeline: Any) -> Settings:
        return dataset_settings.read(pipeline)

    def configure(self, pipeline: Any, settings: Settings) -> Any:
        return dataset_settings.apply(pipeline, settings)

    def tunables(self, pipeline: Any) -> list[Tunable]:
        return tunables(pipeline)

    def note_origins(self) -> None:
        origins.note_origins()

    def profile(self, pipeline: Any, seconds: float) -> Profile:
        return profile(pipeline, seconds)

    def own_events(self) -> AbstractContextManager[list[Activity]]:
        return profiler_events()

    def sparing_files(self, pipeline: Any) -> Any:
        return sparing_files(pipeline)

    def for_checking(self, pipeline: Any, seed: int) -> Check | None:
        return record_check.for_checking(pipeline, seed)

    def note_randomness(self) -> Callable[[], object]:
        return record_check.note_randomness()

    def as_plain(self, value: Any) -> Any:
        if isinstance(value, (tf.SparseTensor, tf.RaggedTensor)):
            return _rows(value)
        return value.numpy() if isinstance(value, tf.Tensor) else value

    def seed(self, seed: int) -> None:
        tf.random.set_seed(seed)

    def is_asynchronous(self, value: Any) -> bool:
        return isinstance(value, tf.Tensor) and "CPU" not in value.device

    def wait(self, value: Any) -> None:
        tf.test.experimental.sync_devices()

    def size_bytes(self, value: Any) -> int | None:
        return sizes.value_bytes(value)


def _rows(value: Any) -> list[Any]:
    """A list with each row's own values, whatever the other rows of its batch are."""
    if isinstance(value, tf.RaggedTensor):
        return list(value.to_list())
    indices, values = value.indices.numpy(), value.values.numpy()
    if indices.shape[1] < 2:
        return [indices, values]
    rows = [indices[:, 0] == row for row in range(int(value.dense_shape[0]))]
    return [[indices[row, 1:], values[row]] for row in rows]


ADAPTER = TensorFlowAdapter()
