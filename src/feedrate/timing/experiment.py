"""Run a command's trials, in processes of their own if that can be, and lose none that finished."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

from feedrate.agent.case import Case
from feedrate.agent.errors import UsageError
from feedrate.agent.loaders.pipeline import sparing_caches
from feedrate.agent.surroundings import top_level_place
from feedrate.agent.trial import unguarded
from feedrate.agent.workload import Workload
from feedrate.model.measured import Ending
from feedrate.model.result import Caveat, Result
from feedrate.runners.inline import InlineRunner
from feedrate.runners.local import LocalRunner
from feedrate.runners.runner import Runner, RunningTrial, UnsendableSourceError
from feedrate.timing.caveats import in_process
from feedrate.timing.observer import Observer

# Between checkpoints: little to lose, and long beside the time that a save takes.
EVERY_SECONDS = 10.0

_IN_PROCESS = in_process(
    "The source cannot be sent to another process", "Pass a function that builds the pipeline."
)


class Experiment(Protocol):
    def run(self) -> None: ...


E = TypeVar("E", bound=Experiment)


@dataclass(frozen=True)
class Outcome(Generic[E]):
    """An experiment that has run to its end, to a Ctrl-C or to an error."""

    experiment: E
    inline: bool
    ending: Ending

    def noted(self, results: list[Result], warning: Caveat = _IN_PROCESS) -> list[Result]:
        """The results, with the warning if they were taken inline."""
        if not self.inline:
            return results
        return [replace(each, warnings=[warning, *each.warnings]) for each in results]


def run_anywhere(
    cases: Sequence[Case],
    design: Callable[[Runner, bool], E],
    build_inline: Callable[[Case], Workload],
    observer: Observer,
) -> Outcome[E]:
    """In this process only if a case cannot be sent to another.

    `design` makes the experiment, given its runner and whether that is the inline one.
    """
    if all(map(_can_be_sent, cases)):
        runner = LocalRunner(observer.output)
        outcome = Outcome(design(runner, False), False, Ending())
        # What was pickled here may still fail to load there.
        with contextlib.suppress(UnsendableSourceError):
            with outcome.ending.noted(), runner:
                outcome.experiment.run()
            return outcome
    if any(case.process.python or case.process.env for case in cases):
        raise UsageError(
            "python and env need a source that can be sent to another process, and this one "
            "cannot. Pass a function that builds it."
        )
    outcome = Outcome(design(InlineRunner(build_inline), True), True, Ending())
    with outcome.ending.noted(), sparing_caches(), unguarded.running(top_level_place()):
        outcome.experiment.run()
    return outcome


def _can_be_sent(case: Case) -> bool:
    """Only a source that holds one of the user's live objects has reason to say no."""
    sources = [case.source, case.step.source] if case.step else [case.source]
    return all(getattr(each, "can_be_sent", True) for each in sources)


class Checkpointing:
    """A runner that saves before a trial from time to time, so that even a SIGKILL loses little."""

    def __init__(self, runner: Runner, save: Callable[[], None]) -> None:
        self._runner = runner
        self._save = save
        self._due = time.monotonic() + EVERY_SECONDS

    def start(
        self, case: Case, allowance_seconds: float
    ) -> contextlib.AbstractContextManager[RunningTrial]:
        if time.monotonic() >= self._due:
            self._save()
            self._due = time.monotonic() + EVERY_SECONDS
        return self._runner.start(case, allowance_seconds)
