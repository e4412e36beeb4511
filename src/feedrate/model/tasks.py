"""What a trial can be asked to do instead of being timed, and what it answers."""

from typing import TypeAlias

from msgspec import Struct

# The second shows what an epoch keeps of the one before.
DIGESTED_EPOCHS = 2
# Of each epoch. It keeps a digest of the smallest records to a few seconds and megabytes.
MOST_DIGESTED_RECORDS = 100_000


class ProfileTask(Struct, frozen=True, tag="profile"):
    """Look inside the pipeline for about this long, at the case's pace."""

    seconds: float
    # Also record when each thing happened, for a Chrome trace.
    activity: bool = False


class NativeStacksTask(Struct, frozen=True, tag="native-stacks"):
    """Sample the native stacks of the workload's processes, with the profiler at this path."""

    library: str
    seconds: float


class ListTask(Struct, frozen=True, tag="list"):
    """Name the functions of a module that begin so."""

    prefix: str


class CallProfileTask(Struct, frozen=True, tag="call-profile"):
    """Make some calls under a framework's own profiler."""

    folder: str
    python: bool
    calls: int
    # None: the framework that the function uses, and `fallback` if it uses none.
    framework: str | None
    fallback: str


class CallTraceTask(Struct, frozen=True, tag="call-trace"):
    """Make some calls, and record when each thing happened."""

    calls: int


class LadderTask(Struct, frozen=True, tag="ladder"):
    """Profile a dataset of this many records: its ladder's rungs, and its fields."""

    seconds: float
    records: int


class DescribeTask(Struct, frozen=True, tag="describe"):
    """Give the pipeline's levers, as a profile, without running it."""


class DigestTask(Struct, frozen=True, tag="digest"):
    """Fingerprint the records of two epochs, or of their starts."""

    seed: int
    # An epoch is broken off this long after its first item, once it has given `fewest_items`.
    epoch_seconds: float
    fewest_items: int = 1
    most_items: int | None = None
    # Sums differ in their last bits by the number of threads, so both sides get one.
    one_thread: bool = False
    # For each epoch, an earlier digest's indices, to take the place of the sampler's own.
    indices: tuple[bytes | None, ...] = ()


CallTask: TypeAlias = ListTask | CallProfileTask | CallTraceTask
Task: TypeAlias = ProfileTask | LadderTask | DescribeTask | DigestTask | CallTask | NativeStacksTask
