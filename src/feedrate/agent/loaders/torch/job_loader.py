"""A DataLoader in a running job."""

from __future__ import annotations

import inspect
import itertools
import multiprocessing
import time
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import default_collate
from torch.utils.data._utils.pin_memory import pin_memory

from ...experiment.reach import Reach, signature
from ...hook.side_table import SideTable
from ...settings import Settings
from .. import hugging_face_formats, thread_pools
from ..in_job import Change, InJob, length_of
from ..kept_iterators import is_loaders_iterator, kept_by
from . import batch_sizes, loader_settings
from .pinned_copy import told_objects

# A sampler gives about a million indices in this time, which is far enough from the job's.
MOST_SKIPPING_SECONDS = 0.5
_DEPTH = ("num_workers", "prefetch_factor")
# Looking at a dataset takes milliseconds, which count as the loader's.
NOTED_PASSES = 4


class _Passes:
    """How a dataset stood as its first passes began. It holds none of the script's objects.

    Workers change only their own copies, so any change is the script's or a trainer's callback's.
    """

    def __init__(self) -> None:
        self.changed: str | None = None
        self._count = 0
        self._values: dict[tuple[int, Any], Any] = {}

    def note(self, loader: Any) -> None:
        self._count += 1
        if self._count > NOTED_PASSES or self.changed or not loader.num_workers:
            return
        # A method may be the model's, which always changes.
        roots = [each for each in _copied_by_workers(loader) if not inspect.ismethod(each)]
        # The record check itself shows whether what they are told is missed.
        reach = Reach(roots, apart=told_objects(loader.dataset))
        slots = (slot for slot in reach.slots if type(slot.space) is dict)
        values = {(id(e.space), e.name): signature(e.value) for e in slots if type(e.name) is str}
        changed = (key for key, old in self._values.items() if values.get(key, old) != old)
        self.changed = next((name for _, name in changed), None)
        self._values = values


_PASSES: SideTable[_Passes] = SideTable()


def _copied_by_workers(loader: Any) -> list[Any]:
    return [loader.dataset, loader.collate_fn, loader.worker_init_fn]


