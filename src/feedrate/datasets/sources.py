"""A dataset as the source of a case, and the tasks that look inside it.

The readers are imported only in a trial: they take a while, and a pipeline needs none of them.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

from feedrate.agent.case import Build, Case
from feedrate.agent.profile import Profile
from feedrate.agent.spans import Activity
from feedrate.agent.workload import Workload
from feedrate.datasets import page_cache


@dataclass(frozen=True)
class DatasetSource:
    path: str
    fields: tuple[str, ...] = ()

    def build(self, case: Case) -> Workload:
        from feedrate.datasets import workload

        return _evicting(workload.build(self.path, self.fields, case), case)


@dataclass(frozen=True)
class RungSource:
    """A dataset, read only as far as one rung of its ladder."""

    path: str
    fields: tuple[str, ...]
    decode: bool
    rung: str
    records: int

    def build(self, case: Case) -> Workload:
        from feedrate.datasets import ladder_workload

        return _evicting(
            ladder_workload.build(self.path, self.fields, self.decode, self.rung, self.records),
            case,
        )


@dataclass(frozen=True)
class LadderTask:
    """Profile a dataset of this many records: its ladder's rungs, and its fields."""

    seconds: float
    records: int

    def perform(self, case: Case, build: Build) -> Profile:
        from feedrate.datasets.profile import profile

        assert isinstance(case.source, DatasetSource)
        return profile(case.source.path, case.source.fields, case, self.seconds, self.records)


@dataclass(frozen=True)
class DatasetTraceTask:
    """Record when each thing happens inside a dataset's engine, for about this long."""

    seconds: float

    def perform(self, case: Case, build: Build) -> Activity | None:
        from feedrate.agent.profiler.trace_task import MOST_PROFILED_RECORDS, trace
        from feedrate.datasets.trace import inside

        assert isinstance(case.source, DatasetSource)
        is_tensorflow = case.settings.get("engine") in ("tf-data", "tf-queue")
        most_records = MOST_PROFILED_RECORDS if is_tensorflow else math.inf
        events = inside(case.source.path, case.settings)
        return trace(build(case), case, self.seconds, events, most_records).activity


def _evicting(workload: Workload, case: Case) -> Workload:
    if not (case.files and case.files.evicted):
        return workload
    return replace(workload, before_epoch=partial(page_cache.evict, case.files.evicted))
