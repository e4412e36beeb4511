"""A dataset as the source of a case, and the tasks that look inside it.

The readers are imported only in a trial: they take a while, and a pipeline needs none of them.
"""

from dataclasses import dataclass

from feedrate.agent.case import Build, Case
from feedrate.agent.profile import Profile
from feedrate.agent.spans import Activity
from feedrate.agent.workload import Workload


@dataclass(frozen=True)
class DatasetSource:
    path: str
    fields: tuple[str, ...] = ()

    def build(self, case: Case) -> Workload:
        from feedrate.datasets import eviction
        from feedrate.datasets.engines import engine_workload

        workload = engine_workload.build(self.path, self.fields, case)
        return eviction.evicting(workload, self.path, self.fields, case)


@dataclass(frozen=True)
class LevelSource:
    """A dataset, read only as far as one level: to its bytes, its records or its decoded values."""

    path: str
    fields: tuple[str, ...]
    decode: bool
    level: str
    records: int

    def build(self, case: Case) -> Workload:
        from feedrate.datasets import eviction, levels

        workload = levels.workload(self.path, self.fields, self.decode, self.level, self.records)
        return eviction.evicting(workload, self.path, self.fields, case)


@dataclass(frozen=True)
class LevelProfileTask:
    """Profile a dataset of this many records: each level of the read, and its fields."""

    seconds: float
    records: int

    def perform(self, case: Case, build: Build) -> Profile:
        from feedrate.datasets.level_profile import profile

        assert isinstance(case.source, DatasetSource)
        return profile(case.source.path, case.source.fields, case, self.seconds, self.records)


@dataclass(frozen=True)
class DatasetTraceTask:
    """Record when each thing happens inside a dataset's engine, for about this long."""

    seconds: float

    def perform(self, case: Case, build: Build) -> Activity | None:
        from feedrate.datasets.engines import engine_workload

        assert isinstance(case.source, DatasetSource)
        return engine_workload.activity(case.source.path, build(case), case, self.seconds)
