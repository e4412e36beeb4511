"""All that was measured of one pipeline, and the shares that every cause reasons in."""

import math
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from feedrate.agent.profile import LineCost, Profile, StageCost, Tunable, TunableKind
from feedrate.diagnosis.yardstick import Yardstick, measured
from feedrate.model.dataset import DatasetInfo
from feedrate.model.result import Result
from feedrate.model.run import Machine


def _shm_bytes() -> int | None:
    return shutil.disk_usage("/dev/shm").total if os.path.isdir("/dev/shm") else None


def _own_seconds(stage: StageCost) -> float:
    """Without the wait for a core, which says more of the machine's load than of the stage."""
    if stage.role == "hand-over":  # where it blocks, it is for the other side's turn on a core
        return stage.cpu_seconds + min(stage.blocked_seconds, stage.cpu_seconds)
    return stage.seconds - (stage.core_wait_seconds or 0.0)


@dataclass(frozen=True, kw_only=True)
class Evidence:
    profile: Profile
    result: Result
    machine: Machine
    dataset: DatasetInfo | None = None
    # How often each record comes in an epoch, where the workers are to blame for more than once.
    copies: float | None = None
    shm_bytes: int | None = field(default_factory=_shm_bytes)
    yardstick: Yardstick = field(default_factory=measured)

    @property
    def cores(self) -> float:
        return min(self.machine.usable_cores, self.profile.allowed_cores or math.inf)

    @property
    def lost_share(self) -> float:
        """Of all the time: what input costs. Without a step, that is all of it."""
        stall_share = self.result.stall_share
        return 1.0 if stall_share is None else max(stall_share, 1e-6)

    @property
    def records_per_item(self) -> float:
        result = self.result
        if result.rate and result.items_per_second:
            return result.rate.value / result.items_per_second
        return max(self.profile.records, 1) / max(self.profile.items, 1)

    @property
    def record_bytes(self) -> float | None:
        result, item_bytes = self.result, self.profile.item_bytes
        if result.rate and result.bytes_per_second:
            return result.bytes_per_second / result.rate.value
        return item_bytes / self.records_per_item if item_bytes else None

    @property
    def epoch_records(self) -> int | None:
        return self.result.epoch_records or (self.dataset.records if self.dataset else None)

    @property
    def epoch_seconds(self) -> float | None:
        records, rate = self.epoch_records, self.result.rate
        return records / rate.value if records and rate else None

    def epoch_share(self, seconds: float | None) -> float:
        """Of the time lost to input: a cost that comes once in each epoch."""
        if not (seconds and self.epoch_seconds):
            return 0.0
        lost_seconds = self.lost_share * self.epoch_seconds
        if self.result.loop:  # a watched loop's rate and stall share leave its restarts out
            lost_seconds += self.result.epoch_restart_seconds or 0.0
        return min(max(seconds, 0.0) / lost_seconds, 1.0)

    def most_speedup(self, share: float) -> float:
        """If that share of the work vanished. Work that overlaps the step sets the whole pace."""
        takes_turns = all(stage.runs_in == "consumer" for stage in self.profile.stages)
        return 1 / max(1 - share * (self.lost_share if takes_turns else 1.0), 1e-9)

    def cost_seconds(self, stage: StageCost) -> float:
        """What a stage adds to a record's time, given how many run it at once."""
        # A library's pool only helps with a call that its caller's stage is already billed for.
        if stage.role == "other" and stage.runs_in == "threads":
            return 0.0
        at_once = max(stage.parallelism, 1)
        return max(_own_seconds(stage) / at_once, stage.cpu_seconds / min(at_once, self.cores))

    @cached_property
    def total_seconds(self) -> float:
        return sum(map(self.cost_seconds, self.profile.stages))

    def share(self, stage: StageCost) -> float:
        return self.cost_seconds(stage) / self.total_seconds if self.total_seconds else 0.0

    def part(self, stage: StageCost, seconds: float | None) -> float:
        """The share of all the cost that so many of a stage's own seconds make."""
        own_seconds = _own_seconds(stage)
        return self.share(stage) * min(seconds / own_seconds, 1) if seconds and own_seconds else 0.0

    def blocked_share(self, stage: StageCost) -> float:
        """Nothing, where there are so many that the cores are full while the others wait."""
        at_once = max(stage.parallelism, 1)
        is_full = stage.cpu_seconds / min(at_once, self.cores) > _own_seconds(stage) / at_once
        return 0.0 if is_full else self.part(stage, stage.blocked_seconds)

    def cpu_share(self, stage: StageCost) -> float:
        """Computing, and queueing for the GIL."""
        return self.share(stage) - self.blocked_share(stage)

    def line_cpu_share(self, stage: StageCost, line: LineCost) -> float:
        blocked = line.blocked_share
        if blocked is None:
            return line.share * self.cpu_share(stage)
        return min(line.share * (1 - blocked) * self.share(stage), self.cpu_share(stage))

    def total(self, share: Callable[[StageCost], float]) -> float:
        return sum(map(share, self.profile.stages))

    def top(self, share: Callable[[StageCost], float]) -> StageCost | None:
        return max(self.profile.stages, key=share, default=None)

    def tunables(self, kind: TunableKind) -> list[Tunable]:
        return [tunable for tunable in self.profile.tunables if tunable.kind == kind]
