"""A dataset through the queues of TensorFlow 1, and a trace of them."""

import re
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from typing import Any

import tensorflow as tf

from feedrate.agent.profiler.trace_task import SpanLog
from feedrate.agent.spans import Activity
from feedrate.datasets.columns import Array
from feedrate.datasets.engines.tensorflow import example_parser
from feedrate.datasets.engines.tensorflow.feature_spec import Features
from feedrate.datasets.engines.tensorflow.step_stats import TracedSteps
from feedrate.datasets.engines.tensorflow.tensors import Columns
from feedrate.datasets.format import Dataset
from feedrate.datasets.options import ReadOptions, Shuffling
from feedrate.datasets.reader import Reader

v1 = tf.compat.v1


class QueueGraph:
    """Runs a graph's queue runners, and fetches its output with one session call an item.

    The graph is its own, so eager execution can stay on in the rest of the process.
    """

    def __init__(self, build: Callable[[], Any]) -> None:
        self._graph = v1.Graph()
        with self._graph.as_default():
            self._output = build()
            self._runners = v1.get_collection(v1.GraphKeys.QUEUE_RUNNERS)
            self._initialise = v1.local_variables_initializer()
            self._sizes: dict[str, list[Any]] = {}
            for runner in self._runners:
                self._sizes.setdefault(_queue_name(runner.queue), []).append(runner.queue.size())
        self._graph.finalize()
        self._session: Any = None

    def epoch(self) -> Generator[Any, None, None]:
        """A closed queue cannot be opened again, so each epoch has a new session."""
        coordinator = v1.train.Coordinator()
        # Not the session's own `with`, which would leave the caller in graph mode at each yield.
        with closing(v1.Session(graph=self._graph)) as session:
            session.run(self._initialise)
            for runner in self._runners:
                runner.create_threads(session, coordinator, daemon=True, start=True)
            self._session = session
            try:
                while True:
                    yield self.fetch(session, self._output)
            except tf.errors.OutOfRangeError:
                pass
            finally:
                self._session = None
                coordinator.request_stop()
                # A runner's failure looks like the end of the data, until this raises it.
                coordinator.join()

    def fetch(self, session: Any, output: Any) -> Any:
        return session.run(output)

    def depths(self) -> dict[str, int]:
        if self._session is None or not self._sizes:
            return {}
        return {name: int(sum(sizes)) for name, sizes in self._session.run(self._sizes).items()}


def _queue_name(queue: Any) -> str:
    if isinstance(queue, tf.queue.RandomShuffleQueue):
        return "shuffle"
    return "padding" if isinstance(queue, tf.queue.PaddingFIFOQueue) else "filenames"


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
            return example_parser.parse(
                serialized if options.batch_size else serialized[0], features
            )

        self._dataset = dataset
        self._graph = QueueGraph(build)

    def epoch(self) -> Iterator[Any]:
        try:
            yield from self._graph.epoch()
        except tf.errors.OpError as error:
            raise example_parser.explained(error, self._dataset) from None

    def records(self, batch: dict[str, Any]) -> int:
        return example_parser.batch_records(batch)

    def depths(self) -> dict[str, int]:
        return self._graph.depths()


def _reads(dataset: Dataset, options: ReadOptions, read_up_to: int) -> list[Any]:
    reads = []
    shard = dataset.parts()[options.shard_index :: options.shard_count]
    for compression, kind in example_parser.COMPRESSION_TYPES.items():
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
        return example_parser.batch_records(batch)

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


@contextmanager
def traced_queues(log: SpanLog) -> Iterator[list[Activity]]:
    """Every step with FULL_TRACE. That leaves out the queue runners, so their calls are timed."""
    steps = TracedSteps()

    def timed_callables(make: Any) -> Any:
        def make_callable(session: Any, op: Any, *args: Any, **kwargs: Any) -> Any:
            # Each epoch starts new threads, which would each get a row.
            threading.current_thread().name = op.name
            queue = re.sub(r"_\d+$", "", op.inputs[0].op.name.partition("/")[0])
            return log.timed(f"fill {queue}", make(session, op, *args, **kwargs))

        return make_callable

    log.patch(QueueGraph, "fetch", lambda _: lambda _, session, output: steps.run(session, output))
    log.patch(v1.Session, "make_callable", timed_callables)
    parts: list[Activity] = []
    yield parts
    parts.append(steps.activity())
