"""A dataset as a PyTorch DataLoader."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from feedrate.agent.errors import FeedrateError
from feedrate.agent.loaders.torch.stages import batches_ready
from feedrate.datasets.columns import Ragged
from feedrate.datasets.format import Dataset
from feedrate.datasets.options import ReadOptions
from feedrate.datasets.reader import Reader


class LoaderFeed:
    def __init__(
        self,
        dataset: Dataset,
        options: ReadOptions,
        workers: int,
        prefetch_factor: int,
        persistent_workers: bool,
    ) -> None:
        self._shares = _Shares(dataset, options)
        # The reader makes the batches, which is far faster than collating records one by one.
        self._loader = torch.utils.data.DataLoader(
            self._shares,
            batch_size=None,
            collate_fn=_tensors,
            num_workers=workers,
            prefetch_factor=prefetch_factor if workers else None,
            persistent_workers=persistent_workers and workers > 0,
        )
        self._epochs = 0
        self._iterator: Any = None

    def epoch(self) -> Iterator[Any]:
        self._shares.epoch = self._epochs
        self._epochs += 1
        self._iterator = iter(self._loader)
        try:
            for item in self._iterator:
                if isinstance(item, FeedrateError):
                    raise item
                yield item
        finally:
            # Dropping it ends the workers, unless they are persistent.
            self._iterator = None

    def records(self, batch: dict[str, Any]) -> int:
        column = next(iter(batch.values()))
        if not isinstance(column, dict):
            return len(column)
        return len(column["offsets"]) - 1 if "offsets" in column else len(column["values"])

    def depths(self) -> dict[str, int]:
        ready = batches_ready(self._iterator)
        return {} if ready is None else {"ready": ready}


class _Shares(torch.utils.data.IterableDataset):  # type: ignore[misc]
    def __init__(self, dataset: Dataset, options: ReadOptions) -> None:
        self._dataset = dataset
        self._options = replace(options, pool="none")
        self.epoch = 0

    def __iter__(self) -> Iterator[Any]:
        options = self._options
        if worker := torch.utils.data.get_worker_info():
            options = replace(
                options,
                shard_index=options.shard_index + options.shard_count * worker.id,
                shard_count=options.shard_count * worker.num_workers,
            )
        # A persistent worker never sees the parent's count again, so it keeps its own.
        self.epoch += 1
        return _items(self._dataset, options, self.epoch - 1)


def _items(dataset: Dataset, options: ReadOptions, epoch: int) -> Iterator[Any]:
    try:
        reader = Reader(dataset, options)
        reader.epoch = epoch
        yield from reader
    except FeedrateError as error:
        # Raised in a worker, its message would be wrapped in a traceback.
        yield error


def _tensors(item: Any) -> Any:
    if isinstance(item, FeedrateError):
        return item
    return {name: _tensor(value) for name, value in item.items()}


def _tensor(value: Any) -> Any:
    if isinstance(value, Ragged):
        parts = {"values": value.values, "offsets": value.offsets, "missing": value.missing}
        return {name: _tensor(part) for name, part in parts.items() if part is not None}
    if isinstance(value, np.ma.MaskedArray):
        return {"values": _tensor(value.data), "missing": _tensor(np.ma.getmaskarray(value))}
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype.hasobject and value.ndim:
        return [_tensor(cell) for cell in value]
    if value.dtype.kind not in "biufc":
        return value
    # PyTorch takes only arrays that are writable and in this machine's byte order.
    return torch.from_numpy(np.require(value, value.dtype.newbyteorder("="), ["C", "W"]))
