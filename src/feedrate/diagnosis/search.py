"""Try the suspects' remedies in short trials, and keep adding those that help and are safe.

What wins here is partly luck, so none of these figures is reported. The proof has fresh trials.
"""

from dataclasses import dataclass, field
from typing import Literal

from feedrate.diagnosis import remedies
from feedrate.diagnosis.evidence import Evidence
from feedrate.diagnosis.lab import Lab, UnansweredError, last_line
from feedrate.diagnosis.sameness import ChangedDataError, Checker
from feedrate.diagnosis.suspect import Change, Remedy, Suspect
from feedrate.errors import UsageError
from feedrate.experiments.pair_lengths import ShortScout, plan_short
from feedrate.experiments.repeat import Repetition
from feedrate.model.diagnosis import INPUT_BOUND_SHARE, Attempt
from feedrate.model.result import Result
from feedrate.report import figures

# Shares of the budget: what sizes a change's first trial, at a twentieth to a sixth of it, and what
# is kept back for the check and the proof.
SCOUT_SHARE = 0.35
PROOF_SHARE = 0.4
# A change costs something, if only an edit, so it has to gain this much to beat a cheaper one.
LEAST_GAIN = 0.12
# One trial on a busy machine can be off by this much, so a smaller gain gets a second look.
CLEAR_GAIN = 0.35
SECOND_LOOK_SECONDS = 0.7
# New workers that lose this much of an epoch to starting are also tried as persistent ones.
RESTART_SHARE = 0.1


@dataclass(frozen=True)
class Candidate:
    # All that sets it apart from the baseline.
    change: Change | None
    repetition: Repetition


@dataclass
class Outcome:
    """What came of one suspect's remedies."""

    change: Change | None = None
    gain: float = 1.0
    # Whether a remedy ran and did not help, and whether one was left for lack of time.
    refuted: bool = False
    untried: list[Change] = field(default_factory=list)


