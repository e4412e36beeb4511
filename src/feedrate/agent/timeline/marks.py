"""What a timing loop is told, and what it hands back."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..items.counts import RecordsRule


@dataclass(frozen=True)
class Length:
    """How far to run. The first limit reached ends the run; with none, only Pause does."""

    # Counted from the first item.
    seconds: float | None = None
    items: int | None = None
    epochs: int | None = None


@dataclass(frozen=True)
class Go:
    length: Length
    tick_seconds: float
    # Abandon the current epoch and begin a new timeline. Otherwise the timeline goes on from
    # where it paused, without the paused time.
    restart: bool = False
    # For a slice of a pair: keep the loop's thread on this of the process's cores, counting round.
    core: int | None = None


@dataclass(frozen=True)
class Chunk:
    """What the timing loop saw during one tick. `stats.timeline` describes the arrays."""

    # The timeline's zero on `time.perf_counter`, which all processes of one machine share.
    origin_seconds: float
    marks: bytes
    epoch_ends: bytes
    waits: bytes
    restart_waits_seconds: list[float]
    # Weighted totals over the items that were sized; their ratio is bytes per record.
    sized_bytes: float
    sized_records: float
    records_rule: RecordsRule | None
    # Why the sizes cannot be trusted, if an item held something of unknown size.
    unsized: str | None
    # The name of a type that may do its work only when it is used, if an item held one.
    lazy_type: str | None
    gauges: dict[str, int] = field(default_factory=dict)
    # The loop thread's time on a core while it took these items, if it never slept meanwhile.
    core_seconds: float | None = None
    last: bool = False
    exhausted: bool = False
    # In the last chunk, from a workload that counts them itself.
    faults_per_item: float | None = None
