"""Several cases measured together, with their trials interleaved, and the best of them."""

from dataclasses import replace

from feedrate.agent.case import Case
from feedrate.agent.messages import Ready
from feedrate.model.result import Result
from feedrate.runners.runner import Runner
from feedrate.timing.caveats import NOT_STEADY
from feedrate.timing.goal import Goal
from feedrate.timing.intervals import clearly_highest
from feedrate.timing.observer import Observer
from feedrate.timing.repetition import Repetition
from feedrate.timing.series import interleave

# The warning that a case's settings may have changed its records.
NOT_CHECKED = "records-not-checked"


class Sweep:
    def __init__(self, cases: list[Case], goal: Goal, runner: Runner, observer: Observer):
        self._repetitions = [Repetition(case, goal, runner, observer) for case in cases]

    def run(self) -> None:
        interleave(self._repetitions)

    @property
    def spent_seconds(self) -> float:
        return sum(each.spent_seconds for each in self._repetitions)

    @property
    def ready(self) -> Ready | None:
        timed = [each for each in self._repetitions if each.recordings]
        return common_ready([each.recordings[0].ready for each in timed])

    def results(self) -> list[Result]:
        """What has been finished, also when `run` was interrupted."""
        return mark_best([each.result() for each in self._repetitions])


def common_ready(said: list[Ready]) -> Ready | None:
    """What the trials said of their processes. Where their allocators differ, it names none."""
    if not said:
        return None
    versions = {name: version for each in said for name, version in each.versions.items()}
    is_shared = all(each.allocator == said[0].allocator for each in said)
    allocator = said[0].allocator if is_shared else None
    return replace(said[0], versions=versions, allocator=allocator)


def mark_best(results: list[Result]) -> list[Result]:
    rated = [(result, result.rate) for result in results if result.rate and not result.is_level]
    index = clearly_highest([rate for _, rate in rated])
    best = None if index is None else rated[index][0]
    if best and any(caveat.code in (NOT_STEADY, NOT_CHECKED) for caveat in best.warnings):
        best = None
    return [replace(result, best=result is best) for result in results]
