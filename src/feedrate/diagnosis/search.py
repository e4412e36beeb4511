"""Try the candidates' fixes in short trials, and keep adding the changes that help and are safe.

What wins here is partly luck, so none of these figures is reported. The proof has fresh trials.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from feedrate.agent.errors import UsageError
from feedrate.agent.profile import TunableKind
from feedrate.agent.settings import Settings
from feedrate.diagnosis import fixes
from feedrate.diagnosis.bench import Arm, Bench
from feedrate.diagnosis.candidates import Candidate
from feedrate.diagnosis.evidence import Evidence
from feedrate.diagnosis.fixes import Change, Fix
from feedrate.diagnosis.record_check import Different, NotChecked, RecordCheck, Same
from feedrate.diagnosis.trials import in_short
from feedrate.model import figures
from feedrate.model.diagnosis import INPUT_BOUND_SHARE, Attempt, Proof, Rejection
from feedrate.model.result import Result

# Of the budget, what is kept back for the check and the proof.
PROOF_SHARE = 0.4
# A change costs something, if only an edit, so it has to gain this much to beat a cheaper one.
LEAST_GAIN = 0.12
# One trial on a busy machine can be off by this much, so a smaller gain gets a second look.
CLEAR_GAIN = 0.35
# A proof is of all the changes together, so it would not show that a small addition won by luck.
FURTHER_LOOKS = 2
# Far enough below the verdict's line that a short trial's noise does not cross it.
FED_STALL_SHARE = 0.6 * INPUT_BOUND_SHARE
# New workers that lose this much of an epoch to starting are also tried as persistent ones.
RESTART_SHARE = 0.1
# If so many values of a setting harm the records, the rest will too.
MOST_CHECKS = 2

_OF_WORKERS = {"processes", "persistence", "prefetch", "unordered"}


@dataclass
class Outcome:
    """What came of one candidate's fixes."""

    # Its own part of the best change. The records were checked under that, and are the same.
    change: Change | None = None
    gain: float = 1.0
    # Whether a fix ran and did not help, and whether one was left for lack of time.
    is_refuted: bool = False
    is_unfinished: bool = False
    # The whole of the best change and its proof, once there is one.
    proven: tuple[Change, Proof] | None = None


@dataclass(frozen=True)
class Variant:
    """The pipeline under a change, with its trials so far. The baseline's change is None."""

    change: Change | None
    arm: Arm

    @property
    def rate(self) -> float:
        """Nearly nothing for one whose later trial has failed."""
        rate = self.arm.result().rate
        return rate.value if rate else 1e-12


class _Move(NamedTuple):
    variant: Variant
    # The part of its change that the present fix made.
    own: Change