class Search:
    def __init__(
        self,
        lab: Lab,
        evidence: Evidence,
        checker: Checker,
        baseline: Repetition,
        most_memory_bytes: float,
    ) -> None:
        self.best = self._baseline = Candidate(None, baseline)
        self.tried: list[Attempt] = []
        self._lab, self._evidence, self._checker = lab, evidence, checker
        self._most_memory_bytes = most_memory_bytes
        first = baseline.recordings[0]
        start_seconds = first.ready.setup_seconds + first.timeline.first_item_seconds
        self._scout_seconds = SCOUT_SHARE * lab.budget_seconds + 5 * start_seconds
        # What the latest change took to try.
        self._trial_seconds = 0.0
        self._seen: list[object] = []

    @property
    def is_fed(self) -> bool:
        """Whether the step has clearly stopped waiting, which leaves nothing to gain."""
        stall_share = self._result(self.best).stall_share
        return stall_share is not None and stall_share < 0.6 * INPUT_BOUND_SHARE

    @property
    def gain(self) -> float:
        return self._rate(self.best) / self._rate(self._baseline)

    def pursue(self, suspect: Suspect) -> Outcome:
        outcome, before = Outcome(), self._rate(self.best)
        for remedy in suspect.remedies:
            self._climb(remedy, outcome)
        outcome.gain = self._rate(self.best) / before
        return outcome

    def _climb(self, remedy: Remedy, outcome: Outcome) -> None:
        start, steps = self.best, list[tuple[Candidate, Change]]()
        extra: Change | None = None
        for dose in remedy:
            own = dose + extra if extra else dose
            if self.is_fed or self._is_covered(own, start):
                continue
            if not self._has_time:
                outcome.untried.append(own)
                break
            candidate = self._try(start, own)
            if candidate and not extra and (extra := self._persistence(own, candidate)):
                kept = self._try(start, own + extra)
                if kept and self._beats(kept, candidate):
                    candidate, own = kept, own + extra
                else:
                    extra = None
            if candidate and not self._beats(candidate, self.best):
                outcome.refuted = True
                self._note(candidate.change, "no-gain")
                break
            # A change that breaks the records mostly does so in its smallest dose.
            if not candidate or not (steps or self._is_safe(candidate, if_at_risk=True)):
                break
            self.best = candidate
            steps.append((candidate, own))
        self.best = start
        for candidate, own in reversed(steps):
            if self._is_safe(candidate):
                self.best, outcome.change = (
                    candidate,
                    outcome.change + own if outcome.change else own,
                )
                break

    @property
    def _has_time(self) -> bool:
        kept_share = PROOF_SHARE if self.best.change else PROOF_SHARE / 2
        return self._lab.left_seconds - self._trial_seconds > kept_share * self._lab.budget_seconds

    def _is_covered(self, change: Change, start: Candidate) -> bool:
        """Whether another suspect's remedy has set the same things, or has been tried for them."""
        made = start.change.settings if start.change else {}
        return change.settings.keys() <= made.keys() or made | change.settings in self._seen

    def _try(self, start: Candidate, own: Change) -> Candidate | None:
        change = start.change + own if start.change else own
        self._seen.append(change.settings)
        if (needed_bytes := self._expected_bytes(change)) > self._most_memory_bytes:
            self._note(change, "too-much-memory", f"it would need {figures.size(needed_bytes)}")
            return None
        lab, scout = self._lab, ShortScout(self._scout_seconds)
        try:
            repetition = lab.repeat(lab.variant(change.settings), lab.seconds(SCOUT_SHARE), scout)
        except UsageError as error:  # a rewrite that does not fit this pipeline
            self._note(change, "failed", last_line(str(error)))
            return None
        result, self._trial_seconds = repetition.result(), repetition.spent_seconds
        if result.rate is None:
            self._note(change, "failed", last_line(result.reason or ""))
        elif (result.peak_memory_bytes or 0) > self._most_memory_bytes:
            peak = figures.size(result.peak_memory_bytes or 0)
            self._note(change, "too-much-memory", f"it needed {peak}")
        else:
            return Candidate(change, repetition)
        return None

    def _expected_bytes(self, change: Change) -> float:
        """The least that it will need. What is plainly too much is not even started."""
        evidence = self._evidence
        record_bytes, held_records = evidence.record_bytes or 0.0, 0.0
        if "cache" in change.kinds:
            held_records += evidence.epoch_records or 0
        for lever in evidence.levers("processes"):
            held_records += int(change.settings.get(lever.setting) or 0) * evidence.records_per_item
        return held_records * record_bytes

    def _persistence(self, change: Change, candidate: Candidate) -> Change | None:
        result = self._result(candidate)
        found = remedies.switches(self._evidence, "persistence")
        if not (found and "processes" in change.kinds and result.rate and result.epoch_records):
            return None
        share = (result.epoch_restart_seconds or 0.0) * result.rate.value / result.epoch_records
        has_workers = any(change.settings.values())
        return found[0][0] if has_workers and share >= RESTART_SHARE and self._has_time else None

    def _beats(self, candidate: Candidate, rival: Candidate) -> bool:
        # A step that hardly waits can gain only a little, and its rate is the steadier for it.
        least = min(LEAST_GAIN, 0.3 * (self._result(rival).stall_share or 1.0))
        gain = self._rate(candidate) / self._rate(rival) - 1
        if least / 3 < gain < CLEAR_GAIN and self._has_time:
            for each in (rival, candidate):
                if not each.repetition.failure:
                    recordings = each.repetition.recordings
                    each.repetition.run_trial(plan_short(recordings, SECOND_LOOK_SECONDS))
        return self._rate(candidate) > (1 + least) * self._rate(rival) > 0

    def _is_safe(self, candidate: Candidate, if_at_risk: bool = False) -> bool:
        assert candidate.change is not None
        try:
            if not if_at_risk or self._checker.is_at_risk(candidate.change):
                self._checker.judge(candidate.change)
        except ChangedDataError as error:
            self._note(candidate.change, "changed-data", str(error))
        except UnansweredError as error:
            self._note(candidate.change, "unconfirmed", f"its records were not checked: {error}")
        else:
            return True
        return False

    def _result(self, candidate: Candidate) -> Result:
        return self._lab.with_stall(candidate.repetition.result())

    def _rate(self, candidate: Candidate) -> float:
        """Nearly nothing for one whose later trial has failed."""
        rate = candidate.repetition.result().rate
        return rate.value if rate else 1e-12

    def _note(
        self,
        change: Change | None,
        outcome: Literal["no-gain", "changed-data", "too-much-memory", "failed", "unconfirmed"],
        reason: str | None = None,
    ) -> None:
        assert change is not None
        self.tried.append(Attempt(settings=change.settings, outcome=outcome, reason=reason))
