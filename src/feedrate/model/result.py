"""What was measured for one case. docs/run-file.md describes every key."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from feedrate.agent.items.counts import RecordsRule
from feedrate.agent.settings import Settings
from feedrate.model.transfer import Transfer

CacheState: TypeAlias = Literal["cold", "warm", "mixed"]
# Its fetches could not be timed; each came from a new iterator; or too few came in a row.
Unobserved: TypeAlias = Literal["untimed", "new-iterators", "too-few-items"]

# As a loop's `upper_bound`. Stored runs have these words.
IN_BACKGROUND = "a background thread fetches the items, while the step may go on"

# Runs without `loop.unobserved` have it only in these words of their reason.
_STORED_WORDS: dict[Unobserved, str] = {
    "too-few-items": "too few of them in a row",
    "new-iterators": "came from a new iterator",
}


@dataclass(frozen=True)
class Estimate:
    """A figure with its 95% interval. One trial alone gives no interval."""

    value: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Waits:
    p50: float
    p99: float
    max: float
    # The wait that this percentage of items did not exceed.
    percentiles: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Caveat:
    """A warning: the observation, its likely cause and the remedy."""

    code: str
    message: str


@dataclass(frozen=True)
class Series:
    """A figure over a trial's time, which is zero when the first item is asked for."""

    seconds: list[float]
    values: list[float]


@dataclass(frozen=True, kw_only=True)
class Trial:
    node: str
    # On a cluster, the trials of one round ran at once.
    round: int | None = None
    rank: int | None = None
    rate: float
    items: int
    records: int
    seconds: float
    window_start_seconds: float
    window_end_seconds: float
    window_records: int
    window_basis: Literal["epochs", "cycles", "items"]
    edge_share: float
    setup_seconds: float | None
    first_item_seconds: float
    warmup_seconds: float
    epoch_restart_seconds: float | None
    stall_share: float | None
    busy_cores: float | None
    peak_memory_bytes: int | None
    # "records" delivered so far, "memory_bytes", and the depth of each queue.
    series: dict[str, Series] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class CacheFigure:
    """A dataset's rate in trials that were seen to read from storage, or from the page cache."""

    rate: Estimate
    steady: bool
    storage_share: float
    disk_bytes_per_second: float | None
    stall_share: float | None
    trial_count: int


@dataclass(frozen=True)
class ProfiledRun:
    """A short run under a profiler, which no other figure uses."""

    path: str
    profiler: str
    python: bool
    calls: int
    call_seconds: float


@dataclass(frozen=True, kw_only=True)
class Scaling:
    """A core count, set against the lowest that was measured in the same way."""

    base_cores: int
    speedup: Estimate
    efficiency: float
    # Of one call.
    wall_seconds: float
    cpu_seconds: float | None
    # Whether this is the setting to use with its framework.
    recommended: bool


@dataclass(frozen=True, kw_only=True)
class WatchedLoop:
    """A loader as a script used it."""

    kind: str
    where: str | None
    pid: int
    rank: int | None
    # The loader that the verdict is about. Among ranks, it is the one that waits most.
    main: bool = False
    evaluating: bool = False
    items: int
    epochs: int
    # Of the loop's whole time: what its epochs' first items took beyond an ordinary wait.
    restart_share: float | None = None
    # Whether that is a part of the result's rate and stall share. In older runs it is not.
    counts_restarts: bool = False
    # Why the model may have been at work during the waits.
    upper_bound: str | None = None
    # Older runs lack it, so read `Result.unobserved`.
    unobserved: Unobserved | None = None

    @property
    def is_in_background(self) -> bool:
        """What is timed as its step may then be the wait for a full queue."""
        return self.upper_bound == IN_BACKGROUND


@dataclass(frozen=True, kw_only=True)
class Result:
    name: str
    settings: Settings
    status: Literal["ok", "failed", "skipped"]
    reason: str | None = None
    unit: Literal["records", "bytes", "calls", "flops"] = "records"
    rate: Estimate | None = None
    best: bool = False
    items_per_second: float | None = None
    bytes_per_second: float | None = None
    records_rule: RecordsRule | None = None
    epoch_records: int | None = None
    # The longest unbroken trial, from its first item.
    covered_seconds: float | None = None
    step_seconds: float | None = None
    stall_share: float | None = None
    utilisation: float | None = None
    setup_seconds: float | None = None
    first_item_seconds: float | None = None
    warmup_seconds: float | None = None
    epoch_restart_seconds: float | None = None
    wait_seconds: Waits | None = None
    busy_cores: float | None = None
    peak_memory_bytes: int | None = None
    page_faults_per_item: float | None = None
    disk_bytes_per_second: float | None = None
    cache: CacheState | None = None
    # Of the dataset's bytes that were read, the share that the page cache did not have.
    storage_share: float | None = None
    # From `measure`. The one that `cache` names repeats this result's own figures.
    cold: CacheFigure | None = None
    warm: CacheFigure | None = None
    # What the workload found out about itself while it was set up.
    facts: Settings = field(default_factory=dict)
    scaling: Scaling | None = None
    profiles: list[ProfiledRun] | None = None
    transfer: Transfer | None = None
    # For a loader that was watched in a script.
    loop: WatchedLoop | None = None
    # The reason for each figure that is null although the case ran.
    unmeasured: dict[str, str] = field(default_factory=dict)
    warnings: list[Caveat] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)

    @property
    def unobserved(self) -> Unobserved | None:
        """Why a watched loader has no rate."""
        if self.loop is None or self.rate is not None:
            return None
        stored = (why for why, words in _STORED_WORDS.items() if words in (self.reason or ""))
        return self.loop.unobserved or next(stored, "untimed")

    @property
    def is_level(self) -> bool:
        """Whether this is a level of reading a dataset, and not a way of delivering it."""
        return list(self.settings) == ["rung"]  # the run file's key for a level
