"""Measure what fixing the code would gain, and find the cause that this one hides.

A copy runs with the cost taken out, mostly by replaying a call's recorded results, in pairs with
the pipeline as it is. That copy is then profiled in its turn.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from feedrate.agent.calls import shortcuts
from feedrate.agent.errors import FeedrateError
from feedrate.agent.settings import REPLAY, Settings
from feedrate.diagnosis import findings
from feedrate.diagnosis.bench import PILOT_SHARE, SPARE_SHARE, goal_for
from feedrate.diagnosis.candidates import LEAST_SHARE, Candidate, ranked
from feedrate.diagnosis.causes.table import candidates_in
from feedrate.diagnosis.evidence import Evidence
from feedrate.diagnosis.follow_ups import SURVEY_SHARE, with_calls
from feedrate.diagnosis.last_resort import last_resort
from feedrate.diagnosis.pipeline_profile import PROFILE_SHARE, take_profile
from feedrate.diagnosis.proof import Experiments
from feedrate.diagnosis.search import LEAST_GAIN
from feedrate.diagnosis.trials import Question, Trials, in_short
from feedrate.model.diagnosis import verdict_of
from feedrate.model.result import Result
from feedrate.timing.pilot import ShortPilot
from feedrate.timing.repetition import Repetition

# Shares of the budget: a profile from which no setting is sized, and all that a look at the next
# cause takes with that.
SHORT_PROFILE_SHARE = PROFILE_SHARE / 2
SECOND_LOOK_SHARE = 0.09
# For the pairs of one gain: the most while fixes are still to be tried, and the least to begin.
PAIRS_SHARE = 0.25
LEAST_PAIRS_SHARE = 0.1
# A reader weighs an edit by this figure, so it is to be right within a fifth.
HALF_WIDTH_SHARE = 0.15
# Each takes a fifth of the default budget.
MOST_GAINS = 3
_NO_GAIN = "A gain was not measured"
_NO_SECOND_CAUSE = "No second cause was looked for"


class WhatIfs:
    """Its `candidates` are valid at any time."""

    def __init__(
        self,
        trials: Trials,
        question: Question,
        evidence: Evidence,
        candidates: list[Candidate],
        baseline: Repetition | None = None,
    ) -> None:
        """`baseline` is the pipeline's trials so far. A job's loop has none."""
        self.candidates = list(candidates)
        # By what is missing from the answer: why.
        self._failures: dict[str, str] = {}
        self._trials, self._question, self._evidence = trials, question, evidence
        # By their settings. None for one that has failed.
        self._copies: dict[str, Repetition | None] = {repr({}): baseline} if baseline else {}
        # By the same: what its pairs have shown, which is more than its first trial has.
        self._paired: dict[str, Result] = {}
        # By cause: the settings that took it out, for a look at what is behind it.
        self._looked: dict[str, Settings] = {}
        self._measured: set[tuple[str, str | None]] = set()

    @property
    def notes(self) -> list[str]:
        return [
            f"{missing}, as the copy without that cost failed: {reason}."
            for missing, reason in self._failures.items()
        ]

    @property
    def baseline(self) -> Result | None:
        return self._paired.get(repr({}))

    def before_the_search(self) -> None:
        """If the main cause has no fix to try, these are the answer, and must not lack time."""
        found = [each for each in ranked(self.candidates) if each.is_about_speed]
        if found and not found[0].fixes:
            self._measure(found[0], PAIRS_SHARE)
            first = next(each for each in self.candidates if each.cause == found[0].cause)
            if first.what_if and first.what_if.value > 1 + LEAST_GAIN:
                self._look_behind_its_removal(first, [e for e in found if not e.needs_proof])

    def after_the_search(self, experiments: Experiments) -> None:
        def standing() -> list[Candidate]:
            outcomes, tried = experiments.outcomes, experiments.tried
            found = findings.standing(self.candidates, self._evidence, outcomes, tried)
            return [each for each in found if each.is_about_speed]

        def proven(candidate: Candidate) -> Settings | None:
            outcome = experiments.outcomes.get(candidate.cause)
            return outcome.proven[0].settings if outcome and outcome.proven else None

        if not standing() and verdict_of(self._evidence.result.stall_share) == "input-bound":
            self._add_last_resort(experiments)
        for first in (each for each in standing()[:1] if not proven(each)):
            self._measure(first)
        for first in standing()[:1]:
            if settings := proven(first):
                self._look_behind(first, settings, _result_under(experiments, settings), standing())
            elif first.what_if:
                self._look_behind_its_removal(first, standing())
        hidden = [each for each in self.candidates if each.behind]
        for each in [*hidden, *(each for each in standing() if not proven(each))]:
            self._measure(each)

    def _look_behind_its_removal(self, first: Candidate, named: list[Candidate]) -> None:
        settings = shortcuts.joined({}, first.removal or {})
        self._look_behind(first, settings, self._paired[repr(settings)], named)

    def _add_last_resort(self, experiments: Experiments) -> None:
        if found := last_resort(self._evidence):
            self.candidates = [e for e in self.candidates if e.behind or e.cause != found.cause]
            self.candidates.append(found)
            experiments.outcomes.pop(found.cause, None)
            self._measured.discard((found.cause, None))

    def _look_behind(
        self, first: Candidate, settings: Settings, result: Result | None, named: list[Candidate]
    ) -> None:
        """`result` is that of a copy with those settings."""
        before = self._evidence
        if first.cause in self._looked or not (result and result.rate and before.result.rate):
            return
        self._looked[first.cause] = settings
        lost_share = 1.0 if result.stall_share is None else result.stall_share
        left_share = lost_share * before.result.rate.value / result.rate.value / before.lost_share
        is_fed = lost_share < LEAST_GAIN
        if is_fed or left_share < LEAST_SHARE or not self._has_time(2 * SHORT_PROFILE_SHARE):
            return
        with self._noting_failure(_NO_SECOND_CAUSE):
            second = self._next_cause(first, settings, result)
            known = {(each.cause, each.where) for each in named}
            if second and (second.cause, second.where) not in known and second.where != first.where:
                self.candidates.append(replace(second, behind=first.cause, fixes=()))

    def _next_cause(self, first: Candidate, settings: Settings, result: Result) -> Candidate | None:
        before, trials = self._evidence, self._trials
        trials.observer.phase("looking inside again, with that cost gone")
        # A setting may only have shrunk the cost, which would then come first again.
        rest = first.removal if first.removal and not (first.covers or first.what_if) else {}
        own = Trials(
            trials.variant(shortcuts.joined(settings, rest)),
            trials.budget_seconds,
            trials,
            trials.observer,
            lambda: trials.left_seconds,
        )
        result = replace(result, epoch_records=result.epoch_records or before.epoch_records)
        profile = take_profile(own, self._question, result, SHORT_PROFILE_SHARE)
        after = replace(before, profile=profile, result=result, calls=(), copies=None, unused=None)
        if self._has_time(3 * SURVEY_SHARE):
            after = with_calls(after, own, self._question)
        # What only a trial could show has had its turn, or will have once the first is fixed.
        found = [e for e in candidates_in(after, True) if e.is_about_speed and not e.needs_proof]
        return next((e for e in ranked(found) if e.nature in ("work", "waste")), None)

    def _measure(self, candidate: Candidate, most_share: float = 1.0) -> None:
        key = (candidate.cause, candidate.behind)
        if key in self._measured or not (candidate.removal and self._question.is_isolated):
            return
        if len(self._measured) >= MOST_GAINS or not self._has_time(LEAST_PAIRS_SHARE):
            return
        self._measured.add(key)
        with self._noting_failure(_NO_GAIN):
            self._time_without(candidate, candidate.removal, most_share)

    def _time_without(self, candidate: Candidate, removal: Settings, most_share: float) -> None:
        trials, key = self._trials, (candidate.cause, candidate.behind)
        start = self._looked[candidate.behind] if candidate.behind else {}
        trials.observer.phase(
            f"timing it without {candidate.call or candidate.stage or 'that cost'}"
        )
        base, without = self._copy(start), shortcuts.joined(start, removal)
        free = base and self._copy(without)
        if not (base and free and (slow := base.result().rate) and (fast := free.result().rate)):
            return
        lengths = [each.result().epoch_records or 0 for each in (base, free)]
        if REPLAY in removal and 0 < min(lengths) < (1 - HALF_WIDTH_SHARE) * max(lengths):
            self._failures[_NO_GAIN] = "its results decide how many records there are"
            return
        seconds = self._seconds(most_share)
        goal = goal_for(max(fast.value / slow.value, 1.0), seconds, HALF_WIDTH_SHARE)
        pairing = trials.pair(base, free, goal)
        pairing.run()
        # Slow items make long trials. An interval for the main cause is worth a lesser one's proof.
        if (gain := pairing.comparison().speedup) and not gain.low:
            pairing.resume(self._seconds(most_share))
        if failure := pairing.candidate_failure:
            self._failures[_NO_GAIN] = in_short(failure)
        elif (gain := pairing.comparison().speedup) and not pairing.met_a_filled_cache:
            before, after = map(trials.with_stall, pairing.results())
            self._paired = {repr(start): before} | self._paired | {repr(without): after}
            gain = findings.capped(gain, before)
            self.candidates = [
                replace(each, what_if=gain) if (each.cause, each.behind) == key else each
                for each in self.candidates
            ]

    def _copy(self, settings: Settings) -> Repetition | None:
        """After its first trial."""
        trials, key = self._trials, repr(settings)
        if key not in self._copies:
            self._copies[key] = None
            case = replace(trials.variant(settings), name=f"copy {len(self._copies)}")
            pilot = ShortPilot(PILOT_SHARE * trials.budget_seconds)
            copy = trials.repeat(case, trials.seconds(PILOT_SHARE), pilot)
            if copy.failure:
                self._failures[_NO_GAIN] = in_short(copy.failure)
            self._copies[key] = None if copy.failure else copy
        return self._copies[key]

    @contextlib.contextmanager
    def _noting_failure(self, missing: str) -> Iterator[None]:
        """A copy may fail where the pipeline does not, as when a replayed filter passes none."""
        try:
            yield
        except FeedrateError as error:
            self._failures[missing] = in_short(str(error))

    def _seconds(self, share: float) -> float:
        budget_seconds = self._trials.budget_seconds
        return min(share * budget_seconds, self._trials.left_seconds - SPARE_SHARE * budget_seconds)

    def _has_time(self, share: float) -> bool:
        return self._trials.left_seconds > share * self._trials.budget_seconds


def _result_under(experiments: Experiments, settings: Settings) -> Result | None:
    results = (pairs.results()[1] for pairs in experiments.proofs)
    return next((each for each in results if settings.items() <= each.settings.items()), None)