class Search:
    def __init__(
        self,
        bench: Bench,
        evidence: Evidence,
        check: RecordCheck,
        most_memory_bytes: float,
    ) -> None:
        self.best = self._baseline = Variant(None, bench.baseline)
        self.tried: list[Attempt] = []
        # The fastest of those that helped, and whose records could not be checked.
        self.unchecked: Variant | None = None
        self._bench, self._evidence, self._check = bench, evidence, check
        self._most_memory_bytes = most_memory_bytes
        self._seen: list[Settings] = []
        # What the latest change took to try.
        self._trial_seconds = 0.0
        self._has_winner = False
        self._has_tried_persistence = False
        self._keeps_workers: Change | None = None

    @property
    def is_fed(self) -> bool:
        return _is_fed(self.best.arm.result())

    @property
    def gain(self) -> float:
        return self.gain_of(self.best)

    def gain_of(self, variant: Variant) -> float:
        return variant.rate / self._baseline.rate

    def pursue(self, candidate: Candidate) -> Outcome:
        """Try its fixes on top of the best change so far."""
        outcome, before = Outcome(), self.best.rate
        for fix in candidate.fixes:
            self._tune(fix, outcome)
        outcome.gain = self.best.rate / before
        return outcome

    # Which values to try

    def _tune(self, fix: Fix, outcome: Outcome) -> None:
        """Keep the smallest value that no larger one beats, if its records are right."""
        start = self.best
        moves = self._rise(start, fix.changes[fix.first :], outcome)
        top = moves[0].variant if moves else None
        # A first value that gave far less than it might have was more than is of use.
        gain = top.rate / start.rate if top else 0.0
        if len(moves) < 2 and gain < fix.full_gain / 2 and not outcome.is_refuted:
            moves += self._fall(start, fix.changes[: fix.first], top)
        self.best = start
        for variant, own in reversed(moves[-MOST_CHECKS:]):
            if self._is_safe(variant.change):
                self.best = variant
                outcome.change = outcome.change + own if outcome.change else own
                return
            # Batches of another type may suit the step, so what a switch gains is worth knowing.
            if self.tried[-1].outcome == "unconfirmed" or "library-switch" in own.kinds:
                if not self.unchecked or variant.rate > self.unchecked.rate:
                    self.unchecked = variant
                return

    def _rise(self, start: Variant, changes: Sequence[Change], outcome: Outcome) -> list[_Move]:
        moves: list[_Move] = []
        for change in changes:
            if self.is_fed or self._is_covered(change, start):
                continue
            if not self._has_time:
                outcome.is_unfinished = True
                break
            if not (move := self._move(start, change)):
                break
            if not self._beats(move.variant, self.best):
                outcome.is_refuted = not moves
                self._reject(move.variant.change, "no-gain")
                break
            # A change that breaks the records mostly does so at its smallest value.
            left_seconds = self._bench.left_seconds
            if not (moves or self._is_safe(move.variant.change, if_at_risk=True)):
                break
            # A larger value would need that check too, of which the baseline's half is done.
            self._trial_seconds += (left_seconds - self._bench.left_seconds) / 2
            self.best = move.variant
            moves.append(move)
        return moves

    def _fall(self, start: Variant, changes: Sequence[Change], top: Variant | None) -> list[_Move]:
        """`top` is the larger value that helped, if it could be run at all."""
        if not top and self.tried and self.tried[-1].outcome in ("changed-data", "unconfirmed"):
            return []
        moves: list[_Move] = []
        for change in reversed(changes):
            if not self._has_time or self._is_covered(change, start):
                break
            if not (move := self._move(start, change)):
                continue
            if (top and self._beats(top, move.variant)) or not self._beats(move.variant, start):
                break
            top = top or move.variant
            moves.append(move)
        return moves

    def _is_covered(self, change: Change, start: Variant) -> bool:
        """Whether another candidate's fix has gone as far, or the other way."""
        made = start.change.settings if start.change else {}
        if made | change.settings in self._seen:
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

    def _move(self, start: Variant, change: Change) -> _Move | None:
        """New workers whose restarts cost much are tried as persistent ones too."""
        if self._keeps_workers and "processes" in change.kinds:
            change += self._keeps_workers
        # Nor can they keep up with a loop that takes more items at once than they keep ready.
        workers = [each.value for each in change.edits if each.tunable.kind == "processes"]
        if workers and (deeper := fixes.deep_enough(self._evidence, int(workers[0] or 0))):
            change += deeper
        variant = self._run(start, change)
        if variant and (extra := self._persistence(change, variant)):
            self._has_tried_persistence = True
            kept = self._run(start, change + extra)
            if kept and self._beats(kept, variant) and self._is_safe(kept.change):
                self._keeps_workers = extra
                return _Move(kept, change + extra)
        return _Move(variant, change) if variant else None

    def _persistence(self, change: Change, variant: Variant) -> Change | None:
        result = variant.arm.result()
        found = fixes.switches(self._evidence, "persistence")
        records = result.epoch_records or self._evidence.epoch_records
        if not (found and "processes" in change.kinds and result.rate and records):
            return None
        has_workers = any(change.settings.values())
        if self._has_tried_persistence or not (has_workers and self._has_time) or _is_fed(result):
            return None
        share = (result.epoch_restart_seconds or 0.0) * result.rate.value / records
        least_share = min(RESTART_SHARE, (result.stall_share or 1.0) / 3)
        return found[0].changes[0] if share >= least_share else None

    # Trying one, and judging it

    @property
    def _has_time(self) -> bool:
        """For one more trial. Until there is something to prove, less is kept back."""
        bench, kept_share = self._bench, PROOF_SHARE if self._has_winner else PROOF_SHARE / 2
        return bench.left_seconds - self._trial_seconds > kept_share * bench.budget_seconds

    def _run(self, start: Variant, own: Change) -> Variant | None:
        change = start.change + own if start.change else own
        self._seen.append(change.settings)
        if reason := _why_too_large(change, self._evidence, self._most_memory_bytes):
            self._reject(change, "too-much-memory", reason)
            return None
        if self._bench.could_harm(change) and not self._is_safe(change):
            return None
        try:
            arm = self._bench.first_look(change)
        except UsageError as error:  # a rewrite that does not fit this pipeline
            self._reject(change, "failed", in_short(str(error)))
            return None
        result, self._trial_seconds = arm.result(), arm.spent_seconds
        peak_bytes = result.peak_memory_bytes or 0
        if result.rate is None:
            self._reject(change, "failed", in_short(arm.failure or result.reason or ""))
        elif peak_bytes > self._most_memory_bytes:
            self._reject(change, "too-much-memory", f"it needed {figures.size(peak_bytes)}")
        else:
            return Variant(change, arm)
        return None

    def _beats(self, variant: Variant, rival: Variant) -> bool:
        least = least_gain(rival.arm.result())
        gain = variant.rate / rival.rate - 1
        # The baseline's trial is the oldest, and wrongly losing to it can cost the only fix.
        is_first_fix = rival is self._baseline and not self._has_winner
        if (-CLEAR_GAIN / 2 if is_first_fix else least / 3) < gain < CLEAR_GAIN and self._has_time:
            _look_again(rival, variant)
            gain = variant.rate / rival.rate - 1
            if is_first_fix and least / 3 < gain <= least and self._has_time:
                _look_again(variant, rival)
        wins = variant.rate > (1 + least) * rival.rate
        if rival.change and variant.rate < (1 + LEAST_GAIN) * rival.rate:
            for _ in range(FURTHER_LOOKS):
                if not (wins and self._has_time):
                    return False
                _look_again(variant, rival)
                wins = variant.rate > (1 + least) * rival.rate
        self._has_winner |= wins
        return wins

    def _is_safe(self, change: Change | None, if_at_risk: bool = False) -> bool:
        assert change is not None
        if if_at_risk and not self._check.is_at_risk(change):
            return True
        found = self._check.judge(change)
        if if_at_risk and isinstance(found, NotChecked):  # its gain is still worth knowing
            return True
        if isinstance(found, Different):
            self._reject(change, "changed-data", found.reason)
        elif isinstance(found, NotChecked):
            self._reject(change, "unconfirmed", f"its records were not checked: {found.reason}")
        return isinstance(found, Same)

    def _reject(self, change: Change | None, why: Rejection, reason: str | None = None) -> None:
        assert change is not None
        self.tried.append(Attempt(settings=change.settings, outcome=why, reason=reason))


