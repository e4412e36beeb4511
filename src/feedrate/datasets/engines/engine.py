"""What every engine provides, and the settings that several share."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, Protocol, TypeVar

import msgspec

from feedrate.agent.errors import UsageError
from feedrate.agent.profiler.trace_task import SpanLog
from feedrate.agent.settings import Settings
from feedrate.agent.spans import Activity
from feedrate.datasets.format import Dataset
from feedrate.datasets.options import ReadOptions, checked_options

# Training reads batches, and this is Keras's default size.
BATCH_SIZE = 32

E = TypeVar("E", bound="Engine")


class Feed(Protocol):
    """An engine that has been started on a dataset."""

    def epoch(self) -> Iterator[Any]: ...

    def records(self, batch: Any) -> int: ...

    def depths(self) -> dict[str, int]:
        """Of each of its queues."""


class Engine(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Its fields are its settings. One that `ReadOptions` also has means the same here."""

    name: ClassVar[str]
    own_format: ClassVar[str | None] = None
    """The one format that this class is for, where its framework reads that in a way of its own."""

    @abstractmethod
    def start(self, dataset: Dataset, options: ReadOptions) -> Feed: ...

    def completed(self: E, dataset: Dataset, options: ReadOptions) -> E:
        """With the defaults that depend on the data. Refuses what the engine cannot do."""
        return self

    def idle(self) -> set[str]:
        """The settings that the values of the others leave without effect."""
        return {"workers"} if getattr(self, "pool", None) == "none" else set()

    def traced(self, log: SpanLog) -> AbstractContextManager[list[Activity]]:
        """Record its framework's work: in the log, or in the list as the context ends."""
        return nullcontext([])

    def untraced(self) -> list[str]:
        """Notes on what a trace cannot show. A worker that is a new interpreter gets no hooks."""
        return []

    @property
    def framework(self) -> str | None:
        return None

    @property
    def yields_batches(self) -> bool:
        return getattr(self, "batch_size", None) is not None

    def used(self) -> Settings:
        values, idle = msgspec.structs.asdict(self), self.idle()
        return {"engine": self.name, **{k: v for k, v in values.items() if k not in idle}}


def read_options(fields: tuple[str, ...], settings: Settings) -> ReadOptions:
    """What the native reader needs to give the same records."""
    shared = {k: v for k, v in settings.items() if k in ReadOptions.__struct_fields__}
    if shared.get("workers") == 0:
        shared.update(pool="none", workers=1)
    return checked_options({**shared, "fields": fields})


def check_local(engine: str, dataset: Dataset) -> None:
    """A framework's own storage client would look for credentials at addresses nobody named."""
    if dataset.files[0].is_remote:
        raise UsageError(
            f"The engine {engine} reads {dataset.format} files only from a local disk. "
            f"Copy {dataset.found.name} there, or use the engine native or torch."
        )
