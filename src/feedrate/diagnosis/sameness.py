"""Whether a change keeps the records, and whether the pipeline repeats them to begin with."""

from dataclasses import dataclass

from msgspec.structs import replace

from feedrate.diagnosis import records
from feedrate.diagnosis.lab import Lab, UnansweredError
from feedrate.diagnosis.suspect import Change
from feedrate.model.case import Settings
from feedrate.model.diagnosis import SameData
from feedrate.model.digest import Digest
from feedrate.model.profile import Profile
from feedrate.model.tasks import DigestTask

# Shares of the budget, for each epoch: one that would end by the second is read whole.
PREFIX_SHARE = 0.02
WHOLE_SHARE = 0.04
MOST_SHARE = 0.3
# A change of order may put the start's records this many times further in.
SEARCHED_FACTOR = 8
# Halfway between each record once and twice.
LEAST_COPIES = 1.5

_PROBLEMS = {
    "lost": "records are lost",
    "repeated": "records come more than once",
    "altered": "the records' values change",
}


class ChangedDataError(Exception):
    """The change loses, repeats or alters records."""


@dataclass(frozen=True)
class Sameness:
    data: SameData
    checked: str


class Checker:
    def __init__(self, lab: Lab, epoch_seconds: float | None, is_isolated: bool = True) -> None:
        self._lab, self._is_isolated = lab, is_isolated
        self._epoch_seconds = PREFIX_SHARE * lab.budget_seconds
        if epoch_seconds and epoch_seconds <= WHOLE_SHARE * lab.budget_seconds:
            self._epoch_seconds += 1.5 * epoch_seconds  # taking fingerprints slows it down
        self._baselines: dict[int, Digest] = {}
        self._judged: dict[str, Sameness] = {}

    def baseline(self, number: int = 0) -> Digest:
        """Number 1 is the baseline again, to show which of its parts are random."""
        if number not in self._baselines:
            first = self._baselines.get(0)
            seed = 1 if first and records.is_whole(first) and not first.pinned else 0
            self._baselines[number] = self._digest({}, seed, first, 1)
        return self._baselines[number]

    def is_at_risk(self, change: Change) -> bool:
        """Whether a change is of the kind that often seems fast because it breaks the records."""
        return "processes" in change.kinds and not self.baseline().pinned

    def repeats(self) -> bool:
        """Whether every epoch is known to hold the same records."""
        digest = self.baseline()
        if digest.drew_random or digest.reuses_buffers:
            return False
        is_same = records.recurring_share(digest) == 1.0 and records.is_whole(digest)
        return (is_same and digest.pinned) or not records.is_shuffled(digest)

    def copies(self, profile: Profile) -> float | None:
        """How often each record comes, if the workers make it come more than once."""
        lever = next((each for each in profile.levers if each.copies_source), None)
        if profile.workers < 2 or lever is None:
            return None
        digest = self.baseline()
        alone = self._digest({lever.setting: 0}, 0, digest if records.is_whole(digest) else None, 1)
        columns = range(min(digest.columns, alone.columns))
        if records.is_whole(digest) and records.is_whole(alone):
            copies = len(records.rows(digest, 0)) / max(len(records.rows(alone, 0)), 1)
        elif max(records.copies(digest, alone, [each]) for each in columns) < LEAST_COPIES:
            return None
        else:
            # Augmentation makes copies differ in some parts, and different records may agree in
            # others, such as their place in a file. So all that is not random has to repeat.
            again = self._digest({lever.setting: 0}, 1, alone, 1, 1)
            fixed = [each for each in columns if records.overlap(alone, again, each) >= 0.5]
            copies = records.copies(digest, alone, fixed or columns)
        return copies if copies >= LEAST_COPIES else None

    def judge(self, change: Change) -> Sameness:
        """Raises ChangedDataError, or UnansweredError where it cannot be told."""
        key = repr(sorted(change.settings.items()))
        if key not in self._judged:
            self._judged[key] = self._judge(change)
        return self._judged[key]

    def _judge(self, change: Change) -> Sameness:
        first = self.baseline()
        if first.reuses_buffers and change.kinds & {"prefetch", "cache"}:
            raise ChangedDataError("the pipeline writes each item over the one before")
        if first.pinned and first.drew_random and change.kinds & {"cache", "batch-first"}:
            raise ChangedDataError("records would share their random values")
        second = self._digest(change.settings, 0, first, SEARCHED_FACTOR)
        found = records.match(first, second)
        if found == "unclear" and "processes" in change.kinds:
            # Workers that each take a stretch of the stream bring the first one's start in turn.
            turns = 1 + max(int(value) for value in change.settings.values() if type(value) is int)
            second = self._digest(change.settings, 0, first, turns, turns)
            found = records.match(first, second)
        if found == "identical" or found == "reordered":
            if records.is_shuffled(first) and not records.is_shuffled(second):
                raise ChangedDataError("each epoch would repeat the first one's order")
            return Sameness(_in_training(found, first, change), _extent(first))
        if found in ("lost", "repeated"):
            raise ChangedDataError(_PROBLEMS[found])
        self._judge_random(first, second, change)
        return Sameness("other-randomness", f"{_extent(first)}, less their random values")

    def _judge_random(self, first: Digest, second: Digest, change: Change) -> None:
        """The values differ. That is harmless only in parts that are random anyway, and stay so."""
        if first.owns_generator and "processes" in change.kinds:
            raise ChangedDataError("each worker would repeat the dataset's own random generator")
        if records.recurring_share(second) > records.recurring_share(first) + records.CHANCE_SHARE:
            raise ChangedDataError("each epoch would repeat the same random values")
        if change.rounds and first.structure == second.structure:
            raise ChangedDataError("batching rounds floats differently, in their last bits")
        if first.structure != second.structure or "batch-first" in change.kinds:
            raise ChangedDataError(_PROBLEMS["altered"])
        is_whole, columns = records.is_whole(first), list(range(first.columns))
        if first.drew_random and not first.pinned and not is_whole:
            # Another seed would give another start, so there is no telling which parts are random.
            fixed = [
                each for each in columns if records.match(first, second, [each]) == "identical"
            ]
        else:
            again, kept = self.baseline(1), ("identical", "reordered")
            fixed = [each for each in columns if records.match(first, again, [each]) in kept]
        found = records.match(first, second, fixed) if fixed else None
        if found in _PROBLEMS:
            raise ChangedDataError(_PROBLEMS[found])
        if is_whole or first.pinned or change.kinds == {"prefetch"}:
            return  # the count was compared, or the change cannot touch it
        if found == "unclear" or not (fixed and _vouches(first, fixed, found, change)):
            raise UnansweredError("an epoch is too long to compare in another order")

    def _digest(
        self, settings: Settings, seed: int, like: Digest | None, most: int, least: int = 1
    ) -> Digest:
        """`most` and `least` are its length, in lengths of the digest that it is to be like."""
        task = DigestTask(seed, self._epoch_seconds, one_thread=self._is_isolated)
        if like:
            items = max(epoch.items for epoch in like.epochs)
            # A whole epoch ends by itself. The limit is for one that has become longer.
            most_items = 2 * items + 64 if records.is_whole(like) else most * items
            task = replace(task, fewest_items=least * items, most_items=most_items)
        digest = self._lab.ask(settings, task, self._lab.seconds(MOST_SHARE)).digest
        assert digest is not None
        return digest


