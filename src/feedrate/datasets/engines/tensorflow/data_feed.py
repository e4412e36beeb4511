"""A dataset as a tf.data pipeline."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Any

import tensorflow as tf
from msgspec.structs import replace

from feedrate.datasets.engines.tensorflow import example_parser
from feedrate.datasets.engines.tensorflow.feature_spec import Features
from feedrate.datasets.engines.tensorflow.tensors import Columns
from feedrate.datasets.format import Dataset
from feedrate.datasets.options import ReadOptions
from feedrate.datasets.reader import Reader


class RecordFeed:
    """TFRecords, read and parsed by TensorFlow alone."""

    def __init__(
        self,
        dataset: Dataset,
        options: ReadOptions,
        features: Features | None,
        *,
        parse_first: bool,
        parsers: int,
        parallel_reads: int | str,
        prefetch: int | str,
    ) -> None:
        self._dataset = dataset
        pipeline = _serialized(dataset, options, parallel_reads)
        if options.shuffle_buffer > 1:
            pipeline = pipeline.shuffle(options.shuffle_buffer, options.seed)
        if options.batch_size and not parse_first:
            pipeline = pipeline.batch(options.batch_size)
        parse = tf.autograph.experimental.do_not_convert(
            partial(example_parser.parse, features=features)
        )
        pipeline = pipeline.map(parse, num_parallel_calls=parsers if parsers > 1 else None)
        if options.batch_size and parse_first:
            pipeline = pipeline.batch(options.batch_size)
        self._pipeline = _prefetched(pipeline, prefetch)

    def epoch(self) -> Iterator[Any]:
        try:
            yield from self._pipeline
        except tf.errors.OpError as error:
            raise example_parser.explained(error, self._dataset) from None

    def records(self, batch: dict[str, Any]) -> int:
        return example_parser.batch_records(batch)

    def depths(self) -> dict[str, int]:
        """tf.data shows none of its buffers."""
        return {}


class GeneratorFeed:
    """The native reader's items, handed to tf.data."""

    def __init__(self, reader: Reader, prefetch: int | str) -> None:
        self._is_batched = reader.options.batch_size is not None
        options = replace(reader.options, batch_size=reader.options.batch_size or 1)
        self._columns = Columns(Reader(reader.dataset, options))
        first = (None,) if self._is_batched else ()
        signature = {
            slot.name: tf.TensorSpec((*first, *slot.shape), tf.as_dtype(slot.dtype))
            for slot in self._columns.slots
        }
        pipeline = tf.data.Dataset.from_generator(self._items, output_signature=signature)
        self._pipeline = _prefetched(pipeline, prefetch)

    def epoch(self) -> Iterator[Any]:
        try:
            yield from self._pipeline
        except tf.errors.OpError as error:
            raise self._columns.failure or error from None

    def records(self, batch: dict[str, Any]) -> int:
        return example_parser.batch_records(batch)

    def depths(self) -> dict[str, int]:
        return self._columns.reader.queue_depths()

    def _items(self) -> Iterator[dict[str, Any]]:
        names = [slot.name for slot in self._columns.slots]
        with closing(self._columns.epoch()) as batches:
            for arrays in batches:
                values = arrays if self._is_batched else [array[0] for array in arrays]
                yield dict(zip(names, values, strict=True))


def _serialized(dataset: Dataset, options: ReadOptions, parallel_reads: int | str) -> Any:
    shard = dataset.parts()[options.shard_index :: options.shard_count]
    paths = [file.path for file in shard]
    kinds = [example_parser.COMPRESSION_TYPES[file.compression] for file in shard]
    files = tf.data.Dataset.from_tensor_slices((paths, kinds))
    if options.shuffle_files:
        files = files.shuffle(len(paths), options.seed)

    def read(path: Any, kind: Any) -> Any:
        return tf.data.TFRecordDataset(path, kind)

    read = tf.autograph.experimental.do_not_convert(read)
    if parallel_reads == 1:
        return files.flat_map(read)
    width = None if parallel_reads == "auto" else parallel_reads
    return files.interleave(read, cycle_length=width, num_parallel_calls=width or tf.data.AUTOTUNE)


def _prefetched(pipeline: Any, prefetch: int | str) -> Any:
    if not prefetch:
        return pipeline
    return pipeline.prefetch(tf.data.AUTOTUNE if prefetch == "auto" else prefetch)