class JobLoader(InJob):
    restarts_in_place = True

    def __init__(self, loader: Any) -> None:
        # The loader itself may hold its iterator, and both have to die when the script drops them.
        super().__init__(loader_settings.apply(loader, {}))
        workers = loader.num_workers
        self.items_ahead = self.items_ahead_under({})
        is_stacked = loader.collate_fn is default_collate
        self.gives_fresh_items = bool(workers) or is_stacked
        self.is_indexed = loader_settings.is_indexed(loader)
        self._has_state = hasattr(loader, "state_dict")
        self._passes = _PASSES.get(loader) or _Passes()
        _PASSES.put(loader, self._passes)
        self._passes.note(loader)

    def change_between_epochs(self) -> str | None:
        from ...experiment.epoch_loop import change_in_loops, rebuilding_in_loops

        loader, name = self.pipeline, self._passes.changed
        found = change_in_loops(_copied_by_workers(loader), told_objects(loader.dataset))
        seen = name and f"the script changes the dataset's `{name}` between epochs"
        return found or seen or rebuilding_in_loops(loader.dataset)

    def epoch_items(self) -> int | None:
        """A stream is not asked, as it may read itself through to answer. Under a subclass that
        keeps one iterator for all epochs, that has no end."""
        has_end = length_of(batch_sizes.index_sampler(self.pipeline)) is not None
        return super().epoch_items() if self.is_indexed and has_end else None

    def roots(self, iterator: Any) -> list[Any]:
        loader = self.pipeline
        sampler = batch_sizes.index_sampler(loader)
        if loader.num_workers:
            return [sampler]
        stream = getattr(getattr(iterator, "_dataset_fetcher", None), "dataset_iter", None)
        return [sampler, loader.dataset, loader.collate_fn, stream]

    def order_roots(self, iterator: Any) -> list[Any]:
        return self.roots(iterator)[: 1 if self.is_indexed else None]

    def note_fetch(self) -> Callable[[], object]:
        return batch_sizes.note_latest()

    def for_device(self, settings: Settings | None) -> Callable[[Any], Any] | None:
        pins = settings is None or settings.get("pin_memory", self.pipeline.pin_memory)
        return _pinned if pins and loader_settings.can_pin() else None

    def copied_roots(self, iterator: Any) -> list[Any]:
        return [*self.roots(iterator), *vars(self.pipeline).values()]

    def copy(self) -> Any:
        loader_settings.forget_the_device()
        return loader_settings.apply(self.pipeline, {})

    def skipping(self, copy: Any, share: float) -> Any:
        name = "sampler" if copy.batch_sampler is None else "batch_sampler"
        vars(copy)[name] = _Skipping(getattr(copy, name), share)
        return copy

    def items_ahead_under(self, settings: Settings) -> int:
        counts = {name: settings[name] for name in _DEPTH if name in settings}
        return loader_settings.prefetched_items(loader_settings.apply(self.pipeline, counts))

    def starts_cold(self, settings: Settings) -> bool:
        persists = settings.get("persistent_workers", self.pipeline.persistent_workers)
        return bool(self.items_ahead_under(settings) and not persists)

    def worker_pids(self, iterator: Any) -> tuple[int, ...]:
        """The iterator may be a wrapper's, which holds the loader's."""
        held = [iterator] if is_loaders_iterator(iterator) else Reach([iterator]).objects
        own = next(filter(is_loaders_iterator, held), None)
        return tuple(worker.pid for worker in getattr(own, "_workers", ()))

    def why_not_adopted(self, settings: Settings) -> str | None:
        loader = self.pipeline
        if kept_by(loader):
            return "it keeps one iterator for all epochs, whose workers would go on as they are"
        if self._has_state and "num_workers" in settings:
            return "the script as it is written could not load a checkpoint of other workers"
        has_position = any(hasattr(type(each), "state_dict") for each in self._parts())
        is_deeper = self.items_ahead_under(settings) != self.items_ahead
        if has_position and is_deeper and not self._has_state:
            return "its state_dict() would no longer be at the model's position"
        if settings.keys() & {*loader_settings.REWRITES, hugging_face_formats.SETTING}:
            return "it would replace `loader.dataset`, which the script may use"
        context = loader.multiprocessing_context or multiprocessing
        if thread_pools.SETTING in settings and context.get_start_method() != "fork":
            return "its spawned workers could not start without feedrate"
        return None

    def _parts(self) -> list[Any]:
        loader = self.pipeline
        return [loader.sampler, loader.batch_sampler, loader.dataset]

    def adopt(self, pipeline: Any, configure: Change, iterate: Change) -> Change:
        """In place, since a trainer's wrapper and a checkpoint know only that object."""
        did_persist, states = pipeline.persistent_workers, [None]
        vars(pipeline).update(vars(configure(pipeline)))

        def renew(loader: Any) -> Any:
            """Workers that persist would not see what the script has set, as by `set_epoch`."""
            if loader.persistent_workers and not did_persist:
                state: Any = Reach([loader.dataset, loader.collate_fn]).state()
                if state != states[0]:
                    loader._iterator, states[0] = None, state
            return loader

        return renew


def _pinned(item: Any) -> Any:
    """PyTorch's own makes a list of a tuple, and fails on a tensor that is on the device."""
    try:
        pinned = pin_memory(item)
    except RuntimeError:
        return item
    return tuple(pinned) if type(item) is tuple else pinned


class _Skipping:
    """A sampler whose epochs are as long as another's, and begin part of the way through those."""

    def __init__(self, sampler: Any, share: float) -> None:
        self._sampler = sampler
        self._indices = itertools.chain.from_iterable(itertools.repeat(sampler))
        self._length = length_of(sampler)
        deadline = time.monotonic() + share * MOST_SKIPPING_SECONDS
        for _ in itertools.islice(self._indices, self._length and int(share * self._length)):
            if time.monotonic() > deadline:
                break

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sampler, name)

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[Any]:
        return itertools.islice(self._indices, self._length)
