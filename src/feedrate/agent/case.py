"""A case: plain data that says what to run, and in what kind of process."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeVar

from .settings import Settings
from .workload import Workload

Answer_co = TypeVar("Answer_co", covariant=True)

# The values of the setting `allocator`. After the system's own, the likeliest to help comes first.
ALLOCATORS = ("glibc", "tcmalloc", "jemalloc", "mimalloc", "glibc-hugepages")


class Source(Protocol):
    """Plain data that is sent to a trial's process, and builds there what is to be timed.

    Its module imports nothing heavy, since the user's code must be the first to import numpy: it
    may set the variables that size numpy's thread pool.
    """

    def build(self, case: Case) -> Workload: ...


class Task(Protocol[Answer_co]):
    """What a trial can be asked to do instead of being timed. It travels as a source does."""

    def perform(self, case: Case, build: Build) -> Answer_co:
        """`build` runs the user's code, so whatever must watch it do so starts before the call."""


class StepSource(Protocol):
    def load_step(self) -> Any: ...


@dataclass(frozen=True)
class LocalFiles:
    """The files that a case reads, and the state of the page cache that was asked for."""

    # What the selected fields and shard take as stored. On a cluster, that is for all the ranks.
    total_bytes: int
    cache: Literal["cold", "warm"] | None = None
    exceeds_memory: bool = False
    # Why a read from storage would look like one from the cache, if it would.
    uncounted: str | None = None
    # The path and size of each file, if what the trial reads is to be taken out of the page cache.
    evicted: tuple[tuple[str, int], ...] = ()
    # Whether only the selected columns are read of them.
    by_columns: bool = False
    # Take out a whole epoch's bytes before it begins, and not just ahead of the reader.
    evicts_all: bool = False


@dataclass(frozen=True)
class Process:
    """What a case needs of its process. Cases that agree here can share a fork server."""

    python: str | None = None
    env: tuple[tuple[str, str], ...] = ()
    # False starts each trial in a fresh interpreter, for systems where forking is unsafe.
    fork: bool = True
    # An engine's framework. It gets a fork server of its own, so that no other case is billed for
    # its memory.
    framework: str | None = None
    # What `env` is meant to load. The runner sets both from the setting `allocator`.
    allocator: str | None = None


@dataclass(frozen=True)
class TrainingStep:
    """The user's own function, which is given each item."""

    source: StepSource
    # Give it the first item again and again, to find how fast it is with a free loader.
    replay: bool = False


@dataclass(frozen=True)
class Rank:
    """One of `count` trials that run at once on a cluster, each on its own share of the data."""

    index: int
    count: int
    # Its place among the chosen nodes.
    node: int
    # The files and bytes that the dataset must have there too, or the shares would not fit.
    dataset_size: tuple[int, int] | None = None


@dataclass(frozen=True)
class Case:
    name: str
    source: Source
    settings: Settings = field(default_factory=dict)
    process: Process = Process()
    records_per_item: int | None = None
    step_seconds: float | None = None
    step: TrainingStep | None = None
    files: LocalFiles | None = None
    rank: Rank | None = None
    # For the global random generators. None: each trial draws other numbers.
    seed: int | None = None
    # None: be timed.
    task: Task[Any] | None = None


# How a trial gets its workload: from the case's source, or from an object that is at hand.
Build = Callable[[Case], Workload]
