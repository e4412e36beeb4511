"""A dataset through the queues of TensorFlow 1."""

from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

import tensorflow as tf

from feedrate.datasets.base import Dataset
from feedrate.datasets.engines.tensorflow import parsing
from feedrate.datasets.engines.tensorflow.columns import Columns
from feedrate.datasets.engines.tensorflow.features import Features, Shuffling
from feedrate.datasets.engines.tensorflow.sessions import QueueGraph
from feedrate.datasets.options import ReadOptions
from feedrate.datasets.ragged import Array
from feedrate.datasets.reader import Reader

v1 = tf.compat.v1


class RecordQueue:
    """A filename queue, a reader, `shuffle_batch` and `parse_example`."""

    def __init__(
        self,
        dataset: Dataset,
        options: ReadOptions,
        features: Features | None,
        shuffling: Shuffling,
        read_up_to: int,
    ) -> None:
        def build() -> Any:
            reads = _reads(dataset, options, read_up_to)
            # One thread for each entry. A reader takes only one kind of compression.
            threads = [[reads[n % len(reads)]] for n in range(max(options.workers, len(reads)))]
            serialized = v1.train.shuffle_batch_join(
                threads,
                options.batch_size or 1,
                shuffling.capacity,
                shuffling.min_after_dequeue,
                seed=options.seed,
                enqueue_many=read_up_to > 1,
                allow_smaller_final_batch=True,
            )
            return parsing.parse(serialized if options.batch_size else serialized[0], features)

        self._dataset = dataset
        self._graph = QueueGraph(build)

    def epoch(self) -> Iterator[Any]:
        try:
            yield from self._graph.epoch()
        except tf.errors.OpError as error:
            raise parsing.explained(error, self._dataset) from None

    def records(self, batch: dict[str, Any]) -> int:
        return parsing.batch_records(batch)

    def depths(self) -> dict[str, int]:
        return self._graph.depths()


def _reads(dataset: Dataset, options: ReadOptions, read_up_to: int) -> list[Any]:
    reads = []
    shard = dataset.parts()[options.shard_index :: options.shard_count]
    for compression, kind in parsing.COMPRESSION_TYPES.items():
        if paths := [file.path for file in shard if file.compression == compression]:
            names = v1.train.string_input_producer(
                paths, num_epochs=1, shuffle=options.shuffle_files, seed=options.seed
            )
            reader = v1.TFRecordReader(options=tf.io.TFRecordOptions(kind))
            read = reader.read_up_to(names, read_up_to) if read_up_to > 1 else reader.read(names)
            reads.append(read[1])
    return reads


class ReaderQueue:
    """The native reader's records, through a random shuffle queue.

    The reader's own batch size is how many records each callback enqueues.
    """

    def __init__(self, reader: Reader, shuffling: Shuffling, batch_size: int | None) -> None:
        self._columns = Columns(reader)
        self._batches: Generator[list[Array], None, None] | None = None
        self._graph = QueueGraph(lambda: self._build(shuffling, batch_size))

    def epoch(self) -> Iterator[Any]:
        with closing(self._columns.epoch()) as self._batches:
            try:
                yield from self._graph.epoch()
            except tf.errors.OpError as error:
                raise self._columns.failure or error from None

    def records(self, batch: dict[str, Any]) -> int:
        return parsing.batch_records(batch)

    def depths(self) -> dict[str, int]:
        return {**self._columns.reader.queue_depths(), **self._graph.depths()}

    def _next(self) -> list[Array]:
        assert self._batches is not None
        # TensorFlow takes StopIteration for the end of the data, and closes the queue.
        return next(self._batches)

    def _build(self, shuffling: Shuffling, batch_size: int | None) -> dict[str, Any]:
        slots = self._columns.slots
        dtypes = [tf.as_dtype(slot.dtype) for slot in slots]
        is_padded = any(None in slot.shape for slot in slots)
        queue = tf.queue.RandomShuffleQueue(
            shuffling.capacity,
            shuffling.min_after_dequeue,
            dtypes,
            shapes=None if is_padded else [slot.shape for slot in slots],
            seed=self._columns.reader.options.seed,
        )
        enqueue = queue.enqueue_many(v1.py_func(self._next, [], dtypes))
        v1.train.add_queue_runner(v1.train.QueueRunner(queue, [enqueue]))
        in_one_step = batch_size is not None and not is_padded
        values = tf.nest.flatten(
            queue.dequeue_up_to(batch_size) if in_one_step else queue.dequeue()
        )
        if batch_size and is_padded:
            # A shuffle queue can stack only values of one shape, so a second queue pads them.
            shapes = [slot.shape for slot in slots]
            padding = tf.queue.PaddingFIFOQueue(2 * batch_size, dtypes, shapes)
            v1.train.add_queue_runner(v1.train.QueueRunner(padding, [padding.enqueue(values)]))
            values = tf.nest.flatten(padding.dequeue_up_to(batch_size))
        return {slot.name: value for slot, value in zip(slots, values, strict=True)}
