"""The one protocol through which a library's loaders plug in, and how to find the right one."""

from __future__ import annotations

import importlib
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

from ..arguments import note_call
from ..items.counts import Batching
from ..patches import Patches
from ..profile import Profile, Tunable, TunableKind
from ..profiler.stage import LibraryStages
from ..record_check.frozen import Frozen
from ..settings import Settings
from ..spans import Activity
from ..user_code import made_at, note_origin, origin_lines
from .framework import packages_of
from .in_job import InJob, length_of
from .job_wrapper import JobWrapper
from .libraries import LOADERS, PLAIN_LOADER


@dataclass(frozen=True)
class Layout:
    """What a pipeline declares about its epochs before it is run."""

    epoch_items: int | None = None
    epoch_records: int | None = None
    endless: bool = False
    # Its first epoch fills a cache, and so says nothing about the later ones.
    caches: bool = False
    cached_records: int | None = None
    # The size of its shuffle buffer.
    buffer_records: int = 0
    # How many items its workers make before they are asked for.
    prefetched_items: int = 0


@dataclass(frozen=True)
class Description:
    kind: str
    pipeline: Any
    batching: Batching | None
    layout: Layout


@dataclass(frozen=True)
class Check:
    """A copy of a pipeline, made ready to have its records compared with another's."""

    pipeline: Any
    # Given the epoch's number, and the indices that it is to have in place of its sampler's.
    begin_epoch: Callable[[int, bytes | None], None]
    # Those that the epoch has used, if a record's random values now depend on its index alone.
    indices: Callable[[], bytes | None] = lambda: None
    drew_random: Callable[[], bool] = bool
    owns_generator: Callable[[], bool] = bool


class Loader:
    """What feedrate knows about one library's loaders. A `pipeline` is one of those loaders.

    Only `kind` and `classes` are needed to measure and watch it. No method changes a pipeline.
    """

    # As reports name it.
    kind = ""
    classes: tuple[type, ...] = ()
    # How the profiler tells its stages apart. The user's functions are stages without this.
    stages = LibraryStages()

    def owns(self, pipeline: Any) -> bool:
        return isinstance(pipeline, self.classes)

    # Its items and epochs.

    def batching(self, pipeline: Any) -> Batching | None:
        """None if it does not say. Asked before the iterator whose items are counted is made."""
        return None

    def wrapped_batching(self, pipeline: Any) -> Batching | None:
        """The same, for the items of something else that wraps it."""
        batching = self.batching(pipeline)
        return batching and Batching(batching.sizes, is_wrapped=True)

    def layout(self, pipeline: Any) -> Layout:
        return Layout(epoch_items=length_of(pipeline))

    def describe(self, pipeline: Any) -> Description:
        layout = self.layout(pipeline)
        return Description(self.kind, pipeline, self.batching(pipeline), layout)

    def shards(self, dataset: Any) -> int | None:
        """For a stream of the library's, which a DataLoader reads: the most workers it can use."""
        return None

    # Its settings.

    def settings(self, pipeline: Any) -> Settings:
        """The settings that `configure` takes, with their present values."""
        return {}

    def tunables(self, pipeline: Any) -> list[Tunable]:
        """Those that may speed it up, each with the edit that it stands for, and the place."""
        return []

    def risks(self, pipeline: Any) -> dict[str, TunableKind]:
        """The settings that can harm the records, by their names without a stage's.

        One of the kind "unordered" can when it is off, and any other when it is on. Workers are
        always checked, and need no entry.
        """
        return {}

    def configure(self, pipeline: Any, settings: Settings) -> Any:
        """A fresh one with other settings."""
        raise NotImplementedError

    def note_origins(self, patches: Patches) -> None:
        """From now on, remember which line of the user's makes each one."""
        for kind in self.classes:
            note_making(patches, kind)

    # In a trial.

    def for_trial(self, pipeline: Any) -> Any:
        """The pipeline, or a copy of it, that leaves the user's files and workers alone."""
        return pipeline

    def for_checking(self, pipeline: Any, seed: int) -> Check | None:
        """None if its records can be checked as it is."""
        return None

    def unshuffled(self, pipeline: Any) -> Any:
        """For a check: a copy that does not shuffle each worker's records, or else the pipeline.

        A DataLoader also asks this about its dataset, of the library that has made that. It
        raises ResampledError where no copy would have each record once.
        """
        return pipeline

    def frozen_randomness(self, pipeline: Any, is_training: bool) -> Frozen | None:
        """By a short experiment. Unless it `is_training`, it may be a validation set."""
        return None

    def profile(self, pipeline: Any, seconds: float) -> Profile | None:
        """The stages of a pipeline that runs outside Python, where the profiler cannot see."""
        return None

    def own_events(self) -> AbstractContextManager[list[Activity]] | None:
        """For a trace of such a pipeline: gives a list, and fills it as it ends."""
        return None

    # In the user's own loop.

    def watch(self, hook: Any) -> None:
        """Tell a `hook.wrappers.Hook` which methods to time."""
        for kind in self.classes:
            hook.watch_class(kind)

    def is_timed_outside(self, pipeline: Any, in_experiments: bool) -> bool:
        """If not, the loader inside it is timed. Experiments read ahead from the one that is."""
        return True

    def origin(self, pipeline: Any) -> tuple[tuple[str, ...], Any]:
        """The user's lines that made it, and what tells apart those that they make in turn."""
        return origin_lines(pipeline), None

    def watched_settings(self, pipeline: Any) -> Settings:
        """Those that `watch` reports. Reading them must not disturb or delay the loop."""
        return self.settings(pipeline)

    def watched_tunables(self, pipeline: Any) -> list[Tunable]:
        """Those that `watch` can name in a fix, on the same terms."""
        return self.tunables(pipeline) if self.watched_settings(pipeline) else []

    def watched_stages(self) -> type | None:
        """For a pipeline that runs outside Python, its own kind of `hook.windows.Stages`."""
        return None

    def prepare_for_experiments(self, patches: Patches) -> None:
        """From now on, note whatever `in_job` will have to know."""

    def in_job(self, pipeline: Any) -> InJob:
        """Asked as each pass begins, so it has to be quick."""
        return InJob(pipeline)


