"""The real Petastorm, which needs an environment of its own."""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, ClassVar, Literal, cast

from msgspec.structs import replace

from feedrate.agent.errors import MissingExtraError, UsageError
from feedrate.agent.profiler.trace_task import SpanLog
from feedrate.agent.spans import Activity
from feedrate.datasets.engines.engine import Engine, Feed, check_local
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

if TYPE_CHECKING:
    from feedrate.datasets.formats.parquet.parquet_dataset import ParquetDataset

# As between the defaults of Petastorm's benchmark, 500 and 400.
_QUEUE_ROOM = 100


class Petastorm(Engine, frozen=True, kw_only=True):
    name: ClassVar[str] = "petastorm"

    reader: Literal["make_reader", "make_batch_reader"] | None = None
    read_method: Literal["python", "tf"] = "python"
    pool: Pool = "thread"
    workers: Workers = 2
    capacity: Positive | None = None
    min_after_dequeue: Natural | None = None
    shuffle_files: bool = False
    seed: Natural = 0
    decode: bool = True
    shard_index: Natural = 0
    shard_count: Positive = 1

    @property
    def framework(self) -> str:
        return "petastorm" if self.read_method == "python" else "petastorm+tensorflow"

    @property
    def yields_batches(self) -> bool:
        return self.reader == "make_batch_reader"

    def completed(self, dataset: Dataset, options: ReadOptions) -> "Petastorm":
        if dataset.format not in ("parquet", "petastorm"):
            raise UsageError(
                f"The engine petastorm reads only Petastorm and Parquet datasets, and "
                f"{dataset.found.name} is {dataset.format}. Use another engine."
            )
        check_local(self.name, dataset)
        has_schema = dataset.format == "petastorm"
        usual = "make_reader" if has_schema and self.decode else "make_batch_reader"
        engine = replace(self, reader=self.reader or usual)
        engine._check(cast("ParquetDataset", dataset), options)
        if queue := engine._shuffling():
            return replace(
                engine, capacity=queue.capacity, min_after_dequeue=queue.min_after_dequeue
            )
        return engine

    def idle(self) -> set[str]:
        return super().idle() | (set() if self._shuffling() else {"capacity", "min_after_dequeue"})

    def start(self, dataset: Dataset, options: ReadOptions) -> Feed:
        try:
            from feedrate.datasets.engines.petastorm_feed import PetastormFeed, TensorFeed
        except ImportError as error:
            raise MissingExtraError(
                f"Petastorm cannot be imported ({error}). It needs older libraries: in a checkout "
                "of feedrate, run `make petastorm-env` and add --python .venv-petastorm/bin/python"
            ) from None
        feed = PetastormFeed(dataset, options, self.yields_batches)
        return feed if self.read_method == "python" else TensorFeed(feed, self._shuffling())

    def traced(self, log: SpanLog) -> AbstractContextManager[list[Activity]]:
        from feedrate.datasets.engines.petastorm_feed import trace_workers

        trace_workers(log)
        if self.read_method == "python":
            return nullcontext([])
        from feedrate.datasets.engines.tensorflow.queue_feed import traced_queues

        return traced_queues(log)

    def untraced(self) -> list[str]:
        if self.pool == "process":
            return ["Petastorm's worker processes are not shown. Its thread pool would be."]
        return []

    def _shuffling(self) -> Shuffling | None:
        """`tf_tensors` has a queue only if it is asked for one, and only for single rows."""
        is_asked = self.capacity is not None or self.min_after_dequeue is not None
        if not is_asked or self.read_method != "tf" or self.yields_batches:
            return None
        return shuffling(self.capacity, self.min_after_dequeue, _QUEUE_ROOM)

    def _check(self, dataset: "ParquetDataset", options: ReadOptions) -> None:
        if not self.yields_batches and dataset.format != "petastorm":
            raise UsageError(
                f"make_reader needs a Petastorm schema, and {dataset.found.name} is plain Parquet. "
                "Use --set reader=make_batch_reader."
            )
        packed = sorted(filter(options.selects, dataset.packed))
        if packed and self.yields_batches and self.decode:
            raise UsageError(
                f"make_batch_reader leaves {packed[0]!r} encoded, so its rate would not be that of "
                "the same records. Add --set decode=False, or leave the field out with --fields."
            )
        if packed and not self.yields_batches and not self.decode:
            raise UsageError("make_reader always decodes. Use --set reader=make_batch_reader.")
        if self.shard_count > len(dataset.parts()):
            raise UsageError(
                f"Petastorm shards by row group, so shard_count must be at most "
                f"{len(dataset.parts())}, and is {self.shard_count}."
            )
