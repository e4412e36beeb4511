"""Go through the suspects' remedies, and keep adding the doses that help and are safe."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from feedrate.diagnosis import remedies
from feedrate.diagnosis.evidence import Evidence
from feedrate.diagnosis.screen import Candidate, Screen
from feedrate.diagnosis.suspect import Change, Remedy, Suspect
from feedrate.model.diagnosis import INPUT_BOUND_SHARE
from feedrate.model.result import Result

# New workers that lose this much of an epoch to starting are also tried as persistent ones.
RESTART_SHARE = 0.1
# If so many doses of a remedy harm the records, the rest will too.
MOST_CHECKS = 2
_OF_WORKERS = {"processes", "persistence", "prefetch", "unordered"}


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
    def __init__(self, screen: Screen, evidence: Evidence) -> None:
        self.best = screen.baseline
        self.screen = screen
        self._evidence = evidence
        self._has_tried_persistence = False
        self._keeps_workers: Change | None = None

    @property
    def is_fed(self) -> bool:
        return is_fed(self.screen.result(self.best))

    @property
    def gain(self) -> float:
        return self.screen.rate(self.best) / self.screen.rate(self.screen.baseline)

    def pursue(self, suspect: Suspect) -> Outcome:
        outcome, before = Outcome(), self.screen.rate(self.best)
        for remedy in suspect.remedies:
            self._climb(remedy, outcome)
        outcome.gain = self.screen.rate(self.best) / before
        return outcome

    def _climb(self, remedy: Remedy, outcome: Outcome) -> None:
        """Keep the smallest dose that no larger one beats, if its records are right."""
        start = self.best
        steps = self._rise(start, remedy.doses[remedy.first :], outcome)
        # A first dose that gave far less than it might have was more than is of use.
        gain = self.screen.rate(steps[0][0]) / self.screen.rate(start) if steps else 0.0
        if len(steps) < 2 and gain < remedy.full_gain / 2 and not outcome.refuted:
            steps += self._fall(start, remedy.doses[: remedy.first], steps[0][0] if steps else None)
        self.best = start
        for candidate, own in reversed(steps[-MOST_CHECKS:]):
            if self.screen.is_safe(candidate):
                self.best = candidate
                outcome.change = outcome.change + own if outcome.change else own
                return

    def _rise(self, start: Candidate, doses: Sequence[Change], outcome: Outcome) -> list[Step]:
        steps: list[Step] = []
        for dose in doses:
            if self.is_fed or self._is_covered(dose, start):
                continue
            if not self.screen.has_time:
                outcome.untried.append(dose)
                break
            if not (step := self._step(start, dose)):
                break
            if not self.screen.beats(step[0], self.best):
                outcome.refuted = not steps
                self.screen.note(step[0].change, "no-gain")
                break
            # A change that breaks the records mostly does so in its smallest dose.
            if not (steps or self.screen.is_safe(step[0], if_at_risk=True)):
                break
            self.best = step[0]
            steps.append(step)
        return steps

    def _fall(self, start: Candidate, doses: Sequence[Change], top: Candidate | None) -> list[Step]:
        """`top` is the larger dose that helped, if it could be run at all."""
        steps: list[Step] = []
        is_unsafe = self.screen.tried and self.screen.tried[-1].outcome in (
            "changed-data",
            "unconfirmed",
        )
        for dose in reversed(doses):
            if not self.screen.has_time or self._is_covered(dose, start) or (is_unsafe and not top):
                break
            if step := self._step(start, dose):
                if (top and self.screen.beats(top, step[0])) or not self.screen.beats(
                    step[0], start
                ):
                    break
                top = top or step[0]
                steps.append(step)
        return steps

    def _step(self, start: Candidate, dose: Change) -> Step | None:
        """New workers whose restarts cost much are tried as persistent ones too."""
        if self._keeps_workers and "processes" in dose.kinds:
            dose += self._keeps_workers
        candidate = self.screen.run(start, dose)
        if candidate and (extra := self._persistence(dose, candidate)):
            self._has_tried_persistence = True
            kept = self.screen.run(start, dose + extra)
            if kept and self.screen.beats(kept, candidate) and self.screen.is_safe(kept):
                self._keeps_workers = extra
                return kept, dose + extra
        return (candidate, dose) if candidate else None

    def _is_covered(self, change: Change, start: Candidate) -> bool:
        """Whether another suspect's remedy has gone as far, or the other way."""
        made = start.change.settings if start.change else {}
        if made | change.settings in self.screen.seen:
            return True
        counts = [tunable.setting for tunable in self._evidence.tunables("processes")]
        if start.change and any((made | change.settings).get(name) == 0 for name in counts):
            # Doing without workers goes with no change that concerns them.
            return bool(start.change.kinds & _OF_WORKERS and change.kinds & _OF_WORKERS)
        return all(
            name in made
            and (made[name] == value or (type(value) is int and value < int(made[name] or 0)))
            for name, value in change.settings.items()
        )

    def _persistence(self, change: Change, candidate: Candidate) -> Change | None:
        result = self.screen.result(candidate)
        found = remedies.switches(self._evidence, "persistence")
        records = result.epoch_records or self._evidence.epoch_records
        if not (found and "processes" in change.kinds and result.rate and records):
            return None
        share = (result.epoch_restart_seconds or 0.0) * result.rate.value / records
        has_workers = any(change.settings.values())
        is_open = has_workers and self.screen.has_time and not self._has_tried_persistence
        least_share = min(RESTART_SHARE, (result.stall_share or 1.0) / 3)
        return (
            found[0].doses[0] if is_open and share >= least_share and not is_fed(result) else None
        )


def is_fed(result: Result) -> bool:
    """Whether the step has clearly stopped waiting, which leaves nothing to gain."""
    return result.stall_share is not None and result.stall_share < 0.6 * INPUT_BOUND_SHARE
