"""Search for the best change, and prove it against the baseline in fresh, interleaved pairs."""

from dataclasses import replace

from feedrate.diagnosis import fixes
from feedrate.diagnosis.bench import Bench, Pairs
from feedrate.diagnosis.candidates import Candidate
from feedrate.diagnosis.evidence import Evidence
from feedrate.diagnosis.record_check import RecordCheck, Same
from feedrate.diagnosis.search import LEAST_GAIN, Outcome, Search, Variant, least_gain
from feedrate.diagnosis.trials import UnansweredError, in_short, name_of
from feedrate.model.diagnosis import Attempt, Proof
from feedrate.model.result import Estimate

# A second search and proof need about this much of the budget.
SECOND_ROUND_SHARE = 0.3
# A cache is filled five times or more, so an epoch may take this much of the budget.
LONGEST_CACHED_SHARE = 0.1


class Experiments:
    """All its figures are valid at any time, so that Ctrl-C loses nothing that has ended."""

    def __init__(
        self,
        bench: Bench,
        evidence: Evidence,
        check: RecordCheck,
        most_memory_bytes: float,
    ) -> None:
        # By cause. A candidate whose turn has not come has none.
        self.outcomes: dict[str, Outcome] = {}
        self.proofs: list[Pairs] = []
        self.notes: list[str] = []
        self._bench, self._evidence, self._check = bench, evidence, check
        self._most_memory_bytes = most_memory_bytes
        self._searches: list[Search] = []

    @property
    def tried(self) -> list[Attempt]:
        return [attempt for search in self._searches for attempt in search.tried]

    def run(self, candidates: list[Candidate]) -> None:
        """A cache would take the credit for whatever came with it, so it is proven by itself."""
        caching = [each for each in candidates if each.needs_cache]
        others = [each for each in candidates if not each.needs_cache]
        with_fixes = [each for each in candidates if each.fixes]
        if with_fixes and with_fixes[0].needs_cache:
            self._try_caches(caching)
            self._round(others)
        elif not self._round(others).is_fed and caching:
            self._try_caches(caching)

    def _try_caches(self, caching: list[Candidate]) -> None:
        bench = self._bench
        has_time = bench.left_seconds > SECOND_ROUND_SHARE * bench.budget_seconds
        if not self._epochs_are_alike(has_time):
            return
        seconds = fixes.fill_seconds(self._evidence, (c for each in caching for c in each.changes))
        if has_time and seconds < LONGEST_CACHED_SHARE * bench.budget_seconds:
            self._round(caching)
        else:
            self.outcomes |= {each.cause: Outcome(is_unfinished=True) for each in caching}
            self.notes.append(
                "No cache was tried: filling it for each trial needs a longer --budget."
            )

    def _epochs_are_alike(self, has_time: bool) -> bool:
        """A tunable that names stages knows them to be deterministic. Else it has to be seen."""
        try:
            is_known = bool(self._evidence.tunables("cache")[0].stages)
            return is_known or (has_time and self._check.epochs_are_alike())
        except UnansweredError:
            return False

    def _round(self, candidates: list[Candidate]) -> Search:
        """The changes that win together share one proof."""
        search = Search(self._bench, self._evidence, self._check, self._most_memory_bytes)
        self._searches.append(search)
        for candidate in candidates:
            self.outcomes[candidate.cause] = search.pursue(candidate)
        if search.best.change and (proof := self._prove(search)):
            for outcome in (self.outcomes[each.cause] for each in candidates):
                outcome.proven = (search.best.change, proof) if outcome.change else None
        if search.unchecked and search.unchecked.rate > (1 + LEAST_GAIN) * search.best.rate:
            self._time_unchecked(search, search.unchecked)
        # Only a proof would name these causes, so nothing else tells that there is more to try.
        for each in candidates:
            if each.is_unseen and self.outcomes[each.cause].is_unfinished and not search.is_fed:
                self.notes.append(
                    f"{name_of(each.changes[0].settings)} was not tried for lack of time. "
                    "A longer --budget may find more to gain."
                )
        return search

    def _time_unchecked(self, search: Search, variant: Variant) -> None:
        """Its gain is measured as a proof's is, and stays among what was only tried."""
        self._bench.observer.phase("timing a change whose records could not be checked")
        pairs = self._bench.pair(variant.arm, search.gain_of(variant))
        pairs.run()
        if pairs.failure or pairs.notes:  # it failed, or owes its speed to a cache
            return
        # Where no time is left for a pair, the search's own look has no interval.
        speedup = pairs.comparison().speedup or Estimate(search.gain_of(variant), None, None)
        own = variant.change and variant.change.settings
        search.tried[:] = [
            replace(each, speedup=speedup) if each.settings == own else each
            for each in search.tried
        ]

    def _prove(self, search: Search) -> Proof | None:
        bench, change = self._bench, search.best.change
        assert change is not None
        records = self._check.judge(change)
        assert isinstance(records, Same)  # the search keeps no other
        bench.observer.phase("proving the fix")
        self.proofs.append(pairs := bench.pair(search.best.arm, search.gain))
        pairs.run()
        self.notes += pairs.notes
        comparison, fixed = pairs.comparison(), pairs.results()[1]
        speedup = comparison.speedup
        # The search has won by luck if the proof shows less than it asks of a change.
        is_worthwhile = not speedup or speedup.value > 1 + least_gain(self._evidence.result)
        if speedup and (speedup.low or 0.0) > 1 and is_worthwhile:
            return Proof(
                speedup=speedup,
                data=records.data,
                checked=records.checked,
                extra_memory_bytes=comparison.memory_change_bytes,
                stall_share=fixed.stall_share,
                measured_in=bench.measured_in,
            )
        if failure := pairs.failure:
            failed = Attempt(settings=change.settings, outcome="failed", reason=in_short(failure))
            self._withdraw(search, failed)
        elif comparison.verdict == "inconclusive" and is_worthwhile:
            if speedup or not pairs.notes:
                self.notes.append(
                    f"A fix looked faster, and {pairs.ended_by} before that was proven."
                )
        else:
            self._withdraw(search, Attempt(settings=change.settings, outcome="no-gain"))
        return None

    def _withdraw(self, search: Search, attempt: Attempt) -> None:
        search.tried.append(attempt)
        for outcome in self.outcomes.values():
            if outcome.change and outcome.change.settings.keys() <= attempt.settings.keys():
                outcome.change, outcome.is_refuted = None, True
