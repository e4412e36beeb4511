"""Look inside the pipeline, and put together all that the causes will be judged on."""

from dataclasses import replace

from feedrate.agent.case import Task
from feedrate.agent.errors import UsageError
from feedrate.agent.profile import Profile, Tunable
from feedrate.agent.profiler.profile_task import DescribeTask, ProfileTask
from feedrate.agent.settings import Settings
from feedrate.datasets.sources import LadderTask
from feedrate.diagnosis.brief import Brief
from feedrate.diagnosis.evidence import Evidence
from feedrate.diagnosis.lab import Lab, UnansweredError
from feedrate.diagnosis.sameness import Checker
from feedrate.model.result import Result

# Shares of the budget: how long to look, and the most that it may take with starting up.
PROFILE_SHARE = 0.07
MOST_PROFILE_SHARE = 0.4
# A shared machine's own swings in speed mostly stay below this.
DISTURBED_FACTOR = 1.5
# Less is too few ticks of the kernel's clock to compare with.
LEAST_BUSY_CORES = 0.1


def evidence(lab: Lab, brief: Brief, result: Result) -> Evidence:
    seconds = PROFILE_SHARE * lab.budget_seconds
    task = LadderTask(seconds, brief.dataset_records) if brief.dataset_records else None
    try:
        profile = _profile(lab, {}, task or ProfileTask(seconds))
    except UnansweredError as error:
        note = f"The stages are opaque, as looking inside failed: {error}."
        profile = replace(_described(lab), blind_spots=[note])
    tunables = [
        each for each in profile.tunables if brief.is_isolated or each.kind != "library-threads"
    ]
    tunables += [
        Tunable(kind="allocator", setting="allocator", now=None, to=name, code=f"{line} python ...")
        for name, line in brief.allocators.items()
    ]
    notes = [] if brief.dataset else filter(None, [_disturbance(profile, result)])
    profile = replace(profile, tunables=tunables, blind_spots=[*profile.blind_spots, *notes])
    return Evidence(profile=profile, result=result, machine=brief.machine, dataset=brief.dataset)


def with_copies(found: Evidence, checker: Checker) -> Evidence:
    try:
        return replace(found, copies=checker.copies(found.profile))
    except UnansweredError as error:
        found.profile.blind_spots.append(f"Whether workers repeat records is unknown: {error}.")
        return found


def after_failure(lab: Lab, brief: Brief, result: Result) -> Evidence | None:
    """A pipeline whose workers die may run without them, and show what they would have needed."""
    try:
        counts = {tunable.kind: tunable for tunable in _described(lab).tunables}
        if not (workers := counts.get("processes")) or not workers.now:
            return None
        task = ProfileTask(PROFILE_SHARE * lab.budget_seconds / 3)
        alone = _profile(lab, {workers.setting: 0}, task)
    except (UnansweredError, UsageError):
        return None
    ahead = int(counts["prefetch"].now or 1) if "prefetch" in counts else 1
    profile = replace(alone, workers=int(workers.now), items_in_flight=int(workers.now) * ahead + 1)
    return Evidence(profile=profile, result=result, machine=brief.machine)


def _disturbance(profile: Profile, result: Result) -> str | None:
    """A profiler has a cost of its own for each op or call, and bills the stage for it."""
    if not (result.rate and result.busy_cores and result.busy_cores >= LEAST_BUSY_CORES):
        return None
    seen_seconds = sum(stage.cpu_seconds for stage in profile.stages)
    factor = seen_seconds * result.rate.value / result.busy_cores
    if factor < DISTURBED_FACTOR:
        return None
    return (
        f"While they were timed, the stages took {factor:.1f}x the CPU that the pipeline takes "
        "when left alone. Go by their shares, and not by their times."
    )


def _described(lab: Lab) -> Profile:
    """What is known without running the pipeline."""
    try:
        profile = _profile(lab, {}, DescribeTask())
    except (UnansweredError, UsageError):
        return Profile(kind="", seconds=0, items=0, records=0)
    counts = [int(each.now or 0) for each in profile.tunables if each.kind == "processes"]
    restart = any(each.kind == "persistence" and not each.now for each in profile.tunables)
    return replace(profile, workers=max(counts, default=0), workers_restart=restart)


def _profile(lab: Lab, settings: Settings, task: Task[Profile]) -> Profile:
    return lab.ask(settings, task, lab.seconds(MOST_PROFILE_SHARE))
