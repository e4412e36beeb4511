"""The queue runners of TensorFlow 1."""

from typing import ClassVar, TypeVar

from msgspec.structs import replace

from feedrate.agent.errors import UsageError
from feedrate.datasets.base import Dataset
from feedrate.datasets.engines import features
from feedrate.datasets.engines.engine import BATCH_SIZE, Engine, Feed, check_local
from feedrate.datasets.engines.tensorflow.features import Shuffling
from feedrate.datasets.options import Natural, Pool, Positive, ReadOptions, Workers
from feedrate.datasets.reader import Reader

# Common in TensorFlow 1 programs.
_MIN_AFTER_DEQUEUE = 1000

Q = TypeVar("Q", bound="_Queued")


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

    def _shuffling(self) -> Shuffling:
        # Room for a batch from each thread and one more, as TensorFlow's guide advised.
        room = (self.workers + 1) * max(self.batch_size or 1, self.read_up_to)
        return shuffling(self.capacity, self.min_after_dequeue, room)


class TFQueue(_Queued, frozen=True, kw_only=True):
    infer_records: Positive | None = None

    def completed(self, dataset: Dataset, options: ReadOptions) -> "TFQueue":
        check_local(self.name, dataset)
        settled = features.settled(dataset, options, self.infer_records)
        return replace(super().completed(dataset, options), **settled)

    def idle(self) -> set[str]:
        return set() if self.decode else {"infer_records"}

    def start(self, dataset: Dataset, options: ReadOptions) -> Feed:
        from feedrate.datasets.engines.tensorflow.queue_feed import RecordQueue

        inferred = features.infer(dataset, options, self.infer_records)
        return RecordQueue(dataset, options, inferred, self._shuffling(), self.read_up_to)


class FedTFQueue(_Queued, frozen=True, kw_only=True):
    pool: Pool = "thread"
    shard_index: Natural = 0
    shard_count: Positive = 1

    def start(self, dataset: Dataset, options: ReadOptions) -> Feed:
        from feedrate.datasets.engines.tensorflow.queue_feed import ReaderQueue

        reader = Reader(dataset, replace(options, batch_size=self.read_up_to))
        return ReaderQueue(reader, self._shuffling(), self.batch_size)


def shuffling(capacity: int | None, min_after_dequeue: int | None, room: int) -> Shuffling:
    """Work out whichever is not given. `room` is the usual gap between the two."""
    if min_after_dequeue is None:
        # Four fifths is the share that Petastorm's benchmark keeps.
        min_after_dequeue = _MIN_AFTER_DEQUEUE if capacity is None else capacity * 4 // 5
    capacity = capacity or min_after_dequeue + room
    if capacity <= min_after_dequeue:
        raise UsageError(
            f"capacity must be above min_after_dequeue ({min_after_dequeue}), and is {capacity}. "
            "Nothing could ever leave that queue."
        )
    return Shuffling(capacity, min_after_dequeue)
