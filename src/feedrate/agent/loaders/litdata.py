"""LitData's StreamingDataLoader, whose dataset keeps the position and the number of workers."""

from __future__ import annotations

import contextlib
import inspect
import weakref
from typing import Any

from litdata import StreamingDataLoader, StreamingDataset

from ..hook.side_table import SideTable
from ..patches import Method, Patches
from ..profiler.stage import FETCHING, READING, LibraryStages, Stage, always
from ..record_check.digest import OpaqueError
from ..record_check.fingerprints import fingerprints
from ..settings import Settings, whole_number
from .in_job import InJob
from .kept_iterators import shallow_copy
from .loader import Check
from .torch.dataloader import TorchLoader
from .torch.job_loader import JobLoader
from .torch.pinned_copy import seed_from

_READ = Stage("read chunks", "read", READING + 1, FETCHING)
_DOWNLOADS = "max_pre_download"
# What the constructor derives from the number of workers, in the versions that have each.
_DERIVED = ("num_workers", "collate_fn", "_shm_coalesce_active", "_use_iceoryx2")
# The constructor's arguments that bear on those, and the attributes that keep them.
_KEPT = {
    "backend": "_backend_arg",
    "ipc_backend": "_ipc_backend_arg",
    "shm_coalesce_threshold_bytes": "_shm_coalesce_threshold_bytes",
}

# By its dataset, the latest iterator that may have been read ahead.
_read_ahead: SideTable[weakref.ref[Any]] = SideTable()


class LitDataLoader(TorchLoader):
    classes = (StreamingDataLoader,)
    stages = LibraryStages(rules={"/litdata/streaming/reader.py": {"read": always(_READ)}})
    # Its checkpoints count on the workers' taking turns.
    keeps_order = True

    def settings(self, pipeline: Any) -> Settings:
        first = _streams(pipeline.dataset)[0]
        return super().settings(pipeline) | {_DOWNLOADS: first.max_pre_download}

    def configure(self, pipeline: Any, settings: Settings) -> Any:
        own = {name: value for name, value in settings.items() if name != _DOWNLOADS}
        changed = super().configure(pipeline, own)
        if settings.keys() & {"num_workers", "batch_size", _DOWNLOADS}:
            vars(changed)["dataset"] = _copied(pipeline.dataset)
            _derive(changed)
        for stream in _streams(changed.dataset) if _DOWNLOADS in settings else ():
            stream.max_pre_download = whole_number(_DOWNLOADS, settings[_DOWNLOADS], 1)
        return changed

    def note_origins(self, patches: Patches) -> None:
        """Its constructor calls DataLoader's."""

    def for_trial(self, pipeline: Any) -> Any:
        """Each `iter` advances the epoch of the loader and its dataset."""
        copied = self.configure(pipeline, {})
        vars(copied).update(dataset=_copied(pipeline.dataset), restore=False)
        return copied

    def for_checking(self, pipeline: Any, seed: int) -> Check:
        return super().for_checking(self.for_trial(pipeline), seed)

    def unshuffled(self, pipeline: Any) -> Any:
        copied = self.for_trial(pipeline)
        copied.dataset.set_shuffle(False)
        copied.dataset.set_drop_last(False)
        for stream in _streams(copied.dataset):
            own = getattr(stream, "transform", [])
            stream.transform = [_seeded, *(own if isinstance(own, list) else [own])]
        return copied

    def watch(self, hook: Any) -> None:
        """It is watched as any subclass of DataLoader is."""

    def prepare_for_experiments(self, patches: Patches) -> None:
        patches.wrap(StreamingDataLoader, "state_dict", _at_the_loops_epoch)

    def in_job(self, pipeline: Any) -> InJob:
        return _JobStream(pipeline)


LOADER = LitDataLoader()


class _JobStream(JobLoader):
    """The queue lies inside its `__iter__`, which so counts only what the loop has had."""

    def epoch_items(self) -> int | None:
        """From its index, without reading."""
        return InJob.epoch_items(self)

    def order_roots(self, iterator: Any) -> list[Any]:
        """Its dataset is an iterator that outlasts a pass, and yet each pass starts it anew."""
        return []

    def why_no_queue(self, iterator: Any) -> str | None:
        loader = self.pipeline
        if iterator is not None:
            _read_ahead.put(loader.dataset, weakref.ref(iterator))
        if loader.num_workers or isinstance(loader.dataset, StreamingDataset):
            return None
        return "a checkpoint could have one of its datasets in the next epoch"


def _at_the_loops_epoch(state_dict: Method) -> Method:
    """Without workers, a dataset that has been read ahead to its end is in the next epoch."""

    def wrapper(loader: Any) -> Any:
        state = state_dict(loader)
        with contextlib.suppress(AttributeError, KeyError):
            dataset = loader.dataset
            # At its last batch, the loop is in the epoch for as long as it has the iterator.
            is_open = (iterator := _read_ahead.get(dataset)) is not None and iterator() is not None
            if (
                not loader.num_workers
                and state["num_samples_yielded"] < dataset.global_index + is_open
            ):
                is_next = dataset.current_epoch == loader.current_epoch + 1
                state["dataset"]["current_epoch"] -= is_next
        return state

    return wrapper


def _seeded(record: Any) -> Any:
    """It then gets the same augmentation in any worker, and can be known again by that."""
    with contextlib.suppress(OpaqueError):
        seed_from(fingerprints(record, 1).rows)
    return record


def _streams(dataset: Any) -> list[Any]:
    """A combined or a parallel dataset holds several."""
    parts = vars(dataset).get("_datasets")
    return [dataset] if parts is None else [each for part in parts for each in _streams(part)]


def _copied(dataset: Any) -> Any:
    copied = shallow_copy(dataset)
    if "_datasets" in vars(dataset):
        copied._datasets = list(map(_copied, dataset._datasets))
    return copied


def _derive(loader: Any) -> None:
    """The constructor also tells the dataset. A subclass's own state is left as it is."""
    state, collate = vars(loader), getattr(loader.collate_fn, "collate_fn", loader.collate_fn)
    is_default = getattr(collate, "__module__", "").startswith("litdata.")
    taken = inspect.signature(StreamingDataLoader.__init__).parameters
    fresh = StreamingDataLoader(
        loader.dataset,
        batch_size=loader.batch_size,
        num_workers=loader.num_workers,
        collate_fn=None if is_default else collate,
        multiprocessing_context=loader.multiprocessing_context if loader.num_workers else None,
        **{name: state[kept] for name, kept in _KEPT.items() if name in taken and kept in state},
    )
    state.update({name: vars(fresh)[name] for name in _DERIVED if name in vars(fresh)})
