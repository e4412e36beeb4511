"""Which code carries out which task."""

from feedrate.model.case import Case, DatasetSource
from feedrate.model.messages import Answer
from feedrate.model.tasks import CallTask, DigestTask, NativeStacksTask, ProfileTask
from feedrate.trial import call_tasks, unwinding
from feedrate.trial.building import Build
from feedrate.trial.describing import describe
from feedrate.trial.digesting import digest


@unwinding.patiently()
def perform(case: Case, build: Build) -> Answer:
    """`build` runs the user's code, so whatever must watch it do so starts before the call."""
    if isinstance(case.task, NativeStacksTask):
        from feedrate.trial.native_stacks import sample

        return Answer(stacks=sample(case, case.task, build))
    if isinstance(case.task, CallTask):
        return call_tasks.perform(case, case.task, build)
    if isinstance(case.source, DatasetSource) and isinstance(case.task, ProfileTask):
        from feedrate.trial.tracing import of_dataset

        return Answer(profile=of_dataset(case.source, case, case.task, build))
    if isinstance(case.task, DigestTask):
        return Answer(digest=digest(case, case.task, build))
    assert case.task is not None
    return Answer(profile=describe(case, case.task, build))
