"""Which code carries out which task."""

from feedrate.model.case import Case
from feedrate.model.messages import Answer
from feedrate.model.tasks import CallTask, NativeStacksTask
from feedrate.trial import call_tasks
from feedrate.trial.building import Build


def perform(case: Case, build: Build) -> Answer:
    """`build` runs the user's code, so whatever must watch it do so starts before the call."""
    if isinstance(case.task, NativeStacksTask):
        from feedrate.trial.native_stacks import sample

        return Answer(stacks=sample(case, case.task, build))
    if isinstance(case.task, CallTask):
        return call_tasks.perform(case, case.task, build)
    from feedrate.trial.profiling import profile

    assert case.task is not None
    return Answer(profile=profile(case, case.task, build))
