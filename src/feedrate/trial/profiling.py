"""The profile task: run a pipeline at the case's pace, and look inside it."""

from feedrate.model.case import Case
from feedrate.model.profile import Profile
from feedrate.model.tasks import ProfileTask
from feedrate.trial.building import Build


def profile(case: Case, task: ProfileTask, build: Build) -> Profile:
    raise NotImplementedError
