"""Try the suspects' remedies in short trials, and keep adding those that help and are safe.

What wins here is partly luck, so none of these figures is reported. The proof has fresh trials.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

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
# If so many doses of a remedy harm the records, the rest will too.
MOST_CHECKS = 2
_OF_WORKERS = {"processes", "persistence", "prefetch", "unordered"}


@dataclass(frozen=True)
class Candidate:
    # All that sets it apart from the baseline.
    change: Change | None
    repetition: Repetition


Step: TypeAlias = tuple[Candidate, Change]
"""A candidate, and the part of its change that the present remedy made."""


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
        self._has_tried_persistence = False
        self._keeps_workers: Change | None = None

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
        """Keep the smallest dose that no larger one beats, if its records are right."""
        start = self.best
        steps = self._rise(start, remedy.doses[remedy.first :], outcome)
        # A first dose that gave far less than it might have was more than is of use.
        gain = self._rate(steps[0][0]) / self._rate(start) if steps else 0.0
        if len(steps) < 2 and gain < remedy.full_gain / 2 and not outcome.refuted:
            steps += self._fall(start, remedy.doses[: remedy.first], steps[0][0] if steps else None)
        self.best = start
        for candidate, own in reversed(steps[-MOST_CHECKS:]):
            if self._is_safe(candidate):
                self.best = candidate
                outcome.change = outcome.change + own if outcome.change else own
                return

    def _rise(self, start: Candidate, doses: Sequence[Change], outcome: Outcome) -> list[Step]:
        steps: list[Step] = []
        for dose in doses:
            if self.is_fed or self._is_covered(dose, start):
                continue
            if not self._has_time:
                outcome.untried.append(dose)
                break
            if not (step := self._step(start, dose)):
                break
            if not self._beats(step[0], self.best):
                outcome.refuted = not steps
                self._note(step[0].change, "no-gain")
                break
            # A change that breaks the records mostly does so in its smallest dose.
            if not (steps or self._is_safe(step[0], if_at_risk=True)):
                break
            self.best = step[0]
            steps.append(step)
        return steps

    def _fall(self, start: Candidate, doses: Sequence[Change], top: Candidate | None) -> list[Step]:
        """`top` is the larger dose that helped, if it could be run at all."""
        steps: list[Step] = []
        is_unsafe = self.tried and self.tried[-1].outcome in ("changed-data", "unconfirmed")
        for dose in reversed(doses):
            if not self._has_time or self._is_covered(dose, start) or (is_unsafe and not top):
                break
            if step := self._step(start, dose):
                if (top and self._beats(top, step[0])) or not self._beats(step[0], start):
                    break
                top = top or step[0]
                steps.append(step)
        return steps

    def _step(self, start: Candidate, dose: Change) -> Step | None:
        """New workers whose restarts cost much are tried as persistent ones too."""
        if self._keeps_workers and "processes" in dose.kinds:
            dose += self._keeps_workers
        candidate = self._try(start, dose)
        if candidate and (extra := self._persistence(dose, candidate)):
            self._has_tried_persistence = True
            kept = self._try(start, dose + extra)
            if kept and self._beats(kept, candidate) and self._is_safe(kept):
                self._keeps_workers = extra
                return kept, dose + extra
        return (candidate, dose) if candidate else None

    @property
    def _has_time(self) -> bool:
        kept_share = PROOF_SHARE if self.best.change else PROOF_SHARE / 2
        return self._lab.left_seconds - self._trial_seconds > kept_share * self._lab.budget_seconds

    def _is_covered(self, change: Change, start: Candidate) -> bool:
        """Whether another suspect's remedy has gone as far, or the other way."""
        made = start.change.settings if start.change else {}
        if made | change.settings in self._seen:
            return True
        counts = [lever.setting for lever in self._evidence.levers("processes")]
        if start.change and any((made | change.settings).get(name) == 0 for name in counts):
            # Doing without workers goes with no change that concerns them.
            return bool(start.change.kinds & _OF_WORKERS and change.kinds & _OF_WORKERS)
        return all(
            name in made
            and (made[name] == value or (type(value) is int and value < int(made[name] or 0)))
            for name, value in change.settings.items()
        )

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
        is_open = has_workers and self._has_time and not self._has_tried_persistence
        return found[0].doses[0] if is_open and share >= RESTART_SHARE else None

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
