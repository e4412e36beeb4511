"""Whether a change keeps the records, and whether the pipeline repeats them to begin with."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

from feedrate.agent.digest import Digest
from feedrate.agent.errors import UsageError
from feedrate.agent.profile import Profile
from feedrate.agent.record_check.digest_task import DigestTask
from feedrate.agent.settings import Settings
from feedrate.diagnosis import records
from feedrate.diagnosis.lab import Lab, UnansweredError
from feedrate.diagnosis.suspect import Change
from feedrate.model.diagnosis import SameData

# Shares of the budget, for each epoch: one that would end by the second is read whole.
PREFIX_SHARE = 0.02
WHOLE_SHARE = 0.04
MOST_SHARE = 0.3
# However slow they are. With fewer, workers that repeat each other might not show.
FEWEST_ITEMS = 4
# A change of order may put the start's records this many times further in.
SEARCHED_FACTOR = 8
# Halfway between each record once and twice.
LEAST_COPIES = 1.5

_PROBLEMS = {
    "lost": "records are lost",
    "repeated": "records come more than once",
    "altered": "the records' values change",
}
_KEPT = ("identical", "reordered")
_THREADS = {"threads", "waiting-threads", "tuned-threads"}


@dataclass(frozen=True)
class Same:
    """Records were compared, and are kept. Nothing else lets a change be proven."""

    data: SameData
    checked: str


@dataclass(frozen=True)
class Different:
    """The change loses, repeats or alters records."""

    reason: str


@dataclass(frozen=True)
class NotChecked:
    """What could be compared, if anything, says neither."""

    reason: str


Judgement: TypeAlias = Same | Different | NotChecked

_HARMS = [Different(reason) for reason in _PROBLEMS.values()]
_NO_OVERLAP = NotChecked("an epoch is too long to compare in another order")
_ALL_RANDOM = NotChecked("its records are random in a way that no seed fixes")
_RANDOM_START = NotChecked("an epoch is too long to read whole, and what it starts with is random")
_ALIKE = NotChecked("its records are too much alike to tell by an epoch's start")
_COPIED_GENERATOR = Different("each worker would repeat the dataset's own random generator")


class Checker:
    def __init__(self, lab: Lab, epoch_seconds: float | None, is_isolated: bool = True) -> None:
        self._lab, self._is_isolated = lab, is_isolated
        self._epoch_seconds = PREFIX_SHARE * lab.budget_seconds
        if epoch_seconds and epoch_seconds <= WHOLE_SHARE * lab.budget_seconds:
            self._epoch_seconds += 1.5 * epoch_seconds  # taking fingerprints slows it down
        self._baseline: Digest | UnansweredError | None = None
        self._again: dict[int, Digest] = {}
        self._judged: dict[str, Judgement] = {}
        # Settings that both sides are read with.
        self._shared: Settings = {}

    def baseline(self) -> Digest:
        """Raises UnansweredError, at once if it has before."""
        if self._baseline is None:
            try:
                self._baseline = self._digest({}, 0, None, 1)
            except UnansweredError as error:
                self._baseline = error
        if isinstance(self._baseline, UnansweredError):
            raise self._baseline
        return self._baseline

    def is_at_risk(self, change: Change) -> bool:
        """Whether a change is of the kind that often seems fast because it breaks the records."""
        try:
            return "processes" in change.kinds and not self.baseline().pinned
        except UnansweredError:
            return False

    def repeats(self) -> bool:
        """Whether every epoch is known to hold the same records."""
        digest = self.baseline()
        if digest.drew_random or digest.reuses_buffers:
            return False
        is_same = records.recurring_share(digest) == 1.0 and records.is_whole(digest)
        return (is_same and digest.pinned) or not records.is_shuffled(digest)

    def copies(self, profile: Profile) -> float | None:
        """How often each record comes, if the workers make it come more than once."""
        tunable = next((each for each in profile.tunables if each.copies_source), None)
        if profile.workers < 2 or tunable is None:
            return None
        digest = self.baseline()
        alone = self._digest(
            {tunable.setting: 0}, 0, digest if records.is_whole(digest) else None, 1
        )
        columns = range(min(digest.columns, alone.columns))
        if records.is_whole(digest) and records.is_whole(alone):
            copies = len(records.rows(digest, 0)) / max(len(records.rows(alone, 0)), 1)
        elif max(records.copies(digest, alone, [each]) for each in columns) < LEAST_COPIES:
            return None
        else:
            # Augmentation makes copies differ in some parts, and different records may agree in
            # others, such as their place in a file. So all that is not random has to repeat.
            again = self._digest({tunable.setting: 0}, 1, alone, 1, 1)
            fixed = [each for each in columns if records.overlap(alone, again, each) >= 0.5]
            copies = records.copies(digest, alone, fixed or columns)
        return copies if copies >= LEAST_COPIES else None

    def judge(self, change: Change) -> Judgement:
        key = repr(sorted(change.settings.items()))
        if key not in self._judged:
            try:
                self._judged[key] = self._allowing_for_batches(self._judge(change), change)
            except UnansweredError as error:
                self._judged[key] = NotChecked(str(error))
        return self._judged[key]

    def _allowing_for_batches(self, found: Judgement, change: Change) -> Judgement:
        """Each worker batches its own part of a stream: it pads to other lengths, and `drop_last`
        drops other records. In batches of one, neither happens."""
        first = self.baseline()
        is_whole = records.is_whole(first)
        may_be_batching = found in _HARMS if is_whole else found == _NO_OVERLAP
        if may_be_batching and "processes" in change.kinds and not first.pinned:
            with contextlib.suppress(UnansweredError, UsageError):  # it may have no such setting
                singly = self._singly._judge(change)
                is_as_far = records.is_whole(self._singly.baseline()) or not is_whole
                if isinstance(singly, Same) and is_as_far:
                    data = "reordered" if singly.data == "identical" else singly.data
                    return Same(data, f"{singly.checked}, in batches of one")
        return found

    @cached_property
    def _singly(self) -> "Checker":
        other = Checker(self._lab, None, self._is_isolated)
        other._epoch_seconds, other._shared = self._epoch_seconds, {"batch_size": 1}
        return other

    def _judge(self, change: Change) -> Judgement:
        first = self.baseline()
        if first.reuses_buffers and change.kinds & {"prefetch", "cache"}:
            return Different("the pipeline writes each item over the one before")
        if first.pinned and first.drew_random and change.kinds & {"cache", "batch-first"}:
            return Different("records would share their random values")
        if not first.epochs[0].rows:
            return NotChecked("the pipeline gave no records")
        second = self._digest(change.settings, 0, first, SEARCHED_FACTOR)
        found = records.match(first, second)
        if found == "unclear" and "processes" in change.kinds and not first.pinned:
            # Workers that each take a stretch of the stream bring the first one's start in turn.
            turns = 1 + max(int(value) for value in change.settings.values() if type(value) is int)
            second = self._digest(change.settings, 0, first, turns, turns)
            found = records.match(first, second)
        if found in ("lost", "repeated"):
            return Different(_PROBLEMS[found])
        if self._copies_generator(first, second, change, found):
            return _COPIED_GENERATOR
        if found != "identical" and found != "reordered":
            return self._judge_random(first, second, change)
        if records.is_shuffled(first) and not records.is_shuffled(second):
            return Different("each epoch would repeat the first one's order")
        if _may_be_chance(first, records.rows(first, 0), found, change):
            return _ALIKE
        return Same(_in_training(found, first, change), _extent(first))

    def _copies_generator(
        self, first: Digest, second: Digest, change: Change, found: records.Match
    ) -> bool:
        if "processes" not in change.kinds:
            return False
        if not first.pinned:
            return first.owns_generator and found not in _KEPT
        # It is harmless where the dataset seeds the generator itself for each record.
        return second.owns_generator and records.match(first, self._under(1)) not in _KEPT

    def _judge_random(self, first: Digest, second: Digest, change: Change) -> Judgement:
        """The values differ. That is harmless only in parts that are random anyway, and stay so."""
        if records.recurring_share(second) > records.recurring_share(first) + records.CHANCE_SHARE:
            return Different("each epoch would repeat the same random values")
        if change.rounds and first.structure == second.structure:
            return Different("batching rounds floats differently, in their last bits")
        if first.structure != second.structure or "batch-first" in change.kinds:
            return Different(_PROBLEMS["altered"])
        again = self._under(0 if first.pinned else 1)
        fixed, is_threaded = _agreeing(first, again), not first.pinned and change.kinds & _THREADS
        if is_threaded and first.drew_random and records.match(first, again) == "identical":
            # The pipeline sets its own seed. Its draws then show only as parallel calls race.
            fixed = _agreeing(second, self._digest(change.settings, 0, second, 1), ["identical"])
        elif not (first.pinned or records.is_whole(first)):
            fixed = sorted({*fixed, *_shuffled_only(first, again)})
        if not fixed:
            return _ALL_RANDOM if first.pinned or records.is_whole(first) else _RANDOM_START
        found, rows = records.match(first, second, fixed), records.rows(first, 0, fixed)
        if found in _PROBLEMS:
            return Different(_PROBLEMS[found])
        if records.distinct(rows) < 2:
            return _ALL_RANDOM
        if found == "unclear":
            return Different(_PROBLEMS["altered"]) if _is_in_step(first, second) else _NO_OVERLAP
        if _may_be_chance(first, rows, found, change):
            return _ALIKE
        parts = f"{first.columns - len(fixed)} of {first.columns} parts"
        return Same("other-randomness", f"{_extent(first)}, less their random values ({parts})")

    def _under(self, seed: int) -> Digest:
        """The baseline again, to show which of its parts are random."""
        if seed not in self._again:
            self._again[seed] = self._digest({}, seed, self.baseline(), 1)
        return self._again[seed]

    def _digest(
        self, settings: Settings, seed: int, like: Digest | None, most: int, least: int = 1
    ) -> Digest:
        """`most` and `least` are its length, in lengths of the digest that it is to be like."""
        task = DigestTask(seed, self._epoch_seconds, FEWEST_ITEMS, one_thread=self._is_isolated)
        if like:
            items = max(epoch.items for epoch in like.epochs)
            task = replace(task, fewest_items=least * items, most_items=most * items)
            if like.pinned or records.is_whole(like):
                # It ends by itself. The limit is for an epoch that has become longer.
                limit = 2 * items + 64
                indices = tuple(epoch.indices for epoch in like.epochs)
                task = replace(task, fewest_items=limit, most_items=limit, indices=indices)
        digest = self._lab.ask(self._shared | settings, task, self._lab.seconds(MOST_SHARE))
        if digest.opaque:
            raise UnansweredError(f"its records hold a {digest.opaque}, which cannot be compared")
        return digest


def _agreeing(first: Digest, other: Digest, matches: Sequence[str] = _KEPT) -> list[int]:
    return [each for each in range(first.columns) if records.match(first, other, [each]) in matches]


def _shuffled_only(first: Digest, again: Digest) -> list[int]:
    """The parts that tell records apart and mostly come again, as through a shuffle buffer."""
    return [
        each
        for each in range(min(first.columns, again.columns))
        if records.repeated_share(records.rows(first, 0, [each])) < 0.5
        and records.overlap(first, again, each) >= 0.5
    ]


def _is_in_step(first: Digest, second: Digest) -> bool:
    """Whether a part that tells records apart shows that both have them in one order."""
    same = _agreeing(first, second, ["identical"])
    return bool(same) and records.repeated_share(records.rows(first, 0, same)) < 0.5


def _may_be_chance(first: Digest, rows: records.Rows, found: records.Match, change: Change) -> bool:
    """Whether these rows could have matched although records are lost or repeated."""
    if first.pinned or records.is_whole(first):  # then they were counted
        return False
    # Workers that all give the same stream would match in a label that comes round regularly.
    if "processes" in change.kinds:
        return records.repeated_share(rows) >= 0.5
    return found == "reordered" and records.repeated_share(rows) >= 0.99


def _in_training(found: SameData, baseline: Digest, change: Change) -> SameData:
    """The check pins the random streams and the sampler, and may miss a rare race."""
    if baseline.pinned and baseline.drew_random and change.kinds & {"processes", "persistence"}:
        return "other-randomness"
    is_redrawn = baseline.pinned and "persistence" in change.kinds and records.is_shuffled(baseline)
    return "reordered" if is_redrawn or "unordered" in change.kinds else found


def _extent(digest: Digest) -> str:
    counts = [len(records.rows(digest, n)) for n, each in enumerate(digest.epochs) if each.rows]
    count, epochs = min(counts), "two epochs" if len(counts) == 2 else "one epoch"
    if records.is_whole(digest):
        return f"{epochs} of {count:,} records"
    return f"the first {count:,} records of {epochs}"
