"""The tasks that give a profile, each with the levers of what it looked at."""

from msgspec.structs import replace

from feedrate.model.case import Case, DatasetSource
from feedrate.model.profile import Profile
from feedrate.model.tasks import DescribeTask, LadderTask, ProfileTask
from feedrate.trial.building import Build
from feedrate.workloads import tuning
from feedrate.workloads.workload import Workload


def describe(case: Case, task: ProfileTask | LadderTask | DescribeTask, build: Build) -> Profile:
    # Imported here, since the user's code must be the first to import numpy.
    if isinstance(task, LadderTask):
        from feedrate.workloads import dataset_profile

        assert isinstance(case.source, DatasetSource)
        return dataset_profile.profile(case.source, case, task.seconds, task.records)
    built: list[Workload] = []

    def noting(case: Case) -> Workload:
        built.append(build(case))
        return built[-1]

    if isinstance(task, DescribeTask):
        found = Profile(kind=noting(case).kind, seconds=0.0, items=0, records=0)
    else:
        from feedrate.trial.profiling import profile

        found = profile(case, task, noting)
    pipeline = built[0].pipeline
    if pipeline is None:
        return found
    return replace(found, levers=tuning.levers(pipeline), passed=built[0].passed)
