"""A dataset's profile: the cost that each level of the read adds, and that of each field."""

import re
import sys
import time
from dataclasses import dataclass, replace
from typing import Any

from msgspec import structs

from feedrate.agent.case import Case
from feedrate.agent.profile import Profile, Role, StageCost, Tunable, TunableKind
from feedrate.datasets.catalog import open_dataset
from feedrate.datasets.engines.engine import read_options
from feedrate.datasets.format import ColumnarDataset, Dataset
from feedrate.datasets.levels import Level, levels_of
from feedrate.datasets.options import ReadOptions

# Each field costs a pass of its own, so only those that take the most room are timed.
MOST_FIELDS = 6
# The levels take turns this often, and each one's quickest pass counts: a difference of two noisy
# figures would be mostly noise.
ROUNDS = 3
# The first piece may pay for a large page that later ones come from, so a pass outlasts it.
FIRST_PIECE_FACTOR = 5
_ROLES: dict[str, Role] = {"read": "read", "decompress": "decompress"}
_POOLS: dict[TunableKind, str] = {"threads": "thread", "processes": "process"}
_NO_CORE_WAITS = "This system does not show waits for a core, so they count as blocked."


@dataclass(frozen=True)
class _Cost:
    """For each record."""

    cpu_seconds: float = 0.0
    blocked_seconds: float = 0.0
    size_bytes: float = 0.0

    @property
    def seconds(self) -> float:
        return self.cpu_seconds + self.blocked_seconds


def profile(
    path: str, fields: tuple[str, ...], case: Case, seconds: float, records: int
) -> Profile:
    began = time.perf_counter()
    dataset, options = open_dataset(path), read_options(fields, case.settings)
    levels = levels_of(dataset, options, records)
    alone = {
        name: levels_of(dataset, structs.replace(options, fields=(re.escape(name),)), records)[-1]
        for name in _largest_fields(dataset, options)
    }
    costs = _quickest([*levels, *alone.values()], seconds)
    stages = [
        _stage(level.name, _ROLES.get(level.name, "transform"), cost, below, options)
        for level, cost, below in zip(levels, costs, [_Cost(), *costs], strict=False)
    ]
    # Columns are read apart. In other formats every field's pass includes splitting the records.
    is_columnar = isinstance(dataset, ColumnarDataset)
    shared = _Cost() if is_columnar or len(levels) < 2 else costs[len(levels) - 2]
    of_fields = [
        _stage(name, "transform", cost, shared, options)
        for name, cost in zip(alone, costs[len(levels) :], strict=True)
    ]
    return Profile(
        kind=dataset.format,
        stages=stages,
        fields=_within(of_fields, costs[len(levels) - 1].seconds - shared.seconds),
        tunables=_tunables(case),
        seconds=time.perf_counter() - began,
        items=0,
        records=records,
        blind_spots=[] if sys.platform == "linux" else [_NO_CORE_WAITS],
    )


def _within(fields: list[StageCost], seconds: float) -> list[StageCost]:
    """Read alone, each field also pays for the pass, so together they may exceed their levels."""
    total_seconds = sum(field.seconds for field in fields)
    scale = max(seconds, 0.0) / total_seconds if total_seconds > max(seconds, 0.0) else 1.0
    return [
        replace(f, cpu_seconds=scale * f.cpu_seconds, blocked_seconds=scale * f.blocked_seconds)
        for f in fields
    ]


def _largest_fields(dataset: Dataset, options: ReadOptions) -> list[str]:
    fields = [field for field in dataset.info().fields if options.selects(field.name)]
    fields.sort(key=lambda field: -(field.share or 0.0))
    return [field.name for field in fields[:MOST_FIELDS]] if options.decode and fields[1:] else []


def _quickest(levels: list[Level], seconds: float) -> list[_Cost]:
    deadline, each_seconds = time.perf_counter() + seconds, seconds / ROUNDS / len(levels)
    rounds: list[list[_Cost]] = []
    while len(rounds) < ROUNDS and (not rounds or time.perf_counter() < deadline):
        rounds.append([_time(level, each_seconds) for level in levels])
    return [min(passes, key=lambda cost: cost.seconds) for passes in zip(*rounds, strict=True)]


def _time(level: Level, seconds: float) -> _Cost:
    """A pass over the dataset, or over its start."""
    records, size_bytes, first_seconds = 0, 0, 0.0
    began, cpu_began, waited = time.perf_counter(), time.process_time(), _core_wait_seconds()
    for piece_records, piece_bytes in level:
        records, size_bytes = records + piece_records, size_bytes + piece_bytes
        elapsed_seconds = time.perf_counter() - began
        if records and not first_seconds:
            first_seconds = elapsed_seconds
        if records and elapsed_seconds > max(seconds, FIRST_PIECE_FACTOR * first_seconds):
            break
    cpu_seconds = time.process_time() - cpu_began
    idle_seconds = time.perf_counter() - began - cpu_seconds - (_core_wait_seconds() - waited)
    records = max(records, 1)
    return _Cost(cpu_seconds / records, max(idle_seconds, 0.0) / records, size_bytes / records)


def _core_wait_seconds() -> float:
    try:
        with open("/proc/thread-self/schedstat") as file:
            return int(file.read().split()[1]) / 1e9
    except OSError:
        return 0.0


def _stage(name: str, role: Role, cost: _Cost, below: _Cost, options: ReadOptions) -> StageCost:
    place: Any = {"none": "consumer", "thread": "threads", "process": "processes"}[options.pool]
    return StageCost(
        name=name,
        role=role,
        runs_in=place,
        parallelism=1 if options.pool == "none" else options.workers,
        cpu_seconds=max(cost.cpu_seconds - below.cpu_seconds, 0.0),
        blocked_seconds=max(cost.blocked_seconds - below.blocked_seconds, 0.0),
        output_bytes_per_record=cost.size_bytes,
    )


def _tunables(case: Case) -> list[Tunable]:
    settings = case.settings
    if "pool" not in settings:
        now = settings.get("workers")
        tunable = Tunable(kind="processes", setting="workers", now=now, code="--set workers={}")
        return [tunable] if "workers" in settings else []
    return [
        Tunable(
            kind=kind,
            setting="workers",
            now=settings["workers"] if settings["pool"] == pool else 0,
            also={"pool": pool},
            code=f'feedrate.read(..., pool="{pool}", workers={{}})',
        )
        for kind, pool in _POOLS.items()
    ]