def _vouches(first: Digest, columns: list[int], found: str | None, change: Change) -> bool:
    """Whether a match in these columns alone could not have come about by chance."""
    rows = records.rows(first, 0, columns)
    # Workers that all give the same stream would match in a label that comes round regularly.
    if "processes" in change.kinds:
        return records.repeated_share(rows) < 0.5
    if found == "identical":  # even two classes do not match by chance, record for record
        return records.distinct(rows) > 1
    return records.repeated_share(rows) < 0.99


def _in_training(found: SameData, baseline: Digest, change: Change) -> SameData:
    """The check pins the random streams and the sampler, and may miss a rare race."""
    if baseline.pinned and baseline.drew_random and change.kinds & {"processes", "persistence"}:
        return "other-randomness"
    is_redrawn = baseline.pinned and "persistence" in change.kinds and records.is_shuffled(baseline)
    return "reordered" if is_redrawn or "unordered" in change.kinds else found


def _extent(digest: Digest) -> str:
    count = min(len(records.rows(digest, epoch)) for epoch in range(len(digest.epochs)))
    epochs = "two epochs" if len(digest.epochs) == 2 else "one epoch"
    if records.is_whole(digest):
        return f"{epochs} of {count:,} records"
    return f"the first {count:,} records of {epochs}"
