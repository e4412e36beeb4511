"""Compare sources by running them in pairs."""

import dataclasses

from msgspec.structs import replace

from feedrate.commands import compare_records, remedies
from feedrate.commands.call_results import in_calls
from feedrate.commands.compare_doubts import differences, doubts
from feedrate.commands.compare_sides import Sides
from feedrate.commands.compare_trees import check_own_code
from feedrate.commands.machine import describe_machine
from feedrate.commands.running import run_anywhere
from feedrate.errors import FeedrateError
from feedrate.executors.executor import Executor
from feedrate.experiments.observer import Observer
from feedrate.experiments.pair import Pairing
from feedrate.experiments.pair_goal import COVER_SHARE, PairGoal
from feedrate.model.comparison import Compared, Comparison
from feedrate.model.result import Result
from feedrate.model.run import Run

# Each side's own rate moves with the machine. Pairing takes that out of their ratio.
_BESIDE_THE_POINT = ("wide-interval", "one-trial")


class _Pairings:
    """One pairing after another, each with an equal share of what is left of the budget.

    What remains after the last goes to those that are still open.
    """

    def __init__(
        self, sides: Sides, goal: PairGoal, executor: Executor, observer: Observer, inline: bool
    ) -> None:
        self.started: list[Pairing] = []
        # None until the records have been looked at.
        self.repeats: compare_records.Repeats | None = None
        self._inline = inline
        self._sides = sides
        self._goal = goal
        self._executor = executor
        self._observer = observer

    def run(self) -> None:
        pairs = self._sides.pairs(self._executor)
        if pairs:
            check_own_code(pairs[0], self._executor, self._goal.budget_seconds)
        for number, (baseline, candidate) in enumerate(pairs):
            goal = dataclasses.replace(
                self._goal,
                budget_seconds=max(self._left_seconds, 0.01) / (len(pairs) - number),
                false_alarm_rate=self._goal.false_alarm_rate / len(pairs),
                # A function's calls have no epoch, and no shards to end.
                cover_share=0.0 if self._sides.of_functions else COVER_SHARE,
            )
            self.started.append(Pairing(baseline, candidate, goal, self._executor, self._observer))
            _run_naming_the_side(self.started[-1])
        still_open = [each for each in self.started if each.is_open and len(pairs) > 1]
        for number, pairing in enumerate(still_open):
            pairing.resume(self._left_seconds / (len(still_open) - number))
        if self._sides.may_repeat and all(each.rate for each in self.started[0].results()):
            self.repeats = compare_records.by_looking(
                pairs[0], self.started[0].results(), self._executor, self._observer, self._inline
            )

    @property
    def _left_seconds(self) -> float:
        return self._goal.budget_seconds - sum(each.spent_seconds for each in self.started)


def _run_naming_the_side(pairing: Pairing) -> None:
    try:
        pairing.run()
    except FeedrateError as error:
        if all(pairing.readies):
            raise
        side = "candidate" if pairing.readies[0] else "baseline"
        raise type(error)(f"In the {side}: {error}") from error


def compare_live(
    sides: Sides, goal: PairGoal, observer: Observer, command: list[str], started: str
) -> tuple[Run, FeedrateError | None]:
    """The run, and the error that ended it early."""

    def design(executor: Executor, inline: bool) -> _Pairings:
        if inline:
            sides.check_inline()
        return _Pairings(sides, goal, executor, observer, inline)

    outcome = run_anywhere(sides.cases, design, sides.build_inline, observer)
    pairings = outcome.experiment.started
    results = list(map(in_calls, sides.failures))
    comparisons: list[Comparison] = []
    for pairing in pairings:
        both = [_shown(each, sides.of_functions) for each in pairing.results()]
        comparison = replace(pairing.comparison(), unit=both[0].unit, warnings=doubts(*both))
        if sides.may_repeat:
            repeats = outcome.experiment.repeats or compare_records.by_epochs(*both)
            comparison, both[1] = compare_records.judged(comparison, both[1], repeats)
        results += both
        comparisons.append(comparison)
    readies = next((each.readies for each in pairings if all(each.readies)), None)
    found = differences(*map(describe_machine, readies)) if readies else []
    run = Run(
        command=command,
        started=started,
        interrupted=outcome.ending.interrupted,
        machine=describe_machine(next(filter(None, (each.ready for each in pairings)), None)),
        results=outcome.noted(results),
        dataset=sides.dataset,
        comparisons=comparisons,
        compared=Compared(
            paired=True,
            # A package that only one side had loaded by then is no difference in versions.
            differences=[each for each in found if None not in (each.baseline, each.candidate)],
            only_baseline=sides.unmatched[0],
            only_candidate=sides.unmatched[1],
        ),
    )
    return run, outcome.ending.error


def _shown(result: Result, of_functions: bool) -> Result:
    warnings = [each for each in result.warnings if each.code not in _BESIDE_THE_POINT]
    result = replace(result, warnings=warnings)
    return in_calls(result) if of_functions else remedies.within_budget(result)
