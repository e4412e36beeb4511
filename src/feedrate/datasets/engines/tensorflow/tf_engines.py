"""The settings of the engines tf-data and tf-queue. Importing this does not import TensorFlow.

Each comes in two forms. TensorFlow reads TFRecords itself, and is fed any other format by the
native reader.
"""

from contextlib import AbstractContextManager
from typing import ClassVar, Literal, TypeVar

from msgspec.structs import replace

from feedrate.agent.profiler.trace_task import SpanLog
from feedrate.agent.spans import Activity
from feedrate.datasets.engines.engine import BATCH_SIZE, Engine, Feed, check_local
from feedrate.datasets.engines.native import Native
from feedrate.datasets.engines.tensorflow import feature_spec
from feedrate.datasets.format import Dataset
from feedrate.datasets.options import (
    Natural,
    Pool,
    Positive,
    ReadOptions,
    Shuffling,
    Workers,
    shuffling,
)
from feedrate.datasets.reader import Reader

Q = TypeVar("Q", bound="_Queued")


class TFData(Engine, frozen=True, kw_only=True):
    name: ClassVar[str] = "tf-data"
    own_format: ClassVar[str | None] = "tfrecord"

    batch_size: Positive | None = BATCH_SIZE
    parse: Literal["after", "before"] = "after"
    workers: Workers = 1
    parallel_reads: Workers | Literal["auto"] = 1
    prefetch: Natural | Literal["auto"] = 2
    shuffle_buffer: Natural = 0
    shuffle_files: bool = False
    seed: Natural = 0
    decode: bool = True
    infer_records: Positive | None = None

    @property
    def framework(self) -> str:
        return "tensorflow"

    def completed(self, dataset: Dataset, options: ReadOptions) -> "TFData":
        check_local(self.name, dataset)
        return replace(self, **feature_spec.settled(dataset, options, self.infer_records))

    def idle(self) -> set[str]:
        if not self.decode:
            return {"parse", "workers", "infer_records"}
        return set() if self.batch_size else {"parse"}

    def start(self, dataset: Dataset, options: ReadOptions) -> Feed:
        from feedrate.datasets.engines.tensorflow.data_feed import RecordFeed

        return RecordFeed(
            dataset,
            options,
            feature_spec.infer(dataset, options, self.infer_records),
            parse_first=self.parse == "before",
            parsers=self.workers,
            parallel_reads=self.parallel_reads,
            prefetch=self.prefetch,
        )

    def traced(self, log: SpanLog) -> AbstractContextManager[list[Activity]]:
        return _traced_pipeline()


class FedTFData(Native, frozen=True, kw_only=True):
    name: ClassVar[str] = "tf-data"

    prefetch: Natural | Literal["auto"] = 2

    @property
    def framework(self) -> str:
        return "tensorflow"

    def start(self, dataset: Dataset, options: ReadOptions) -> Feed:
        from feedrate.datasets.engines.tensorflow.data_feed import GeneratorFeed

        return GeneratorFeed(Reader(dataset, options), self.prefetch)

    def traced(self, log: SpanLog) -> AbstractContextManager[list[Activity]]:
        return _traced_pipeline()


class _Queued(Engine, frozen=True, kw_only=True):
    name: ClassVar[str] = "tf-queue"

    batch_size: Positive | None = BATCH_SIZE
    workers: Workers = 2
    read_up_to: Positive = 1
    capacity: Positive | None = None
    min_after_dequeue: Natural | None = None
    shuffle_files: bool = True
    seed: Natural = 0
    decode: bool = True

    @property
    def framework(self) -> str:
        return "tensorflow"

    def completed(self: Q, dataset: Dataset, options: ReadOptions) -> Q:
        queue = self._shuffling()
        return replace(self, capacity=queue.capacity, min_after_dequeue=queue.min_after_dequeue)

    def traced(self, log: SpanLog) -> AbstractContextManager[list[Activity]]:
        from feedrate.datasets.engines.tensorflow.queue_feed import traced_queues

        return traced_queues(log)

    def _shuffling(self) -> Shuffling:
        # Room for a batch from each thread and one more, as TensorFlow's guide advised.
        room = (self.workers + 1) * max(self.batch_size or 1, self.read_up_to)
        return shuffling(self.capacity, self.min_after_dequeue, room)


class TFQueue(_Queued, frozen=True, kw_only=True):
    own_format: ClassVar[str | None] = "tfrecord"

    infer_records: Positive | None = None

    def completed(self, dataset: Dataset, options: ReadOptions) -> "TFQueue":
        check_local(self.name, dataset)
        settled = feature_spec.settled(dataset, options, self.infer_records)
        return replace(super().completed(dataset, options), **settled)

    def idle(self) -> set[str]:
        return set() if self.decode else {"infer_records"}

    def start(self, dataset: Dataset, options: ReadOptions) -> Feed:
        from feedrate.datasets.engines.tensorflow.queue_feed import RecordQueue

        inferred = feature_spec.infer(dataset, options, self.infer_records)
        return RecordQueue(dataset, options, inferred, self._shuffling(), self.read_up_to)


class FedTFQueue(_Queued, frozen=True, kw_only=True):
    pool: Pool = "thread"
    shard_index: Natural = 0
    shard_count: Positive = 1

    def start(self, dataset: Dataset, options: ReadOptions) -> Feed:
        from feedrate.datasets.engines.tensorflow.queue_feed import ReaderQueue

        reader = Reader(dataset, replace(options, batch_size=self.read_up_to))
        return ReaderQueue(reader, self._shuffling(), self.batch_size)


def _traced_pipeline() -> AbstractContextManager[list[Activity]]:
    from feedrate.agent.loaders.tf_data.op_events import profiler_events

    return profiler_events()
