"""The summary of a trace file. docs/run-file.md describes every key."""

from dataclasses import dataclass, field

from feedrate.model.diagnosis import Verdict


@dataclass(frozen=True, kw_only=True)
class Operation:
    name: str
    category: str | None
    # Self time: without the operations inside it.
    seconds: float
    count: int | None = None


@dataclass(frozen=True, kw_only=True)
class Track:
    """A thread, or with `thread` None a whole device or process."""

    device: str
    thread: str | None
    seconds: float
    top: list[Operation]


@dataclass(frozen=True, kw_only=True)
class Consumer:
    """A loop that waits for input: there is one for each rank, or each case of a sweep."""

    name: str
    stall_share: float
    steps: int
    # Of all its steps together, the waits included.
    seconds: float
    # Where the stall share is a device's idle time: the host's waits in the same steps.
    host_wait_share: float | None = None
    # Why the stall share may be too high, and how low it may then be, if that is known.
    upper_bound: str | None = None
    least_stall_share: float | None = None


@dataclass(frozen=True, kw_only=True)
class TraceSummary:
    events: int
    stall_share: float | None
    top: list[Operation]
    verdict: Verdict = "unknown"
    # Why there is no stall share, or else what was taken for a step.
    reason: str | None = None
    upper_bound: str | None = None
    input_op: str | None = None
    consumers: list[Consumer] = field(default_factory=list)
    devices: list[Track] = field(default_factory=list)
    threads: list[Track] = field(default_factory=list)
    dropped_events: int = 0
    notes: list[str] = field(default_factory=list)
