"""Search for the best change, and prove it against the baseline in fresh, interleaved pairs."""

import math

from feedrate.diagnosis.candidates import Candidate
from feedrate.diagnosis.evidence import Evidence
from feedrate.diagnosis.record_check import RecordCheck, Same
from feedrate.diagnosis.search import Outcome, Search
from feedrate.diagnosis.trials import Trials, UnansweredError, in_short
from feedrate.model.diagnosis import Attempt, Proof
from feedrate.timing.pairing import PairGoal, Pairing
from feedrate.timing.repetition import Repetition
from feedrate.timing.trial_plan import BIAS_SHARE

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


class Experiments:
    """All its figures are valid at any time, so that Ctrl-C loses nothing that has ended."""

    def __init__(
        self,
        trials: Trials,
        evidence: Evidence,
        check: RecordCheck,
        baseline: Repetition,
        most_memory_bytes: float,
    ) -> None:
        # By cause. A candidate whose turn has not come has none.
        self.outcomes: dict[str, Outcome] = {}
        self.pairings: list[Pairing] = []
        self.notes: list[str] = []
        self._trials, self._evidence, self._check = trials, evidence, check
        self._baseline, self._most_memory_bytes = baseline, most_memory_bytes
        self._searches: list[Search] = []

    @property
    def tried(self) -> list[Attempt]:
        return [attempt for search in self._searches for attempt in search.tried]

    def run(self, candidates: list[Candidate]) -> None:
        """A cache would take the credit for whatever came with it, so it is proven by itself."""
        trials, caching = self._trials, [each for each in candidates if each.needs_cache]
        search = self._round([each for each in candidates if not each.needs_cache])
        has_time = trials.left_seconds > SECOND_ROUND_SHARE * trials.budget_seconds
        if not caching or search.is_fed or not has_time or not self._epochs_are_alike():
            return
        if (self._evidence.epoch_seconds or 0.0) < LONGEST_CACHED_SHARE * trials.budget_seconds:
            self._round(caching)
        else:
            self.outcomes |= {each.cause: Outcome(is_unfinished=True) for each in caching}
            self.notes.append(
                "No cache was tried: filling it for each trial needs a longer --budget."
            )

    def _epochs_are_alike(self) -> bool:
        """A tunable that names stages knows them to be deterministic. Else it has to be seen."""
        try:
            is_known = bool(self._evidence.tunables("cache")[0].stages)
            return is_known or self._check.epochs_are_alike()
        except UnansweredError:
            return False

    def _round(self, candidates: list[Candidate]) -> Search:
        """The changes that win together share one proof."""
        search = Search(
            self._trials, self._evidence, self._check, self._baseline, self._most_memory_bytes
        )
        self._searches.append(search)
        for candidate in candidates:
            self.outcomes[candidate.cause] = search.pursue(candidate)
        if search.best.change and (proof := self._prove(search)):
            for outcome in (self.outcomes[each.cause] for each in candidates):
                outcome.proven = (search.best.change, proof) if outcome.change else None
        return search

    def _prove(self, search: Search) -> Proof | None:
        trials, change = self._trials, search.best.change
        assert change is not None
        records = self._check.judge(change)
        assert isinstance(records, Same)  # the search keeps no other
        trials.observer.phase("proving the fix")
        goal = self._goal(search.gain)
        pairing = trials.pair(self._baseline, search.best.repetition, goal)
        self.pairings.append(pairing)
        pairing.run()
        if pairing.met_a_filled_cache:
            self.notes.append(
                "The pipeline became far faster as it ran, as when a cache on disk or in memory is "
                "filled. The fix was tried after that; the rest may hold only for a first epoch."
            )
        comparison, fixed = pairing.comparison(), pairing.results()[1]
        speedup = comparison.speedup
        if speedup and (speedup.low or 0.0) > 1:
            return Proof(
                speedup=speedup,
                data=records.data,
                checked=records.checked,
                extra_memory_bytes=comparison.memory_change_bytes,
                stall_share=trials.with_stall(fixed).stall_share,
            )
        may_be_faster = not speedup or speedup.value > 1 + goal.margin
        if failure := pairing.candidate_failure:
            failed = Attempt(settings=change.settings, outcome="failed", reason=in_short(failure))
            self._withdraw(search, failed)
        elif comparison.verdict == "inconclusive" and may_be_faster:
            self.notes.append("A fix looked faster, and the budget ended before that was proven.")
        else:
            self._withdraw(search, Attempt(settings=change.settings, outcome="no-gain"))
        return None

    def _goal(self, gain: float) -> PairGoal:
        trials = self._trials
        # It passes HALF_WIDTH_SHARE at a gain of five.
        rough_share = math.log(gain) / 8
        return PairGoal(
            max(trials.left_seconds - SPARE_SHARE * trials.budget_seconds, 0.0),
            half_width_share=max(rough_share, HALF_WIDTH_SHARE),
            bias_share=min(max(rough_share, BIAS_SHARE), MOST_BIAS_SHARE),
        )

    def _withdraw(self, search: Search, attempt: Attempt) -> None:
        search.tried.append(attempt)
        for outcome in self.outcomes.values():
            if outcome.change and outcome.change.settings.keys() <= attempt.settings.keys():
                outcome.change, outcome.is_refuted = None, True
