"""Try one change in a short trial, judge it against another, and note those that fall out.

What wins here is partly luck, so none of these figures is reported. The proof has fresh trials.
"""

from dataclasses import dataclass
from typing import Literal

from feedrate.agent.errors import UsageError
from feedrate.agent.settings import Settings
from feedrate.diagnosis.causes import shared_memory
from feedrate.diagnosis.evidence import Evidence
from feedrate.diagnosis.lab import Lab, last_line
from feedrate.diagnosis.sameness import Checker, Different, NotChecked, Same
from feedrate.diagnosis.suspect import Change
from feedrate.model import figures
from feedrate.model.diagnosis import Attempt
from feedrate.model.result import Result
from feedrate.timing.pair_lengths import ShortPilot, plan_short
from feedrate.timing.repeat import Repetition

# Shares of the budget: what sizes a change's first trial, at a twentieth to a sixth of it, and what
# is kept back for the check and the proof.
PILOT_SHARE = 0.35
PROOF_SHARE = 0.4
# A change costs something, if only an edit, so it has to gain this much to beat a cheaper one.
LEAST_GAIN = 0.12
# One trial on a busy machine can be off by this much, so a smaller gain gets a second look.
CLEAR_GAIN = 0.35
SECOND_LOOK_SECONDS = 0.7


@dataclass(frozen=True)
class Candidate:
    # All that sets it apart from the baseline.
    change: Change | None
    repetition: Repetition


class Screen:
    def __init__(
        self,
        lab: Lab,
        evidence: Evidence,
        checker: Checker,
        baseline: Repetition,
        most_memory_bytes: float,
    ) -> None:
        self.baseline = Candidate(None, baseline)
        self.seen: list[Settings] = []
        self.tried: list[Attempt] = []
        self._lab, self._evidence, self._checker = lab, evidence, checker
        self._most_memory_bytes = most_memory_bytes
        first = baseline.recordings[0]
        start_seconds = first.ready.setup_seconds + first.timeline.first_item_seconds
        self._pilot_seconds = PILOT_SHARE * lab.budget_seconds + 5 * start_seconds
        # What the latest change took to try.
        self._trial_seconds = 0.0
        self._has_winner = False

    @property
    def has_time(self) -> bool:
        """For one more trial. Until there is something to prove, less is kept back."""
        kept_share = PROOF_SHARE if self._has_winner else PROOF_SHARE / 2
        return self._lab.left_seconds - self._trial_seconds > kept_share * self._lab.budget_seconds

    def run(self, start: Candidate, own: Change) -> Candidate | None:
        change = start.change + own if start.change else own
        self.seen.append(change.settings)
        if (needed_bytes := self._expected_bytes(change)) > self._most_memory_bytes:
            self.note(change, "too-much-memory", f"it would need {figures.size(needed_bytes)}")
            return None
        if shared_bytes := shared_memory.overflow_bytes(self._evidence, change):
            reason = f"its batches in flight would need {figures.size(shared_bytes)} of /dev/shm"
            self.note(change, "too-much-memory", reason)
            return None
        lab, pilot = self._lab, ShortPilot(self._pilot_seconds)
        try:
            repetition = lab.repeat(lab.variant(change.settings), lab.seconds(PILOT_SHARE), pilot)
        except UsageError as error:  # a rewrite that does not fit this pipeline
            self.note(change, "failed", last_line(str(error)))
            return None
        result, self._trial_seconds = repetition.result(), repetition.spent_seconds
        if result.rate is None:
            self.note(change, "failed", last_line(result.reason or ""))
        elif (result.peak_memory_bytes or 0) > self._most_memory_bytes:
            peak = figures.size(result.peak_memory_bytes or 0)
            self.note(change, "too-much-memory", f"it needed {peak}")
        else:
            return Candidate(change, repetition)
        return None

    def _expected_bytes(self, change: Change) -> float:
        """The least that it will need. What is plainly too much is not even started."""
        evidence = self._evidence
        record_bytes, held_records = evidence.record_bytes or 0.0, 0.0
        if "cache" in change.kinds:
            held_records += evidence.epoch_records or 0
        for tunable in evidence.tunables("processes"):
            held_records += (
                int(change.settings.get(tunable.setting) or 0) * evidence.records_per_item
            )
        return held_records * record_bytes

    def beats(self, candidate: Candidate, rival: Candidate) -> bool:
        # A step that hardly waits can gain only a little, and its rate is the steadier for it.
        least = min(LEAST_GAIN, 0.3 * (self.result(rival).stall_share or 1.0))
        gain = self.rate(candidate) / self.rate(rival) - 1
        # The baseline's trial is the oldest, and wrongly losing to it can cost the only fix.
        is_first_fix = rival is self.baseline and not self._has_winner
        if (-CLEAR_GAIN / 2 if is_first_fix else least / 3) < gain < CLEAR_GAIN and self.has_time:
            self._look_again(rival, candidate)
            gain = self.rate(candidate) / self.rate(rival) - 1
            if is_first_fix and least / 3 < gain <= least and self.has_time:
                self._look_again(candidate, rival)
        wins = self.rate(candidate) > (1 + least) * self.rate(rival)
        self._has_winner |= wins
        return wins

    def _look_again(self, *candidates: Candidate) -> None:
        for repetition in (each.repetition for each in candidates):
            if not repetition.failure:
                repetition.run_trial(plan_short(repetition.recordings, SECOND_LOOK_SECONDS))

    def is_safe(self, candidate: Candidate, if_at_risk: bool = False) -> bool:
        assert candidate.change is not None
        if if_at_risk and not self._checker.is_at_risk(candidate.change):
            return True
        found = self._checker.judge(candidate.change)
        if isinstance(found, Different):
            self.note(candidate.change, "changed-data", found.reason)
        elif isinstance(found, NotChecked):
            reason = f"its records were not checked: {found.reason}"
            self.note(candidate.change, "unconfirmed", reason)
        return isinstance(found, Same)

    def result(self, candidate: Candidate) -> Result:
        return self._lab.with_stall(candidate.repetition.result())

    def rate(self, candidate: Candidate) -> float:
        """Nearly nothing for one whose later trial has failed."""
        rate = candidate.repetition.result().rate
        return rate.value if rate else 1e-12

    def note(
        self,
        change: Change | None,
        outcome: Literal["no-gain", "changed-data", "too-much-memory", "failed", "unconfirmed"],
        reason: str | None = None,
    ) -> None:
        assert change is not None
        self.tried.append(Attempt(settings=change.settings, outcome=outcome, reason=reason))
