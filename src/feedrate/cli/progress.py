"""Show a measurement as it goes, on standard error."""

import contextlib
import sys
from collections.abc import Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

from feedrate.agent.case import Case
from feedrate.agent.messages import Ready
from feedrate.microbench.cores.cores_trial import ConfinedSource, ProductSource
from feedrate.microbench.micro.micro_trial import DispatchSource, MicroSource
from feedrate.microbench.transfer.transfer_trial import TransferSource
from feedrate.model import figures
from feedrate.model.result import Estimate
from feedrate.timing.observer import Observer

MOST_BARS = 16
# What the rate of each kind of source counts, and how many of those make the unit.
_CALLS = ("calls/s", 1.0)
_UNITS: dict[type, tuple[str, float]] = {
    TransferSource: ("MB/s", 1e6),
    ProductSource: ("GFLOP/s", 1e9),
    MicroSource: _CALLS,
    DispatchSource: _CALLS,
    ConfinedSource: _CALLS,
}


@contextlib.contextmanager
def observing(verbose: bool) -> Iterator[Observer]:
    if verbose:
        yield _Log()
    elif sys.stderr.isatty() and not Console(stderr=True).is_dumb_terminal:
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


def beside_a_job(verbose: bool) -> Observer:
    """Whole lines, since the job's own output comes between them."""
    return _Log() if verbose else _Phases()


class _Phases(Observer):
    def phase(self, doing: str) -> None:
        with contextlib.suppress(OSError):  # a terminal that has gone ends no diagnosis
            print(f"feedrate: {_sentence(doing)}", file=sys.stderr)


def _sentence(doing: str) -> str:
    return f"{figures.line(doing[:1].upper() + doing[1:])}."


class _WithUnits(Observer):
    def __init__(self) -> None:
        # A transfer that turns out to copy no bytes counts its calls.
        self._shares_memory: dict[str, bool] = {}

    def trial_ready(self, case: Case, ready: Ready) -> None:
        self._shares_memory[case.name] = bool(ready.facts.get("shares_memory"))

    def _rate(self, case: Case, rate: float, width: int = 0) -> str:
        usual = _UNITS.get(type(case.source), ("records/s", 1.0))
        unit, size = _CALLS if self._shares_memory.get(case.name) else usual
        return f"{figures.count(rate / size):>{width}} {unit}"


class _Log(_WithUnits):
    def phase(self, doing: str) -> None:
        print(_sentence(doing), file=sys.stderr)

    def trial_started(self, case: Case, number: int, estimate: Estimate | None) -> None:
        print(f"{figures.line(case.name)}: trial {number}", file=sys.stderr)

    def interval(self, case: Case, seconds: float, rate: float, gauges: dict[str, int]) -> None:
        depths = "".join(f"  {name} {depth}" for name, depth in gauges.items())
        print(f"  {seconds:7.2f} s  {self._rate(case, rate, 12)}{depths}", file=sys.stderr)

    def block(self, name: str, steps: int, seconds: float, wait_seconds: float) -> None:
        each = f"{figures.duration(seconds)} each, waiting {figures.duration(wait_seconds)}"
        print(f"  {figures.line(name)}: {steps:,} steps of {each}", file=sys.stderr)

    def output(self, text: str) -> None:
        sys.stderr.write(text)


class _Bars(_WithUnits):
    def __init__(self, progress: Progress) -> None:
        super().__init__()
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
        rate = f"  {self._rate(case, estimate.value)}" if estimate else ""
        self._progress.update(self._tasks[case.name], state=f"trial {number}{rate}", refresh=True)

    def budget_used(self, case: Case, share: float) -> None:
        if case.name in self._tasks:
            self._progress.update(self._tasks[case.name], completed=share, refresh=True)
