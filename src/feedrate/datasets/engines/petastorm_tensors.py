"""Petastorm's rows through its `tf_tensors`, one session call an item."""

from collections.abc import Iterator
from typing import Any

from petastorm.tf_utils import tf_tensors

from feedrate.datasets.engines.petastorm_feed import Items, PetastormFeed
from feedrate.datasets.engines.tensorflow.features import Shuffling
from feedrate.datasets.engines.tensorflow.sessions import QueueGraph


class TensorFeed:
    def __init__(self, feed: PetastormFeed, shuffling: Shuffling | None) -> None:
        self._feed = feed
        self._sizes = (shuffling.capacity, shuffling.min_after_dequeue) if shuffling else (0, 0)
        self._reader: Any = None
        self._graph: QueueGraph | None = None

    def epoch(self) -> Iterator[Any]:
        return self._feed.epoch_through(self._fetched)

    def records(self, batch: Any) -> int:
        return self._feed.records(batch)

    def depths(self) -> dict[str, int]:
        return {**self._feed.depths(), **(self._graph.depths() if self._graph else {})}

    def _fetched(self, reader: Any) -> Items:
        if self._graph is None or reader is not self._reader:
            self._reader = reader
            self._graph = QueueGraph(lambda: tf_tensors(reader, *self._sizes))
        return self._graph.epoch()
