"""A case: plain data that says what to run, and in what kind of process."""

from typing import Literal, TypeAlias

from msgspec import Struct

from feedrate.model.tasks import Task
from feedrate.model.transfer import TransferSource

SettingValue: TypeAlias = bool | int | float | str | None
Settings: TypeAlias = dict[str, SettingValue]

# The values of the setting `allocator`. After the system's own, the likeliest to help comes first.
ALLOCATORS = ("glibc", "tcmalloc", "jemalloc", "mimalloc", "glibc-hugepages")


class NamedSource(Struct, frozen=True, tag="named"):
    """`file.py:name` or `package.module:name`."""

    location: str
    attribute: str
    is_file: bool
    # Pickled, because a message would turn a tuple into a list.
    arguments: bytes | None = None


class LiveSource(Struct, frozen=True, tag="live"):
    """A function or a pipeline handed over in Python, pickled with its arguments."""

    # None where it cannot be pickled; the inline executor then holds the object itself.
    payload: bytes | None
    sys_path: tuple[str, ...] = ()


class DatasetSource(Struct, frozen=True, tag="dataset"):
    path: str
    fields: tuple[str, ...] = ()


class RungSource(Struct, frozen=True, tag="rung"):
    """A dataset, read only as far as one rung of its ladder."""

    path: str
    fields: tuple[str, ...]
    decode: bool
    rung: str
    records: int


class MicroSource(Struct, frozen=True, tag="micro"):
    """A function to call over and over. The case's settings are its keyword arguments."""

    function: NamedSource | LiveSource
    # TensorFlow's execution mode. None runs it as it is written.
    mode: str | None = None


class DispatchSource(Struct, frozen=True, tag="dispatch"):
    """A built-in op on arrays so small that it costs only its dispatch."""

    framework: str
    mode: str
    op: str


class ProductSource(Struct, frozen=True, tag="product"):
    """Products of square matrices, on this many cores."""

    framework: str
    cores: int
    size: int
    # Which of TensorFlow's "devs", "inter" and "intra" equal `cores`. The others are 1.
    follow: tuple[str, ...] = ()
    constants: bool = False


class ConfinedSource(Struct, frozen=True, tag="confined"):
    """A function to call over and over, on this many cores."""

    function: NamedSource | LiveSource
    cores: int


Source: TypeAlias = (
    NamedSource
    | LiveSource
    | DatasetSource
    | RungSource
    | TransferSource
    | MicroSource
    | DispatchSource
    | ProductSource
    | ConfinedSource
)


class LocalFiles(Struct, frozen=True):
    """The files that a case reads, and the state of the page cache that was asked for."""

    total_bytes: int
    cache: Literal["cold", "warm"] | None = None
    # Taken out of the page cache before each epoch.
    evicted: tuple[str, ...] = ()


class Process(Struct, frozen=True):
    """What a case needs of its process. Cases that agree here can share a parent."""

    python: str | None = None
    env: tuple[tuple[str, str], ...] = ()
    # False starts each trial in a fresh interpreter, for systems where forking is unsafe.
    fork: bool = True
    # An engine's framework. It gets a parent of its own, so that no other case is billed for its
    # memory.
    framework: str | None = None
    # What `env` is meant to load. The executor sets both from the setting `allocator`.
    allocator: str | None = None


class TrainingStep(Struct, frozen=True):
    """The user's own function, which is given each item."""

    source: NamedSource | LiveSource
    # Give it the first item again and again, to find how fast it is with a free loader.
    replay: bool = False


class Rank(Struct, frozen=True):
    """One of `count` trials that run at once on a cluster, each on its own share of the data."""

    index: int
    count: int
    # Its place among the chosen nodes.
    node: int
    # The files and bytes that the dataset must have there too, or the shares would not fit.
    dataset_size: tuple[int, int] | None = None


class Case(Struct, frozen=True):
    name: str
    source: Source
    settings: Settings = {}
    process: Process = Process()
    records_per_item: int | None = None
    step_seconds: float | None = None
    # The cores that the emulated step keeps busy.
    step_cores: float = 0.0
    step: TrainingStep | None = None
    files: LocalFiles | None = None
    rank: Rank | None = None
    # None: be timed.
    task: Task | None = None
