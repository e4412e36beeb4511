"""From suspects to findings: search for a fix, prove it on fresh trials, and drop the refuted."""

import dataclasses
import math

from feedrate.diagnosis import findings, ranking
from feedrate.diagnosis.evidence import Evidence
from feedrate.diagnosis.lab import Lab, UnansweredError, last_line
from feedrate.diagnosis.sameness import Checker, Same
from feedrate.diagnosis.screen import Screen
from feedrate.diagnosis.search import Outcome, Search
from feedrate.diagnosis.suspect import Change, Suspect
from feedrate.model.diagnosis import Attempt, Finding, Proof, verdict_of
from feedrate.timing.pair import Pairing
from feedrate.timing.pair_goal import PairGoal
from feedrate.timing.pair_lengths import BIAS_SHARE
from feedrate.timing.repeat import Repetition

# Once a gain is certain, its proof goes on until the interval is this narrow each way. Nobody needs
# to know one of more than five times so well.
HALF_WIDTH_SHARE = 0.2
# The larger a gain, the rougher and shorter the trials that can prove it, up to this error.
MOST_BIAS_SHARE = 0.08
# The last pair may take longer than planned, by about this much of the budget.
SPARE_SHARE = 0.04
# A second search and proof need about this much of the budget.
SECOND_ROUND_SHARE = 0.3
# A cache is filled five times or more, so an epoch may take this much of the budget.
LONGEST_CACHED_SHARE = 0.1


