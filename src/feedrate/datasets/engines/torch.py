"""A PyTorch DataLoader whose workers each read their own share."""

import sys
from typing import Annotated, ClassVar

import msgspec

from feedrate.datasets.engines.engine import BATCH_SIZE, Engine, Feed
from feedrate.datasets.format import Dataset
from feedrate.datasets.options import MAX_WORKERS, Natural, Positive, ReadOptions


class Torch(Engine, frozen=True, kw_only=True):
    name: ClassVar[str] = "torch"

    batch_size: Positive | None = BATCH_SIZE
    workers: Annotated[int, msgspec.Meta(ge=0, le=MAX_WORKERS)] = 2
    prefetch_factor: Positive = 2
    persistent_workers: bool = False
    shuffle_buffer: Natural = 0
    shuffle_files: bool = False
    seed: Natural = 0
    decode: bool = True
    shard_index: Natural = 0
    shard_count: Positive = 1

    @property
    def framework(self) -> str:
        return "torch"

    def idle(self) -> set[str]:
        return set() if self.workers else {"prefetch_factor", "persistent_workers"}

    def untraced(self) -> list[str]:
        if self.workers and sys.platform != "linux":
            return ["The DataLoader's workers are not shown, as this system does not fork them."]
        return []

    def start(self, dataset: Dataset, options: ReadOptions) -> Feed:
        from feedrate.datasets.engines.torch_feed import LoaderFeed

        return LoaderFeed(
            dataset, options, self.workers, self.prefetch_factor, self.persistent_workers
        )
