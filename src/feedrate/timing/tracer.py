"""`--trace FILE`: one more trial of each case, which no figure uses, saved as a Chrome trace."""

from dataclasses import replace

from feedrate.agent import spans
from feedrate.agent.case import Case, Task
from feedrate.agent.errors import FeedrateError, UsageError
from feedrate.agent.profiler.profile_task import TraceTask
from feedrate.agent.spans import Activity
from feedrate.datasets.dataset_source import DatasetSource, DatasetTraceTask
from feedrate.model.measured import NO_TRACE
from feedrate.model.output_file import OutputPath
from feedrate.model.result import Caveat, Result
from feedrate.runners.runner import OutOfTimeError, Runner, TrialFailedError, ask
from feedrate.traces import perfetto

# Long enough for a pattern to show, and short enough to find one's way in a viewer.
SECONDS = 2.0
FEWEST_STEPS = 10
# A profiler may take four times as long to stop as it ran.
_ALLOWANCE_FACTOR = 6


class Tracer:
    """Without a path it does nothing."""

    def __init__(self, path: OutputPath | None, budget_seconds: float) -> None:
        self._path = path
        self._budget_seconds = budget_seconds
        self._notes = [] if path is None else [f"{path} was not written."]
        self._has_failed = False

    def record(self, cases: list[Case], runner: Runner) -> None:
        """Trace each case, and write them all to one file."""
        # Without cases, the measurement itself has failed and says so.
        if self._path is None or not cases:
            return
        traced: dict[str, Activity] = {}
        failures = []
        for case in cases:
            try:
                traced[case.name] = _activity(case, runner, self._budget_seconds)
            except (TrialFailedError, FeedrateError) as error:
                failures.append(f"The traced trial of {case.name} failed: {error}")
            except OutOfTimeError:
                failures.append(f"The traced trial of {case.name} ran out of time. Raise --budget.")
        if not traced:
            self._notes, self._has_failed = [*self._notes, *failures], True
            return
        whole = spans.of_cases(traced) if len(cases) > 1 else spans.joined(traced.values())
        try:
            cuts = perfetto.write(self._path, whole)
            self._notes = [*failures, *(f"{self._path}: {cut}" for cut in cuts)]
        except UsageError as error:
            self._notes, self._has_failed = [str(error), *failures], True

    def noted(self, results: list[Result]) -> list[Result]:
        """The notes are about the whole file, so only the first result carries them."""
        if not (self._notes and results):
            return results
        first, *others = results
        warning = Caveat(NO_TRACE if self._has_failed else "trace", " ".join(self._notes))
        return [replace(first, warnings=[*first.warnings, warning]), *others]


def worth_tracing(cases: list[Case], results: list[Result]) -> list[Case]:
    """The cases of a sweep that could be measured."""
    pairs = zip(cases, results, strict=True)
    return [case for case, result in pairs if result.status == "ok" and not result.is_level]


def _activity(case: Case, runner: Runner, budget_seconds: float) -> Activity:
    seconds = min(max(SECONDS, FEWEST_STEPS * (case.step_seconds or 0.0)), budget_seconds / 2)
    own_task = DatasetTraceTask if isinstance(case.source, DatasetSource) else TraceTask
    task: Task[Activity | None] = case.task or own_task(seconds)
    activity = ask(runner, case, task, budget_seconds + _ALLOWANCE_FACTOR * seconds)
    if activity is None:
        raise TrialFailedError("it recorded no events.")
    return activity