class Treatment:
    """All its figures are valid at any time, so that Ctrl-C loses nothing that has ended."""

    def __init__(
        self,
        lab: Lab,
        evidence: Evidence,
        checker: Checker,
        baseline: Repetition,
        most_memory_bytes: float,
    ) -> None:
        self.pairings: list[Pairing] = []
        self.notes: list[str] = []
        self._lab, self._evidence, self._checker, self._baseline = lab, evidence, checker, baseline
        self._most_memory_bytes = most_memory_bytes
        self._searches: list[Search] = []
        self._outcomes: dict[str, Outcome] = {}
        self._proofs: dict[str, tuple[Change, Proof]] = {}

    @property
    def tried(self) -> list[Attempt]:
        return [attempt for search in self._searches for attempt in search.screen.tried]

    def run(self, suspects: list[Suspect]) -> None:
        """A cache would take the credit for whatever came with it, so it is proven by itself."""
        caching = [each for each in suspects if each.cause == "repeated-work"]
        search = self._round([each for each in suspects if each not in caching])
        has_time = self._lab.left_seconds > SECOND_ROUND_SHARE * self._lab.budget_seconds
        if not caching or search.is_fed or not has_time or not self._is_repeated():
            return
        if (self._evidence.epoch_seconds or 0.0) < LONGEST_CACHED_SHARE * self._lab.budget_seconds:
            self._round(caching)
        else:
            self._outcomes[caching[0].cause] = Outcome(untried=list(caching[0].remedies[0].doses))
            self.notes.append(
                "No cache was tried: filling it for each trial needs a longer --budget."
            )

    def _is_repeated(self) -> bool:
        """A tunable that names stages knows them to be deterministic. Else it has to be seen."""
        try:
            return bool(self._evidence.tunables("cache")[0].stages) or self._checker.repeats()
        except UnansweredError:
            return False

    def findings(self, suspects: list[Suspect]) -> list[Finding]:
        standing = [judged for each in suspects if (judged := self._judged(each))]
        found: list[Finding] = []
        helped = {cause for cause, outcome in self._outcomes.items() if outcome.change}
        for suspect in ranking.ranked(standing, kept=helped):
            finding = self._finding(suspect)
            # Below a fix that ends the waiting, untried ways to the same end are only noise.
            if finding.proof or suspect.nature == "hazard" or not any(map(_ends_waiting, found)):
                found.append(finding)
        return found

    def _round(self, suspects: list[Suspect]) -> Search:
        lab = self._lab
        screen = Screen(lab, self._evidence, self._checker, self._baseline, self._most_memory_bytes)
        search = Search(screen, self._evidence)
        self._searches.append(search)
        for suspect in suspects:
            self._outcomes[suspect.cause] = search.pursue(suspect)
        helped = [each.cause for each in suspects if self._outcomes[each.cause].change]
        if search.best.change and (proof := self._prove(search)):
            self._proofs.update(dict.fromkeys(helped, (search.best.change, proof)))
        return search

    def _prove(self, search: Search) -> Proof | None:
        lab, change = self._lab, search.best.change
        assert change is not None
        sameness = self._checker.judge(change)
        assert isinstance(sameness, Same)  # the search keeps no other
        lab.observer.phase("proving the fix")
        seconds = max(lab.left_seconds - SPARE_SHARE * lab.budget_seconds, 0.0)
        rough_share = math.log(search.gain) / 8
        goal = PairGoal(
            seconds,
            half_width_share=max(rough_share, HALF_WIDTH_SHARE),
            bias_share=min(max(rough_share, BIAS_SHARE), MOST_BIAS_SHARE),
        )
        pairing = lab.pair(self._baseline, search.best.repetition, goal)
        self.pairings.append(pairing)
        pairing.run()
        if pairing.met_a_filled_cache:
            self.notes.append(
                "The pipeline became far faster as it ran, as when a cache on disk or in memory is "
                "filled. The fix was tried after that; the rest may hold only for a first epoch."
            )
        comparison = pairing.comparison()
        if comparison.speedup and (comparison.speedup.low or 0.0) > 1:
            return Proof(
                speedup=comparison.speedup,
                data=sameness.data,
                checked=sameness.checked,
                extra_memory_bytes=comparison.memory_change_bytes,
                stall_share=lab.with_stall(pairing.results()[1]).stall_share,
            )
        candidate = pairing.results()[1]
        if candidate.status == "failed":
            reason = last_line(candidate.reason or "")
            self._withdraw(
                search, Attempt(settings=change.settings, outcome="failed", reason=reason)
            )
        elif comparison.verdict == "inconclusive" and (
            not comparison.speedup or comparison.speedup.value > 1 + goal.margin
        ):
            self.notes.append("A fix looked faster, and the budget ended before that was proven.")
        else:
            self._withdraw(search, Attempt(settings=change.settings, outcome="no-gain"))
        return None

    def _withdraw(self, search: Search, attempt: Attempt) -> None:
        search.screen.tried.append(attempt)
        for outcome in self._outcomes.values():
            if outcome.change and outcome.change.settings.keys() <= attempt.settings.keys():
                outcome.change, outcome.refuted = None, True

    def _judged(self, suspect: Suspect) -> Suspect | None:
        """The suspect as the experiments leave it: dropped, or with the share that they showed."""
        outcome = self._outcomes.get(suspect.cause, Outcome())
        if outcome.change:
            shown = (1 - 1 / outcome.gain) / self._evidence.lost_share
            # A cause that only a trial can show is as large as the trial shows it to be.
            is_measured = suspect.needs_proof and suspect.nature != "relief"
            share = max(suspect.share, min(shown, 1.0)) if is_measured else suspect.share
            is_last_touch = suspect.share <= ranking.LEAST_SHARE
            return suspect if is_last_touch else dataclasses.replace(suspect, share=share)
        if not suspect.needs_proof:
            return suspect
        # Idle cores are a fact, also where the only way to use them would harm the records.
        is_open = outcome.untried or self._was_unsafe(suspect)
        return suspect if is_open and not outcome.refuted and suspect.nature == "relief" else None

    def _was_unsafe(self, suspect: Suspect) -> bool:
        unsafe = [each.settings for each in self.tried if each.outcome != "no-gain"]
        doses = [dose.settings for remedy in suspect.remedies for dose in remedy.doses]
        is_blocked = any(dose.items() <= each.items() for dose in doses for each in unsafe)
        return is_blocked and suspect.cause != "repeated-work"

    def _finding(self, suspect: Suspect) -> Finding:
        outcome = self._outcomes.get(suspect.cause, Outcome())
        if outcome.change and suspect.cause in self._proofs:
            whole, proof = self._proofs[suspect.cause]
            return findings.proven(suspect, self._evidence, outcome.change, whole, proof)
        # Only a change whose records were checked is ever handed over.
        return findings.unproven(suspect, self._evidence, outcome.change)


def _ends_waiting(finding: Finding) -> bool:
    return bool(finding.proof and verdict_of(finding.proof.stall_share) == "not-input-bound")
