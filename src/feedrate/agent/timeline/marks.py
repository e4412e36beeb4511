"""What every loop records, whether it is a trial's or the user's own; and what a trial is told.

A *point* is a row of running totals at one moment. A *mark* is the point at which an item arrived,
and an *epoch's end* the point at which its last step was over. The clock starts when the first item
is asked for, and runs only during that loader's waits and the steps between them.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from ..items.counts import RecordsRule

# The columns of a point. WAITED counts every wait, and EPOCHS those that have ended. WAIT is that
# one item's wait, and 0 for the first item of an epoch, whose wait is a start or a restart.
POINT_COLUMNS = 6
SECONDS, ITEMS, RECORDS, WAITED, EPOCHS, WAIT = range(POINT_COLUMNS)
# The columns of a sampled wait. WEIGHT is the number of waits that it stands for.
SAMPLE_COLUMNS = 3
AT, LENGTH, WEIGHT = range(SAMPLE_COLUMNS)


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
    # It will be suspended again and again, with its workers, from its first item on.
    is_suspended: bool = False


@dataclass(frozen=True)
class Chunk:
    """What a loop has recorded since the last chunk. Its rows are packed as doubles."""

    # The timeline's zero on `time.perf_counter`, which all processes of one machine share.
    origin_seconds: float
    marks: bytes
    epoch_ends: bytes
    waits: bytes
    restart_waits_seconds: list[float]
    # Weighted totals over the items that were sized; their ratio is bytes per record.
    sized_bytes: float = 0.0
    sized_records: float = 0.0
    records_rule: RecordsRule | None = None
    # Why the sizes cannot be trusted, if an item held something of unknown size.
    unsized: str | None = None
    # The name of a type that may do its work only when it is used, if an item held one.
    lazy_type: str | None = None
    gauges: dict[str, int] = field(default_factory=dict)
    # The loop thread's time on a core while it took these items, if it never slept meanwhile.
    core_seconds: float | None = None
    last: bool = False
    exhausted: bool = False
    # In the last chunk, from a workload that counts them itself.
    faults_per_item: float | None = None
