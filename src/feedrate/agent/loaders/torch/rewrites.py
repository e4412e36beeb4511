"""Changes to a DataLoader that its constructor has no argument for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch.utils.data import IterableDataset, default_collate, default_convert

from ...errors import UsageError
from ..thread_pools import cap_thread_pools


def is_indexed(loader: Any) -> bool:
    return not isinstance(loader.dataset, IterableDataset) and hasattr(loader.dataset, "__len__")


def can_fetch_batches(loader: Any) -> bool:
    return (
        is_indexed(loader)
        and loader.batch_sampler is not None
        and loader.collate_fn is default_collate
    )


def fetching_batches(loader: Any) -> dict[str, Any]:
    """The attributes of a loader that indexes its dataset once for each batch."""
    if not can_fetch_batches(loader):
        raise UsageError("fetch_batches needs a map-style dataset, batches and no collate_fn.")
    return {"dataset": _BatchIndexed(loader.dataset), "collate_fn": default_convert}


def cached(loader: Any) -> dict[str, Any]:
    """The attributes of a loader whose records have all been made, once."""
    return {"dataset": [loader.dataset[index] for index in range(len(loader.dataset))]}


class _BatchIndexed:
    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitems__(self, indices: list[Any]) -> Any:
        return self._dataset[indices]


class CappedStart:
    """A `worker_init_fn` that has the last word on the worker's thread pools."""

    def __init__(self, start: Callable[[int], None] | None, threads: int) -> None:
        self._start, self._threads = start, threads

    def __call__(self, worker: int) -> None:
        if self._start:
            self._start(worker)
        cap_thread_pools(self._threads)
