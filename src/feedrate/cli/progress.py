"""Show a measurement as it goes, on standard error."""

import contextlib
import sys
from collections.abc import Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

from feedrate.experiments.observer import Observer
from feedrate.model.case import Case
from feedrate.model.result import Estimate
from feedrate.model.transfer import TransferSource
from feedrate.report import figures

MOST_BARS = 16


@contextlib.contextmanager
def observing(verbose: bool) -> Iterator[Observer]:
    if verbose:
        yield _Log()
    elif sys.stderr.isatty():
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(20),
            TextColumn("{task.fields[state]}", markup=False),
        )
        # Drawn only at a trial's ticks: a thread redrawing it would take CPU from the trial.
        console = Console(stderr=True)
        with Progress(*columns, console=console, transient=True, auto_refresh=False) as progress:
            yield _Bars(progress)
    else:
        yield Observer()


def _unit(case: Case) -> str:
    """A transfer counts bytes, or calls where it copies none."""
    return "/s" if isinstance(case.source, TransferSource) else " records/s"


class _Log(Observer):
    def phase(self, doing: str) -> None:
        print(f"{doing.capitalize()}.", file=sys.stderr)

    def trial_started(self, case: Case, number: int, estimate: Estimate | None) -> None:
        print(f"{figures.line(case.name)}: trial {number}", file=sys.stderr)

    def interval(self, case: Case, seconds: float, rate: float, gauges: dict[str, int]) -> None:
        depths = "".join(f"  {name} {depth}" for name, depth in gauges.items())
        print(
            f"  {seconds:7.2f} s  {figures.count(rate):>12}{_unit(case)}{depths}", file=sys.stderr
        )

    def output(self, text: str) -> None:
        sys.stderr.write(text)


class _Bars(Observer):
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._tasks: dict[str, TaskID] = {}

    def phase(self, doing: str) -> None:
        for task in self._progress.task_ids:
            self._progress.remove_task(task)
        self._tasks.clear()
        self._progress.add_task(doing.capitalize(), total=None, state="")

    def trial_started(self, case: Case, number: int, estimate: Estimate | None) -> None:
        if case.name not in self._tasks:
            name = figures.line(case.name)[-28:]
            self._tasks[case.name] = self._progress.add_task(name, total=1, state="")
        # A bar below the screen's last line would show nothing, so the longest idle makes room.
        self._tasks[case.name] = self._tasks.pop(case.name)
        if len(self._tasks) > MOST_BARS:
            self._progress.remove_task(self._tasks.pop(next(iter(self._tasks))))
        rate = f"  {figures.count(estimate.value)}{_unit(case)}" if estimate else ""
        self._progress.update(self._tasks[case.name], state=f"trial {number}{rate}", refresh=True)

    def budget_used(self, case: Case, share: float) -> None:
        self._progress.update(self._tasks[case.name], completed=share, refresh=True)
