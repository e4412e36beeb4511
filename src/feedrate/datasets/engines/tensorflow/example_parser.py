"""TensorFlow's own parser for TFRecords, and what its errors mean."""

from typing import Any

import tensorflow as tf

from feedrate.agent.errors import StorageError, UnsupportedError, UsageError
from feedrate.datasets.engines.tensorflow.feature_spec import Features
from feedrate.datasets.format import Dataset, survey
from feedrate.datasets.formats.tfrecord.examples import STEPS_SUFFIX
from feedrate.datasets.formats.tfrecord.tfrecord_dataset import RAW_FIELD
from feedrate.model.dataset import Field

COMPRESSION_TYPES = {"none": "", "gzip": "GZIP", "zlib": "ZLIB"}

_DTYPES = {"float32": tf.float32, "int64": tf.int64}
_STORAGE_ERRORS = (
    tf.errors.NotFoundError,
    tf.errors.PermissionDeniedError,
    tf.errors.UnavailableError,
)


def parse(serialized: Any, features: Features | None) -> dict[str, Any]:
    """One record, or a batch of them."""
    if features is None:
        return {RAW_FIELD: serialized}
    is_batch = serialized.shape.rank == 1
    context = {field.name: _feature(field) for field in features.context}
    if not features.sequences:
        parser = tf.io.parse_example if is_batch else tf.io.parse_single_example
        return dict(parser(serialized, context))
    names = {_key(field.name): field for field in features.sequences}
    lists = {key: _feature(field) for key, field in names.items()}
    parser = tf.io.parse_sequence_example if is_batch else tf.io.parse_single_sequence_example
    parsed, steps, *_ = parser(serialized, context, lists)
    return {**parsed, **{field.name: steps[key] for key, field in names.items()}}


def _key(name: str) -> str:
    return name.removesuffix(STEPS_SUFFIX)


def _feature(field: Field) -> Any:
    dtype = _DTYPES.get(field.type, tf.string)
    if field.shape is None:
        return tf.io.VarLenFeature(dtype)
    return tf.io.FixedLenFeature(field.shape, dtype)


def batch_records(batch: dict[str, Any]) -> int:
    """Of tensors, or of the values that a session returns for them."""
    for value in batch.values():
        if not hasattr(value, "dense_shape"):
            return len(value)
    shape = value.dense_shape
    return int(shape.numpy()[0] if isinstance(shape, tf.Tensor) else shape[0])


def explained(error: Any, dataset: Dataset) -> Exception:
    """TensorFlow names neither the file nor the record. The native reader raises what does."""
    records = survey(dataset, verify=True).records
    detail = " ".join(str(error.message).split())[:300]
    if isinstance(error, tf.errors.InvalidArgumentError):
        return UsageError(
            "A later record does not fit the features that were inferred from the first ones. "
            f"Infer them from all with --set infer_records={records}. TensorFlow said: {detail}"
        )
    if isinstance(error, tf.errors.DataLossError):
        return UnsupportedError(
            f"TensorFlow cannot read {dataset.found.name}, though the engine native can: {detail}"
        )
    if isinstance(error, _STORAGE_ERRORS):
        return StorageError.reading(dataset.found.name, f"TensorFlow said: {detail}")
    return RuntimeError(f"TensorFlow failed: {detail}")
