"""PyTorch's DataLoader, and the subclasses that no other library here owns."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from torch.utils.data import DataLoader, IterableDataset, Sampler, dataloader, get_worker_info

from ...items.counts import Batching
from ...patches import Patches
from ...profile import Tunable, TunableKind
from ...record_check.frozen import Frozen
from ...settings import Settings
from ...user_code import made_at, origin_lines
from .. import hugging_face_formats as formats
from ..in_job import InJob, length_of
from ..job_wrapper import JobWrapper
from ..loader import Check, Layout, Loader, loaders_behind
from . import batch_sizes, loader_settings, origins, pinned_copy
from .job_loader import JobLoader
from .stages import STAGES

if TYPE_CHECKING:
    from ...hook.wrappers import Found, Hook

_WATCHED = ("batch_size", "num_workers", "prefetch_factor", "persistent_workers", "pin_memory")
# The second is that of an older accelerate, whose loaders are subclasses.
_POSITIONS = ("state_dict", "end_of_dataloader")


class TorchLoader(Loader):
    kind = "DataLoader"
    classes = (DataLoader,)
    stages = STAGES
    # Whether `in_order=False` would break the library's own checkpoints.
    keeps_order = False

    def batching(self, pipeline: Any) -> Batching:
        """A subclass that iterates in its own way, as accelerate's does, is a wrapper."""
        if _iterates_as(self.classes[0], pipeline):
            return batch_sizes.batching(pipeline)
        return batch_sizes.wrapped_batching(pipeline)

    def wrapped_batching(self, pipeline: Any) -> Batching:
        return batch_sizes.wrapped_batching(pipeline)

    def layout(self, pipeline: Any) -> Layout:
        items = length_of(pipeline)
        return Layout(
            epoch_items=items,
            epoch_records=_epoch_records(pipeline, items),
            prefetched_items=loader_settings.prefetched_items(pipeline),
        )

    def settings(self, pipeline: Any) -> Settings:
        return loader_settings.read(pipeline) | formats.settings(pipeline.dataset)

    def tunables(self, pipeline: Any) -> list[Tunable]:
        is_told = bool(pinned_copy.told_objects(pipeline.dataset))
        found = [
            replace(each, may_miss_epoch=is_told) if each.kind == "persistence" else each
            for each in loader_settings.tunables(pipeline)
        ]
        found += formats.tunables(pipeline.dataset, made_at(pipeline))
        return [each for each in found if not (self.keeps_order and each.kind == "unordered")]

    def risks(self, pipeline: Any) -> dict[str, TunableKind]:
        return {
            "persistent_workers": "persistence",
            "in_order": "unordered",
            "fetch_batches": "batch-first",
            "cache": "cache",
        }

    def configure(self, pipeline: Any, settings: Settings) -> Any:
        own = dict(settings)
        if (name := own.pop(formats.SETTING, None)) is not None:
            dataset = formats.formatted(pipeline.dataset, name)
            pipeline = loader_settings.apply(pipeline, {})
            vars(pipeline)["dataset"] = dataset
        return loader_settings.apply(pipeline, own)

    def note_origins(self, patches: Patches) -> None:
        super().note_origins(patches)
        patches.after(self.classes[0], "__init__", origins.inherit)

    def for_trial(self, pipeline: Any) -> Any:
        """A copy, which starts workers of its own. A subclass may hold more than a copy keeps."""
        return self.configure(pipeline, {}) if _iterates_as(DataLoader, pipeline) else pipeline

    def for_checking(self, pipeline: Any, seed: int) -> Check:
        return pinned_copy.for_checking(pipeline, seed)

    def frozen_randomness(self, pipeline: Any, is_training: bool) -> Frozen | None:
        from .frozen_workers import find

        return find(pipeline, is_training)

    def watched_settings(self, pipeline: Any) -> Settings:
        found = {name: getattr(pipeline, name, None) for name in _WATCHED}
        return {name: value for name, value in found.items() if isinstance(value, int)}

    def unshuffled(self, pipeline: Any) -> Any:
        dataset = pipeline.dataset
        for library in loaders_behind(dataset):
            if not isinstance(library, TorchLoader):
                dataset = library.unshuffled(dataset)
        if dataset is pipeline.dataset:
            return pipeline
        changed = self.configure(pipeline, {})
        vars(changed)["dataset"] = dataset
        return changed

    def is_timed_outside(self, pipeline: Any, in_experiments: bool) -> bool:
        """Also for whatever wraps it. A fork could not do a wrapper's work on a CUDA device, and a
        subclass with a position of its own keeps it right where the queue lies inside."""
        has_position = any(hasattr(pipeline, name) for name in _POSITIONS) and _has_own_iter(
            pipeline
        )
        return not (in_experiments and (loader_settings.can_pin() or has_position))

    def origin(self, pipeline: Any) -> tuple[tuple[str, ...], Any]:
        return origin_lines(pipeline), (type(pipeline.dataset), _dataset_length(pipeline.dataset))

    def in_job(self, pipeline: Any) -> InJob:
        job = JobLoader(pipeline)
        if _has_own_iter(pipeline) and self.is_timed_outside(pipeline, in_experiments=True):
            return JobWrapper(pipeline, job, lambda same: same, lambda _, inner: inner)
        return job

    def watch(self, hook: Hook) -> None:
        """PyTorch's own iterator is timed, unless a class around it is."""
        from ...hook import wrapper_classes

        def find_wrappers(loader: Any, *_: Any) -> None:
            if _has_own_iter(loader):
                wrapper_classes.watch_subclass(_definer_of_iter(type(loader)))
            wrapper_classes.watch_users_classes(others=(DataLoader, Sampler))

        def recognise(loader: Any) -> Found:
            if get_worker_info() is not None or wrapper_classes.is_timed_outside(loader):
                return None
            found = hook.watched(loader, batching=batch_sizes.batching(loader))
            if found and not found[0].loop.all_items:
                found[0].facts["read_through"] = wrapper_classes.untimed_wrapper()
            return found

        def adopt(iterator: Any, loader: Any = None, *_: Any) -> None:
            """For an iterator that is made some other way. Its workers are not seen."""
            if loader is not None:
                hook.adopt(iterator, recognise(loader))

        batch_sizes.patch_iterators()  # first, so that a batch's size is known when it is counted
        hook.after(self.classes[0], "__init__", find_wrappers)
        hook.watch_opening(self.classes[0], recognise)
        hook.after(dataloader._BaseDataLoaderIter, "__init__", adopt)
        hook.watch_fetch(dataloader._BaseDataLoaderIter)
        hook.watch_deletion(dataloader._MultiProcessingDataLoaderIter)


LOADER = TorchLoader()


def _definer_of_iter(kind: type) -> type:
    return next(base for base in kind.__mro__ if "__iter__" in vars(base))


def _has_own_iter(loader: Any) -> bool:
    """One that puts something around PyTorch's iterator, or in its place."""
    return not _definer_of_iter(type(loader)).__module__.startswith(("torch.utils.", "torchdata."))


def _iterates_as(base: type, loader: Any) -> bool:
    methods = ("__iter__", "_get_iterator")
    return all(getattr(type(loader), name, None) is getattr(base, name, None) for name in methods)


def _epoch_records(loader: Any, items: int | None) -> int | None:
    sampler = batch_sizes.index_sampler(loader)
    if items is None or not loader_settings.has_plain_batches(loader):
        return None
    return int(items * sampler.batch_size) if sampler.drop_last else length_of(sampler.sampler)


def _dataset_length(dataset: Any) -> int | None:
    """A stream is not asked, as it may read itself through to answer."""
    try:
        return None if isinstance(dataset, IterableDataset) else len(dataset)
    except Exception:
        return None
