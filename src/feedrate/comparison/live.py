"""Compare sources by running them in pairs."""

from dataclasses import replace

from feedrate.agent.case import Case
from feedrate.agent.errors import FeedrateError
from feedrate.agent.record_check.digest import DIGESTED_EPOCHS, Digest
from feedrate.agent.record_check.digest_task import DigestTask
from feedrate.comparison import confounders, records
from feedrate.comparison.checkouts import check_own_code
from feedrate.comparison.sides import Sides
from feedrate.diagnosis.record_check import FEWEST_ITEMS
from feedrate.diagnosis.trials import Trials, UnansweredError, in_short
from feedrate.microbench.micro.functions import in_calls
from feedrate.model.comparison import Compared, Comparison
from feedrate.model.result import Result
from feedrate.model.run import Run
from feedrate.runners.machine import describe_machine
from feedrate.runners.runner import Runner
from feedrate.timing.caveats import OF_THE_INTERVAL
from feedrate.timing.experiment import run_anywhere
from feedrate.timing.observer import Observer
from feedrate.timing.pair_goal import PairGoal
from feedrate.timing.pairing import SIDE_COVER_SHARE, Pairing

# Of the budget: what the pairs leave for the records' check, and how long that reads of an epoch
# that is too long to read whole.
RECORDS_SHARE = 0.1
PREFIX_SHARE = 0.005
# With half, three pairs can still settle a large change.
LAST_LOOK_SHARE = 0.5
# With normal noise, most false alarms on the way would come from fewer pairs than this.
SMALL_CHANGE_PAIRS = 8
# Each side may be read twice, and fingerprints may halve its rate.
_EPOCH_COST = 2 * 2 * DIGESTED_EPOCHS * 2


class _Pairings:
    """One pairing after another, each with an equal share of what is left of the budget.

    What remains after the last goes to those that are still open.
    """

    def __init__(
        self, sides: Sides, goal: PairGoal, runner: Runner, observer: Observer, inline: bool
    ) -> None:
        self.started: list[Pairing] = []
        # None until the records have been looked at.
        self.repeats: confounders.Repeats | None = None
        self.judged = None if sides.of_functions else records.Judged(records.UNFINISHED)
        self._pairs_share = 1.0 if sides.of_functions else 1 - RECORDS_SHARE
        self._inline = inline
        self._sides = sides
        self._goal = goal
        self._runner = runner
        self._observer = observer

    def run(self) -> None:
        pairs = self._sides.pairs(self._runner)
        if pairs:
            check_own_code(pairs[0], self._runner, self._goal.budget_seconds)
        for number, (baseline, candidate) in enumerate(pairs):
            goal = replace(
                self._goal,
                budget_seconds=max(self._left_seconds, 0.01) / (len(pairs) - number),
                false_alarm_rate=self._goal.false_alarm_rate / len(pairs),
                # A function's calls have no epoch, and no shards to end.
                cover_share=0.0
                if self._sides.of_functions
                else SIDE_COVER_SHARE / self._pairs_share,
                last_look_share=LAST_LOOK_SHARE,
                small_change_pairs=SMALL_CHANGE_PAIRS,
                may_suspend=not self._inline,
            )
            self.started.append(Pairing(baseline, candidate, goal, self._runner, self._observer))
            _run_naming_the_side(self.started[-1])
        still_open = [each for each in self.started if each.is_open and len(pairs) > 1]
        for number, pairing in enumerate(still_open):
            pairing.resume(self._left_seconds / (len(still_open) - number))
        if not self._sides.of_functions:
            self._check_records(pairs[0], self.started[0].results())

    def _check_records(self, cases: list[Case], results: list[Result]) -> None:
        if not all(each.rate for each in results):
            self.judged = records.not_checked("a side has no rate")
            return
        if self._sides.may_repeat:
            self.repeats = confounders.repeats_by_fingerprints(
                cases, results, self._runner, self._observer, self._inline
            )
            if self.repeats.is_shown and self.repeats.factor != 1:
                self.judged = records.repeating(self.repeats.factor)
                return
        self._observer.phase("comparing the records")
        try:
            self.judged = self._by_fingerprints(cases, results)
        except (UnansweredError, FeedrateError) as error:
            self.judged = records.not_checked(in_short(str(error)))

    def _by_fingerprints(self, cases: list[Case], results: list[Result]) -> records.Judged:
        budget_seconds = self._goal.budget_seconds
        seconds = max(self._left_seconds, 0.0) + RECORDS_SHARE * budget_seconds
        epochs = [(each.epoch_records or 0) / each.rate.value for each in results if each.rate]
        whole_seconds = 2 * max(epochs) if _EPOCH_COST * max(epochs) <= seconds else 0.0
        epoch_seconds = PREFIX_SHARE * budget_seconds + whole_seconds
        trials = Trials(cases[0], seconds, self._runner, self._observer)

        def read(seed: int) -> list[Digest]:
            task = DigestTask(seed, epoch_seconds, FEWEST_ITEMS, one_thread=not self._inline)
            found = []
            for case in cases:
                trials.case = case  # so that both sides draw on one budget
                found.append(trials.ask({}, task, 1.0))
            return found

        old, new = both = read(0)
        if new.owns_generator and not old.owns_generator:
            return records.not_checked("the candidate's workers may repeat one random generator")
        # Randomness that is tied to a record's index is the same on both sides, and hides nothing.
        return records.judge(both, lambda: read(0 if old.pinned and new.pinned else 1))

    @property
    def _left_seconds(self) -> float:
        """For pairs."""
        spent_seconds = sum(each.spent_seconds for each in self.started)
        return self._pairs_share * self._goal.budget_seconds - spent_seconds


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

    def design(runner: Runner, inline: bool) -> _Pairings:
        if inline:
            sides.check_inline()
        return _Pairings(sides, goal, runner, observer, inline)

    outcome = run_anywhere(sides.cases, design, sides.build_inline, observer)
    pairings = outcome.experiment.started
    results = list(map(in_calls, sides.failures))
    comparisons: list[Comparison] = []
    for pairing in pairings:
        both = [_shown(each, sides.of_functions) for each in pairing.results()]
        doubts = confounders.doubts(*both)
        comparison = replace(pairing.comparison(), unit=both[0].unit, warnings=doubts)
        if judged := outcome.experiment.judged:
            comparison = replace(comparison, records=judged.records)
        if sides.may_repeat:
            repeats = outcome.experiment.repeats or confounders.repeats_by_epochs(*both)
            comparison, both[1] = confounders.allowing_for_repeats(comparison, both[1], repeats)
        results += both
        comparisons.append(comparison)
    readies = next((each.readies for each in pairings if all(each.readies)), None)
    found = confounders.differences(*map(describe_machine, readies)) if readies else []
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
    # Each side's own rate moves with the machine. Pairing takes that out of their ratio.
    warnings = [each for each in result.warnings if each.code not in OF_THE_INTERVAL]
    result = replace(result, warnings=warnings)
    return in_calls(result) if of_functions else result
