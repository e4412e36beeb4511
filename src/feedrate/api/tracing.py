"""`--trace FILE`: one more trial of each case, which no figure uses, saved as a Chrome trace."""

import math
import os
from dataclasses import replace
from functools import partial

from feedrate.agent import spans
from feedrate.agent.case import Case, Task
from feedrate.agent.errors import FeedrateError, UsageError
from feedrate.agent.profiler.profile_task import TraceTask
from feedrate.agent.spans import Activity
from feedrate.api import runs
from feedrate.datasets.sources import DatasetSource, DatasetTraceTask
from feedrate.model.result import Caveat, Result
from feedrate.runners.runner import OutOfTimeError, Runner, TrialFailedError, ask
from feedrate.timing.observer import Observer
from feedrate.timing.repeat import Goal
from feedrate.timing.sweep import Sweep
from feedrate.traces import writing

# Long enough for a pattern to show, and short enough to find one's way in a viewer.
SECONDS = 2.0
FEWEST_STEPS = 10
# A profiler may take four times as long to stop as it ran.
_ALLOWANCE_FACTOR = 6


class _Failure(str):
    """The note that there is no file. It becomes an error only once the run has been saved."""


def record(
    path: str | os.PathLike[str], cases: list[Case], runner: Runner, budget_seconds: float
) -> list[str]:
    """Trace each case, and write them all to one file. Returns notes for `with_notes`."""
    traced: dict[str, Activity] = {}
    failures = []
    for case in cases:
        try:
            traced[case.name] = _activity(case, runner, budget_seconds)
        except (TrialFailedError, FeedrateError) as error:
            failures.append(f"The traced trial of {case.name} failed: {error}")
        except OutOfTimeError:
            failures.append(f"The traced trial of {case.name} ran out of time. Raise --budget.")
    if not traced:
        missing = f"{path} was not written."
        # Without cases, the measurement itself has failed and says so.
        return [_Failure(missing) if cases else missing, *failures]
    whole = spans.of_cases(traced) if len(cases) > 1 else spans.joined(traced.values())
    try:
        return failures + [f"{path}: {note}" for note in writing.write(path, whole)]
    except UsageError as error:
        return [_Failure(error), *failures]


def with_notes(results: list[Result], notes: list[str]) -> list[Result]:
    """The notes are about the whole file, so only the first result carries them."""
    if not (notes and results):
        return results
    first, *others = results
    code = runs.NO_TRACE if isinstance(notes[0], _Failure) else "trace"
    return [replace(first, warnings=[*first.warnings, Caveat(code, " ".join(notes))]), *others]


class TracedSweep(Sweep):
    """A sweep that ends by tracing each case that it could measure."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        cases: list[Case],
        goal: Goal,
        runner: Runner,
        observer: Observer,
    ) -> None:
        super().__init__(cases, goal, runner, observer)
        self._cases = cases
        self._record = partial(record, path, runner=runner, budget_seconds=goal.budget_seconds)
        self._notes = [f"{path} was not written."]

    def run(self, seconds: float = math.inf) -> None:
        super().run(seconds)
        pairs = zip(self._cases, super().results(), strict=True)
        cases = [case for case, result in pairs if result.status == "ok" and not result.is_rung]
        self._notes = self._record(cases)

    def results(self) -> list[Result]:
        return with_notes(super().results(), self._notes)


def _activity(case: Case, runner: Runner, budget_seconds: float) -> Activity:
    seconds = min(max(SECONDS, FEWEST_STEPS * (case.step_seconds or 0.0)), budget_seconds / 2)
    own_task = DatasetTraceTask if isinstance(case.source, DatasetSource) else TraceTask
    task: Task[Activity | None] = case.task or own_task(seconds)
    activity = ask(runner, case, task, budget_seconds + _ALLOWANCE_FACTOR * seconds)
    if activity is None:
        raise TrialFailedError("it recorded no events.")
    return activity