def least_gain(result: Result) -> float:
    """A step that hardly waits can gain only a little, and its rate is the steadier for it."""
    return min(LEAST_GAIN, 0.3 * (result.stall_share or 1.0))


def _is_fed(result: Result) -> bool:
    """Whether the step has clearly stopped waiting, which leaves nothing to gain."""
    return result.stall_share is not None and result.stall_share < FED_STALL_SHARE


def _look_again(*variants: Variant) -> None:
    for variant in variants:
        variant.arm.look_again()


def _why_too_large(change: Change, evidence: Evidence, most_memory_bytes: float) -> str | None:
    """What plainly needs too much memory is not even started."""
    held_records = 0.0
    for tunable in evidence.tunables("processes"):
        held_records += int(change.settings.get(tunable.setting) or 0) * evidence.records_per_item
    cached_bytes = change.held.size_bytes if change.held else 0.0
    least_bytes = evidence.ranks * (held_records * (evidence.record_bytes or 0.0) + cached_bytes)
    if least_bytes > most_memory_bytes:
        return f"it would need {figures.size(least_bytes)}"

    def count(kind: TunableKind) -> int:
        values = (change.settings.get(each.setting, each.now) for each in evidence.tunables(kind))
        return max((each for each in values if isinstance(each, int)), default=0)

    # Its trial would not show this: with no step, a queue never fills.
    items = count("processes") * (count("prefetch") or fixes.USUAL_PREFETCH) + 1
    is_deeper = items > (evidence.profile.items_in_flight or 0) + 1
    if is_deeper and (shared_bytes := evidence.shm_overflow_bytes(items)):
        return f"its batches in flight would need {figures.size(shared_bytes)} of /dev/shm"
    return None
