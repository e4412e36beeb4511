"""PyTorch's DataLoader, and the subclasses that no other library here owns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from torch.utils.data import BatchSampler, DataLoader, IterableDataset, dataloader, get_worker_info

from ...items.counts import Batching
from ...profile import Tunable, TunableKind
from ...settings import Settings
from ..in_job import InJob, length_of
from ..loader import Check, Layout, Loader
from . import batch_sizes, loader_settings, pinned_copy
from .job_loader import JobLoader
from .stages import STAGES

if TYPE_CHECKING:
    from ...hook.wrappers import Found, Hook

_WATCHED = ("batch_size", "num_workers", "prefetch_factor", "persistent_workers", "pin_memory")


class TorchLoader(Loader):
    kind = "DataLoader"
    classes = (DataLoader,)
    stages = STAGES

    def batching(self, pipeline: Any) -> Batching:
        """A subclass that iterates in its own way, as accelerate's does, is a wrapper."""
        if _iterates_as(self.classes[0], pipeline):
            return batch_sizes.batching(pipeline)
        return batch_sizes.wrapped_batching(pipeline)

    def wrapped_batching(self, pipeline: Any) -> Batching:
        return batch_sizes.wrapped_batching(pipeline)

    def layout(self, pipeline: Any) -> Layout:
        items = length_of(pipeline)
        return Layout(epoch_items=items, epoch_records=_epoch_records(pipeline, items))

    def settings(self, pipeline: Any) -> Settings:
        return loader_settings.read(pipeline)

    def tunables(self, pipeline: Any) -> list[Tunable]:
        return loader_settings.tunables(pipeline)

    def risks(self, pipeline: Any) -> dict[str, TunableKind]:
        return {
            "persistent_workers": "persistence",
            "in_order": "unordered",
            "fetch_batches": "batch-first",
            "cache": "cache",
        }

    def configure(self, pipeline: Any, settings: Settings) -> Any:
        return loader_settings.apply(pipeline, settings)

    def for_trial(self, pipeline: Any) -> Any:
        """A copy, which starts workers of its own. A subclass may hold more than a copy keeps."""
        return self.configure(pipeline, {}) if _iterates_as(DataLoader, pipeline) else pipeline

    def for_checking(self, pipeline: Any, seed: int) -> Check:
        return pinned_copy.for_checking(pipeline, seed)

    def watched_settings(self, pipeline: Any) -> Settings:
        found = {name: getattr(pipeline, name, None) for name in _WATCHED}
        return {name: value for name, value in found.items() if isinstance(value, int)}

    def in_job(self, pipeline: Any) -> InJob:
        return JobLoader(pipeline)

    def watch(self, hook: Hook) -> None:
        """It is PyTorch's own iterator that is timed, whatever a subclass puts around it."""

        def recognise(loader: Any) -> Found:
            if get_worker_info() is not None:
                return None
            trait = type(loader.dataset), _dataset_length(loader.dataset)
            return hook.watched(loader, trait=trait, batching=batch_sizes.batching(loader))

        def adopt(iterator: Any, loader: Any = None, *_: Any) -> None:
            """For an iterator that is made some other way. Its workers are not seen."""
            if loader is not None:
                hook.adopt(iterator, recognise(loader))

        batch_sizes.patch_iterators()  # first, so that a batch's size is known when it is counted
        hook.watch_opening(self.classes[0], recognise)
        hook.after(dataloader._BaseDataLoaderIter, "__init__", adopt)
        hook.watch_fetch(dataloader._BaseDataLoaderIter)


LOADER = TorchLoader()


def _iterates_as(base: type, loader: Any) -> bool:
    methods = ("__iter__", "_get_iterator")
    return all(getattr(type(loader), name, None) is getattr(base, name, None) for name in methods)


def _epoch_records(loader: Any, items: int | None) -> int | None:
    sampler = batch_sizes.index_sampler(loader)
    if type(sampler) is not BatchSampler or items is None:
        return None
    return int(items * sampler.batch_size) if sampler.drop_last else length_of(sampler.sampler)


def _dataset_length(dataset: Any) -> int | None:
    """A stream is not asked, as it may read itself through to answer."""
    try:
        return None if isinstance(dataset, IterableDataset) else len(dataset)
    except Exception:
        return None
