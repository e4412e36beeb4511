"""The one protocol through which a framework plugs in."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from ..profile import Profile, Tunable
from ..settings import Settings
from ..spans import Activity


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


@dataclass(frozen=True)
class Batching:
    """How a pipeline says that it batches."""

    # The batch sizes, outermost first: empty if it does not batch, None for a size that varies.
    sizes: tuple[int | None, ...]
    # Gives each item's exact records, where the framework knows them without looking at the item.
    count: Callable[[Any], int] | None = None


@dataclass(frozen=True)
class Description:
    kind: str
    # What to iterate: the pipeline itself, or a copy that reports to `batching.count`.
    pipeline: Any
    batching: Batching | None
    layout: Layout
    original: Any = None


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


class Adapter:
    """A framework overrides what it has. Its module is imported only once the framework is."""

    def owns(self, pipeline: Any) -> bool:
        return False

    def describe(self, pipeline: Any) -> Description:
        raise NotImplementedError

    def settings(self, pipeline: Any) -> Settings:
        """The settings that `configure` takes, with their present values."""
        return {}

    def configure(self, pipeline: Any, settings: Settings) -> Any:
        """A copy with other settings. The pipeline itself stays as it was."""
        raise NotImplementedError

    def tunables(self, pipeline: Any) -> list[Tunable]:
        """The settings that may speed the pipeline up."""
        return []

    def note_origins(self) -> None:
        """From now on, remember which line of the user's adds each stage."""

    def profile(self, pipeline: Any, seconds: float) -> Profile | None:
        """The stages of a pipeline that runs outside Python, where the probe cannot see."""
        return None

    def own_events(self) -> AbstractContextManager[list[Activity]] | None:
        """For a trace of such a pipeline: gives a list, and fills it as it ends."""
        return None

    def sparing_files(self, pipeline: Any) -> Any:
        """The pipeline, or a copy of it, that writes to none of the user's cache files."""
        return pipeline

    def for_checking(self, pipeline: Any, seed: int) -> Check | None:
        """None if the pipeline can be checked as it is."""
        return None

    def as_plain(self, value: Any) -> Any:
        """A value as numpy arrays or lists of them, where `numpy.asarray` would not do."""
        return value

    def seed(self, seed: int) -> None:
        """Seed the framework's global generator."""

    def note_randomness(self) -> Callable[[], object]:
        """A function that puts the framework's global generator back as it is now."""
        return tuple

    def is_asynchronous(self, value: Any) -> bool:
        """Whether a value can be handed over before it has been computed."""
        return False

    def wait(self, value: Any) -> None:
        raise NotImplementedError

    def size_bytes(self, value: Any) -> int | None:
        """The size of a value whose `nbytes` is missing or misleading."""
        return None

    def reseed(self) -> None:
        """Give a forked process the fresh random state that a new interpreter would have."""
