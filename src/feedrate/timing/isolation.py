"""Run an experiment in processes of its own or, for a source that cannot be sent to one, here."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

from feedrate.agent.case import Case
from feedrate.agent.errors import UsageError
from feedrate.agent.loaders.table import sparing_caches
from feedrate.agent.surroundings import top_level_place
from feedrate.agent.trial import unguarded
from feedrate.agent.trial.sources import LiveSource
from feedrate.agent.workload import Workload
from feedrate.microbench.micro.workload import MicroSource
from feedrate.model.result import Caveat, Result
from feedrate.runners.inline import InlineRunner
from feedrate.runners.local import LocalRunner
from feedrate.runners.runner import Runner, UnsendableSourceError
from feedrate.timing.ending import Ending
from feedrate.timing.observer import Observer

_IN_PROCESS = Caveat(
    "in-process",
    "The source cannot be sent to another process, so its trials shared this one. They are less "
    "independent than the interval assumes, CPU and memory are the whole process's, and a hang "
    "cannot be ended. Pass a function that builds the pipeline.",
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

    def noted(self, results: list[Result]) -> list[Result]:
        """The results, with a warning if they were taken inline."""
        if not self.inline:
            return results
        return [replace(each, warnings=[_IN_PROCESS, *each.warnings]) for each in results]


def run_anywhere(
    cases: Sequence[Case],
    design: Callable[[Runner, bool], E],
    build_inline: Callable[[Case], Workload],
    observer: Observer,
) -> Outcome[E]:
    """`design` makes the experiment, given its runner and whether that is the inline one."""

    def checked_design(runner: Runner, inline: bool) -> E:
        if inline and any(case.process.python or case.process.env for case in cases):
            raise UsageError(
                "python and env need a source that can be sent to another process, and this one "
                "cannot. Pass a function that builds it."
            )
        return design(runner, inline)

    may_be_sent = all(map(_may_be_sent, cases))
    return run_apart_or_inline(may_be_sent, checked_design, build_inline, observer)


def run_apart_or_inline(
    may_be_sent: bool,
    design: Callable[[Runner, bool], E],
    build_inline: Callable[[Case], Workload],
    observer: Observer,
) -> Outcome[E]:
    """For an experiment that needs its runner to find out what its cases are."""
    if may_be_sent:
        runner = LocalRunner(observer.output)
        outcome = Outcome(design(runner, False), False, Ending())
        with contextlib.suppress(UnsendableSourceError):
            with outcome.ending.noted(), runner:
                outcome.experiment.run()
            return outcome
    outcome = Outcome(design(InlineRunner(build_inline), True), True, Ending())
    with outcome.ending.noted(), sparing_caches(), unguarded.running(top_level_place()):
        outcome.experiment.run()
    return outcome


def _may_be_sent(case: Case) -> bool:
    source = case.source.function if isinstance(case.source, MicroSource) else case.source
    sources = [source, case.step.source] if case.step else [source]
    return all(not isinstance(each, LiveSource) or each.payload is not None for each in sources)