class Wrapper(Loader):
    """For loaders that wrap another. They are timed from outside, and tuned by the inner one."""

    def inner(self, pipeline: Any) -> Any:
        raise NotImplementedError

    def around(self, pipeline: Any, inner: Any) -> Any:
        """A fresh one that wraps `inner` instead."""
        raise NotImplementedError

    def batching(self, pipeline: Any) -> Batching | None:
        loader, inner = self._opened(pipeline)
        return loader.wrapped_batching(inner)

    def wrapped_batching(self, pipeline: Any) -> Batching | None:
        return self.batching(pipeline)

    def settings(self, pipeline: Any) -> Settings:
        loader, inner = self._opened(pipeline)
        return loader.settings(inner)

    def watched_settings(self, pipeline: Any) -> Settings:
        loader, inner = self._opened(pipeline)
        return loader.watched_settings(inner)

    def tunables(self, pipeline: Any) -> list[Tunable]:
        loader, inner = self._opened(pipeline)
        return [
            replace(each, where=each.where or made_at(inner)) for each in loader.tunables(inner)
        ]

    def risks(self, pipeline: Any) -> dict[str, TunableKind]:
        loader, inner = self._opened(pipeline)
        return loader.risks(inner)

    def configure(self, pipeline: Any, settings: Settings) -> Any:
        loader, inner = self._opened(pipeline)
        return self.around(pipeline, loader.configure(inner, settings))

    def for_trial(self, pipeline: Any) -> Any:
        loader, inner = self._opened(pipeline)
        own = loader.for_trial(inner)
        return pipeline if own is inner else self.around(pipeline, own)

    def for_checking(self, pipeline: Any, seed: int) -> Check | None:
        loader, inner = self._opened(pipeline)
        check = loader.for_checking(inner, seed)
        return check and replace(check, pipeline=self.around(pipeline, check.pipeline))

    def unshuffled(self, pipeline: Any) -> Any:
        if not self.owns(pipeline):  # but is a dataset of the same library
            return pipeline
        loader, inner = self._opened(pipeline)
        own = loader.unshuffled(inner)
        return pipeline if own is inner else self.around(pipeline, own)

    def frozen_randomness(self, pipeline: Any, is_training: bool) -> Frozen | None:
        loader, inner = self._opened(pipeline)
        return loader.frozen_randomness(inner, is_training)

    def is_timed_outside(self, pipeline: Any, in_experiments: bool) -> bool:
        loader, inner = self._opened(pipeline)
        return loader.is_timed_outside(inner, in_experiments)

    def origin(self, pipeline: Any) -> tuple[tuple[str, ...], Any]:
        loader, inner = self._opened(pipeline)
        lines, trait = loader.origin(inner)
        return lines or origin_lines(pipeline), (self.kind, trait)

    def in_job(self, pipeline: Any) -> InJob:
        loader, inner = self._opened(pipeline)
        return JobWrapper(pipeline, loader.in_job(inner), self.inner, self.around)

    def _opened(self, pipeline: Any) -> tuple[Loader, Any]:
        inner = self.inner(pipeline)
        return loader_for(inner), inner


def note_making(patches: Patches, kind: type) -> None:
    """From now on, each instance remembers the user's call that has made it."""
    constructor = inspect.getattr_static(kind, "__init__")

    def note(made: Any, *_: Any) -> None:
        note_origin(made)
        note_call(made, constructor)

    patches.after(kind, "__init__", note)


def loader_for(pipeline: Any) -> Loader:
    return library_loader(pipeline) or _loaded(PLAIN_LOADER)


def library_loader(pipeline: Any) -> Loader | None:
    """None for a plain iterable."""
    return next((each for each in loaders_behind(pipeline) if each.owns(pipeline)), None)


def loaders_behind(value: Any) -> Iterator[Loader]:
    """Those of the libraries that define its class or a base."""
    packages = packages_of(type(value))
    asked = (name for name in LOADERS if name.partition(".")[0] in packages and name in sys.modules)
    return map(loader_of_library, asked)


def loader_of_library(package: str) -> Loader:
    return _loaded(LOADERS[package])


def _loaded(module: str) -> Loader:
    loader: Loader = importlib.import_module(module, __package__).LOADER
    return loader


def is_iterable(value: Any) -> bool:
    """Or a library's way to make a loader, such as a LightningDataModule."""
    is_plain = isinstance(value, Iterable) or hasattr(type(value), "__getitem__")
    return is_plain or library_loader(value) is not None
