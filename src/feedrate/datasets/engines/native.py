"""feedrate's own reader."""

from collections.abc import Iterator
from typing import Any, ClassVar

from feedrate.datasets.engines.engine import BATCH_SIZE, Engine, Feed
from feedrate.datasets.format import Dataset
from feedrate.datasets.options import Natural, Pool, Positive, ReadOptions, Workers
from feedrate.datasets.reader import Reader


class Native(Engine, frozen=True, kw_only=True):
    name: ClassVar[str] = "native"

    batch_size: Positive | None = BATCH_SIZE
    pool: Pool = "thread"
    workers: Workers = 2
    shuffle_buffer: Natural = 0
    shuffle_files: bool = False
    seed: Natural = 0
    decode: bool = True
    shard_index: Natural = 0
    shard_count: Positive = 1

    def start(self, dataset: Dataset, options: ReadOptions) -> Feed:
        return _NativeFeed(Reader(dataset, options))


class _NativeFeed:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def epoch(self) -> Iterator[Any]:
        return iter(self._reader)

    def records(self, batch: dict[str, Any]) -> int:
        return len(next(iter(batch.values())))

    def depths(self) -> dict[str, int]:
        return self._reader.queue_depths()
