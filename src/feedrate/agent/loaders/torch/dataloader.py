"""PyTorch's DataLoader and tensors."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import BatchSampler, DataLoader, IterableDataset

from ...profile import Tunable
from ...record_check import generators
from ...settings import Settings
from ..loader import Adapter, Batching, Check, Description, Layout
from . import settings as loader_settings
from . import tuning

_KIND = "DataLoader"


class TorchAdapter(Adapter):
    def owns(self, pipeline: Any) -> bool:
        return isinstance(pipeline, DataLoader)

    def describe(self, pipeline: Any) -> Description:
        sampler = pipeline.batch_sampler
        items = _length(pipeline)
        if sampler is None:
            return Description(_KIND, pipeline, Batching(()), Layout(epoch_items=items))
        sizes = (getattr(sampler, "batch_size", None),)
        layout = Layout(epoch_items=items, epoch_records=_epoch_records(pipeline, items))
        # Only then is each item known to be one of the sampler's batches.
        sampled = type(pipeline).__iter__ is DataLoader.__iter__
        if isinstance(pipeline.dataset, IterableDataset) or not sampled:
            return Description(_KIND, pipeline, Batching(sizes), layout)
        tap = _SizeTap(sampler)
        tapped = copy.copy(pipeline)
        vars(tapped).update(batch_sampler=tap, _iterator=None)
        return Description(_KIND, tapped, Batching(sizes, tap.next_size), layout)

    def settings(self, pipeline: Any) -> Settings:
        return loader_settings.read(pipeline)

    def configure(self, pipeline: Any, settings: Settings) -> Any:
        return loader_settings.apply(pipeline, settings)

    def tunables(self, pipeline: Any) -> list[Tunable]:
        return tuning.tunables(pipeline)

    def for_checking(self, pipeline: Any, seed: int) -> Check:
        from . import record_check

        return record_check.for_checking(pipeline, seed)

    def as_plain(self, value: Any) -> Any:
        from . import record_check

        return record_check.as_plain(value)

    def seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)

    def note_randomness(self) -> Callable[[], object]:
        return generators.note_state(torch.default_generator)

    def is_asynchronous(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.device.type not in ("cpu", "meta")

    def wait(self, value: Any) -> None:
        if value.is_cuda:  # the tensor's own device, which need not be the current one
            torch.cuda.synchronize(value.device)
        else:
            getattr(torch, value.device.type).synchronize()

    def size_bytes(self, value: Any) -> int | None:
        if not isinstance(value, torch.Tensor):
            return None
        if value.layout is torch.sparse_coo:
            return int(value._values().nbytes + value._indices().nbytes)
        stored = value if value.layout is torch.strided else value.values()
        return int(stored.numel() * stored.element_size())

    def reseed(self) -> None:
        torch.default_generator.seed()


class _SizeTap:
    """Notes each batch's size as it is sampled, since `collate_fn` can give it any shape."""

    def __init__(self, sampler: Any) -> None:
        self._sampler = sampler
        self._sizes: deque[int] = deque()

    def __iter__(self) -> Iterator[Any]:
        # The sampler is started at once, as the loader would, because that may draw a seed.
        return self._tapped(iter(self._sampler))

    def _tapped(self, batches: Iterator[Any]) -> Iterator[Any]:
        self._sizes.clear()
        for batch in batches:
            indices = batch if hasattr(batch, "__len__") else list(batch)
            self._sizes.append(len(indices))
            yield indices

    def __len__(self) -> int:
        return len(self._sampler)

    def next_size(self, _item: Any) -> int:
        return self._sizes.popleft()


def _length(sized: Any) -> int | None:
    try:
        return len(sized)
    except (TypeError, NotImplementedError):
        return None


def _epoch_records(loader: Any, items: int | None) -> int | None:
    sampler = loader.batch_sampler
    if type(sampler) is not BatchSampler or items is None:
        return None
    return int(items * sampler.batch_size) if sampler.drop_last else _length(sampler.sampler)


ADAPTER = TorchAdapter()
