"""The summary of a trace file. docs/run-file.md describes every key."""

from msgspec import Struct

from feedrate.model.diagnosis import Verdict


class Operation(Struct, frozen=True, kw_only=True):
    name: str
    category: str | None
    # Self time: without the operations inside it.
    seconds: float
    count: int | None = None


class Track(Struct, frozen=True, kw_only=True):
    """A thread, or with `thread` None a whole device or process."""

    device: str
    thread: str | None
    seconds: float
    top: list[Operation]


class Consumer(Struct, frozen=True, kw_only=True):
    """A loop that waits for input: there is one for each rank, or each case of a sweep."""

    name: str
    stall_share: float
    steps: int
    # Of all its steps together, the waits included.
    seconds: float


class TraceSummary(Struct, frozen=True, kw_only=True):
    events: int
    stall_share: float | None
    top: list[Operation]
    verdict: Verdict = "unknown"
    # Why there is no stall share, or else what was taken for a step.
    reason: str | None = None
    input_op: str | None = None
    consumers: list[Consumer] = []
    devices: list[Track] = []
    threads: list[Track] = []
    dropped_events: int = 0
    notes: list[str] = []
