"""Whether a change keeps the records.

Trials fingerprint the records, outside any timing. `diagnose` checks each fix here, `measure` the
cases of a sweep, and `compare` its two sides.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from feedrate.agent.errors import UsageError
from feedrate.agent.experiment.epoch_loop import REBUILDS
from feedrate.agent.profile import Profile
from feedrate.agent.profiler.profile_task import DescribeTask
from feedrate.agent.record_check.digest import DIGESTED_EPOCHS, Digest
from feedrate.agent.record_check.digest_task import DigestTask
from feedrate.agent.settings import Settings
from feedrate.diagnosis import digests
from feedrate.diagnosis.fixes import Change
from feedrate.diagnosis.trials import Trials, UnansweredError
from feedrate.model.diagnosis import SameData
from feedrate.model.result import Result
from feedrate.timing import reducer

# Shares of the budget, for each epoch: one that would end by the second is read whole.
PREFIX_SHARE = 0.02
WHOLE_SHARE = 0.04
# Where an epoch's start decides nothing, the whole may take so many times as long, up to a share.
LONG_FACTOR = 8
LONG_SHARE = 0.16
# The most that one trial may take, with starting up.
MOST_SHARE = 0.3
# However slow they are. With fewer, workers that repeat each other might not show.
FEWEST_ITEMS = 4
# Of an epoch's start in batches of one, each of which takes a worker a millisecond to hand over.
MOST_SINGLE_RECORDS = 256
# A change of order may put the start's records this many times further in.
SEARCHED_FACTOR = 8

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
    """The change was seen to lose, repeat or alter records."""

    reason: str
    # Whether other batches alone could explain what was seen.
    may_be_batching: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class NotChecked:
    """What could be compared, if anything, says neither."""

    reason: str


Judgement: TypeAlias = Same | Different | NotChecked

_NO_OVERLAP = NotChecked("an epoch is too long to compare in another order")
_ALL_RANDOM = NotChecked("its records are random in a way that no seed fixes")
_RANDOM_START = NotChecked("an epoch is too long to read whole, and what it starts with is random")
_ALIKE = NotChecked("its records are too much alike to tell by an epoch's start")
_SHARED_DRAWS = NotChecked(
    "two workers drew the same numbers from the dataset's own generator, which may only shuffle"
)
# More of an epoch, or a plainer copy of the pipeline, may settle these.
_OF_THE_START = (_NO_OVERLAP, _RANDOM_START, _ALIKE, _SHARED_DRAWS)
_COPIED_GENERATOR = Different(
    "two workers drew the same numbers from the dataset's own random generator"
)


class _View(NamedTuple):
    """How both sides are read."""

    # In batches of one, and without the shuffles that its library can leave out.
    is_plain: bool = False
    is_whole: bool = False
    epochs: int = DIGESTED_EPOCHS


def without_rate(result: Result, reason: str) -> Result:
    """The result of a case whose records were found to be wrong."""
    reason = f"{reason} Wrong data gets no rate."
    return reducer.unfinished(result.name, result.settings, reason, None, result)


class RecordCheck:
    """Of the case that its trials are of, which is the baseline.

    `judge` and `is_at_risk` always answer. The others raise UnansweredError where a trial fails.
    """

    def __init__(
        self, trials: Trials, epoch_seconds: float | None, is_isolated: bool = True
    ) -> None:
        self.trials, self._is_isolated = trials, is_isolated
        self._epoch_seconds = PREFIX_SHARE * trials.budget_seconds
        if epoch_seconds and epoch_seconds <= WHOLE_SHARE * trials.budget_seconds:
            self._epoch_seconds += 1.5 * epoch_seconds  # taking fingerprints slows it down
        self._baseline: Digest | UnansweredError | None = None
        self._again: dict[int, Digest] = {}
        self._judged: dict[str, Judgement] = {}
        self._view = _View()
        self._others: dict[_View, RecordCheck] = {}
        # Settings that both sides are read with.
        self._shared: Settings = {}
        # Of a job: what its script does to the dataset between epochs, which no copy undergoes.
        self.between_epochs: str | None = None

    def baseline(self) -> Digest:
        """It is read once, also if that fails."""
        if self._baseline is None:
            try:
                self._baseline = self.digest({}, 0, None, 1)
            except UnansweredError as error:
                self._baseline = error
        if isinstance(self._baseline, UnansweredError):
            raise self._baseline
        return self._baseline

    def describe(self) -> Profile:
        """The pipeline's settings, without running it."""
        return self.trials.ask({}, DescribeTask(), MOST_SHARE)

    def is_at_risk(self, change: Change) -> bool:
        """Whether a change is of the kind that often seems fast because it breaks the records."""
        try:
            return "processes" in change.kinds and not self.baseline().pinned
        except UnansweredError:
            return False

    def epochs_are_alike(self) -> bool:
        """Whether every epoch is known to hold the same records."""
        digest = self.baseline()
        if digest.drew_random or digest.reuses_buffers:
            return False
        is_same = digests.recurring_share(digest) == 1.0 and digests.is_whole(digest)
        return (is_same and digest.pinned) or not digests.is_shuffled(digest)

    def repeated_share(self) -> float:
        """Of a whole epoch's records: those that have come before in it."""
        digest = self.baseline()
        if not digest.epochs[0].whole:
            raise UnansweredError("an epoch is too long")
        return digests.repeated_share(digests.rows(digest, 0))

    def judge(self, change: Change) -> Judgement:
        persists = "persistence" in change.kinds or change.settings.get("persistent_workers")
        if self.between_epochs and "once" in change.kinds:
            return Different(f"{self.between_epochs}, which a kept result would miss")
        is_changed = self.between_epochs and not self.between_epochs.startswith(REBUILDS)
        if is_changed and (persists or "cache" in change.kinds):
            keeper = "the workers" if persists else "a cache"
            return Different(f"{self.between_epochs}, which {keeper} would miss")
        key = repr(sorted(change.settings.items()))
        if key not in self._judged:
            try:
                self._judged[key] = self._settled(change)
            except UnansweredError as error:
                self._judged[key] = NotChecked(str(error))
        return self._judged[key]

    def _settled(self, change: Change) -> Judgement:
        """Workers each shuffle and batch their own part of a stream, and pad to other lengths.

        Where that hides whether the records are kept, they are read again in a way that shows it.
        """
        found, first = self._judge(change), self.baseline()
        is_split, is_whole = (
            "processes" in change.kinds and not first.pinned,
            digests.is_whole(first),
        )
        may_be_shuffles = first.can_unshuffle and found in (*_OF_THE_START, _ALL_RANDOM)
        if is_split and (may_be_shuffles or found == _NO_OVERLAP):
            found = self._judged_as(change, is_plain=True) or found
        if found in _OF_THE_START and not is_whole and self._may_fit(first):
            again = self._judged_as(change, is_whole=True)
            found, is_whole = again or found, again is not None
        if isinstance(found, Different) and found.may_be_batching and is_split and is_whole:
            plain = self._judged_as(change, is_plain=True, is_whole=True)
            if isinstance(plain, (Same, Different)):
                return plain
            if self._others[_view_for(change, True, True)]._shared:
                return NotChecked(f"its batches differ, as padding may explain: {found.reason}")
        return found

    def _may_fit(self, first: Digest) -> bool:
        return (first.epoch_items or 0) <= LONG_FACTOR * first.epochs[0].items

    def _judged_as(
        self, change: Change, is_plain: bool = False, is_whole: bool = False
    ) -> Judgement | None:
        """None where the pipeline cannot be read in that way."""
        view = _view_for(change, is_plain, is_whole)
        if view not in self._others:
            self._others[view] = self._viewed(view)
        other = self._others[view]
        with contextlib.suppress(UnansweredError):
            if digests.is_whole(other.baseline()) or not is_whole:
                return other._judge(change)
        return None

    def _viewed(self, view: _View) -> "RecordCheck":
        other = RecordCheck(self.trials, None, self._is_isolated)
        other._view, other._epoch_seconds = view, self._epoch_seconds
        if view.is_whole:
            most_seconds = LONG_SHARE * self.trials.budget_seconds / view.epochs
            long_seconds = min(LONG_FACTOR * self._epoch_seconds, most_seconds)
            other._epoch_seconds = max(long_seconds, self._epoch_seconds)
        if view.is_plain:
            other._shared = {"batch_size": 1}
            try:
                other.baseline()
            except UsageError:  # it has no such setting
                other._shared = {}
            except UnansweredError:  # or cannot do with it
                other._shared, other._baseline = {}, None
        return other

    def _judge(self, change: Change) -> Judgement:
        first = self.baseline()
        if first.reuses_buffers and change.kinds & {"prefetch", "cache"}:
            return Different("the pipeline writes each item over the one before")
        if first.pinned and first.drew_random and change.kinds & {"cache", "batch-first"}:
            return Different("records would share their random values")
        if not first.epochs[0].rows:
            return NotChecked("the pipeline gave no records")
        second = self._under_change(first, change)
        found = digests.match(first, second)
        if found in ("lost", "repeated"):
            return _harm(found, first, second)
        if refusal := self._copied_generator(first, second, change):
            return refusal
        is_frozen = digests.is_shuffled(first) and not digests.is_shuffled(second)
        if is_frozen and (found in _KEPT or found == "unclear"):
            return Different("each epoch would repeat the first one's order")
        if found == "unclear" and first.can_unshuffle and not self._view.is_plain:
            return _NO_OVERLAP
        if found != "identical" and found != "reordered":
            return self._judge_random(first, second, change)
        if _may_be_chance(first, digests.rows(first, 0), found, change):
            return _ALIKE
        return Same(self._in_training(found, change), self._extent())

    def _under_change(self, first: Digest, change: Change) -> Digest:
        if "processes" not in change.kinds or first.pinned:
            return self.digest(change.settings, 0, first, SEARCHED_FACTOR)
        # Workers that each take a stretch of the stream bring the first one's start in turn.
        turns = 1 + max((e for e in change.settings.values() if type(e) is int), default=0)
        if first.can_unshuffle and not (self._view.is_plain or digests.is_whole(first)):
            # A few items show whether each epoch is shuffled. The rest is left to the plain copy.
            few = [replace(each, items=max(FEWEST_ITEMS, turns)) for each in first.epochs]
            return self.digest(change.settings, 0, replace(first, epochs=few), 1)
        return self.digest(change.settings, 0, first, max(SEARCHED_FACTOR, turns), turns)

    def _copied_generator(self, first: Digest, second: Digest, change: Change) -> Judgement | None:
        if not ("processes" in change.kinds and second.owns_generator):
            return None
        # It is harmless where it changes no value, or the dataset seeds it for each record.
        again = self._under(1)
        if digests.match(first, again) in _KEPT:
            return None
        if first.pinned or _is_in_step(first, again):
            return _COPIED_GENERATOR
        fixed = {*_agreeing(first, again), *_shuffled_only(first, again)}
        if len(fixed) == first.columns:
            return None
        return _COPIED_GENERATOR if digests.is_whole(first) and not fixed else _SHARED_DRAWS

    def _judge_random(self, first: Digest, second: Digest, change: Change) -> Judgement:
        """The values differ. That is harmless only in parts that are random anyway, and stay so."""
        if "once" in change.kinds:  # the call may be what draws
            is_steady = digests.match(first, self._under(0)) == "identical"
            return _harm("altered", first, second) if is_steady else _ALL_RANDOM
        is_counted = first.pinned or digests.is_whole(first)
        # Of a stream's start, more comes again in the next epoch when more shards are open.
        chance_share = digests.recurring_share(first) + digests.CHANCE_SHARE
        if digests.recurring_share(second) > max(chance_share, 0.0 if is_counted else 0.99):
            return Different("each epoch would repeat the same random values")
        if change.rounds and first.structure == second.structure:
            return Different("batching rounds floats differently, in their last bits")
        if first.structure != second.structure or "batch-first" in change.kinds:
            return _harm("altered", first, second)
        again = self._under(0 if first.pinned else 1)
        fixed, is_threaded = _agreeing(first, again), not first.pinned and change.kinds & _THREADS
        if is_threaded and first.drew_random and digests.match(first, again) == "identical":
            # The pipeline sets its own seed. Its draws then show only as parallel calls race.
            fixed = _agreeing(second, self.digest(change.settings, 0, second, 1), ["identical"])
        elif not is_counted:
            fixed = sorted({*fixed, *_shuffled_only(first, again)})
        if not fixed:
            return _ALL_RANDOM if is_counted else _RANDOM_START
        found, rows = digests.match(first, second, fixed), digests.rows(first, 0, fixed)
        if found in _PROBLEMS:
            return _harm(found, first, second, fixed)
        if digests.distinct(rows) < 2:
            return _ALL_RANDOM
        if found == "unclear":
            is_seen = _is_in_step(first, second) or _has_their_keys(first, second)
            return _harm("altered", first, second, fixed) if is_seen else _NO_OVERLAP
        if _may_be_chance(first, rows, found, change):
            return _ALIKE
        if len(fixed) == first.columns:
            return Same("reordered", self._extent())
        parts = f"{first.columns - len(fixed)} of {first.columns} parts"
        return Same("other-randomness", f"{self._extent()}, less their random values ({parts})")

    def _in_training(self, found: SameData, change: Change) -> SameData:
        """The check pins the random streams and the sampler, and may miss a rare race."""
        first = self.baseline()
        if first.pinned and first.drew_random and change.kinds & {"processes", "persistence"}:
            return "other-randomness"
        is_redrawn = first.pinned and digests.is_shuffled(first) and "persistence" in change.kinds
        is_moved = is_redrawn or "unordered" in change.kinds or self._view.is_plain
        return "reordered" if is_moved else found

    def _extent(self) -> str:
        digest = self.baseline()
        counts = [len(digests.rows(digest, n)) for n, each in enumerate(digest.epochs) if each.rows]
        count, epochs = min(counts), "two epochs" if len(counts) == 2 else "one epoch"
        extent = f"the first {count:,} records of {epochs}"
        if digests.is_whole(digest):
            # The copy of a job's generator gives only the rest of the epoch that the job is in.
            extent = f"{epochs if len(counts) == 2 else 'one pass'} of {count:,} records"
        ways = ["in batches of one"] * bool(self._shared)
        ways += ["unshuffled"] * (self._view.is_plain and digest.can_unshuffle)
        return ", ".join([extent, *ways])

    def _under(self, seed: int) -> Digest:
        """The baseline again, to show which of its parts are random."""
        if seed not in self._again:
            self._again[seed] = self.digest({}, seed, self.baseline(), 1)
        return self._again[seed]

    def digest(
        self, settings: Settings, seed: int, like: Digest | None, most: int, least: int = 1
    ) -> Digest:
        """`most` and `least` are its length, in lengths of the digest that it is to be like."""
        task = DigestTask(seed, self._epoch_seconds, FEWEST_ITEMS, one_thread=self._is_isolated)
        task = replace(task, epochs=self._view.epochs, is_unshuffled=self._view.is_plain)
        if self._shared and not self._view.is_whole:
            task = replace(task, most_items=MOST_SINGLE_RECORDS)
        if like:
            items = max(epoch.items for epoch in like.epochs)
            task = replace(task, fewest_items=least * items, most_items=most * items)
            if like.pinned or digests.is_whole(like):
                # It ends by itself. The limit is for an epoch that has become longer.
                limit = 2 * items + 64
                indices = tuple(epoch.indices for epoch in like.epochs)
                task = replace(task, fewest_items=limit, most_items=limit, indices=indices)
        digest = self.trials.ask(self._shared | settings, task, MOST_SHARE)
        if digest.is_resampled:
            raise UnansweredError("it draws its shards with replacement, so no two epochs agree")
        if digest.opaque:
            raise UnansweredError(f"its records hold a {digest.opaque}, which cannot be compared")
        return digest


def _view_for(change: Change, is_plain: bool, is_whole: bool) -> _View:
    """The first look has compared two epochs. Only workers that persist need the second again."""
    return _View(is_plain, is_whole, DIGESTED_EPOCHS if "persistence" in change.kinds else 1)


def _harm(
    found: digests.Match, first: Digest, second: Digest, columns: Sequence[int] | None = None
) -> Different:
    reason = f"{_PROBLEMS[found]}: {digests.difference(first, second, columns)}"
    # A dataset that makes its own batches may drop the last one of each worker.
    return Different(reason, found == "altered" or (found == "lost" and first.can_unshuffle))


def _agreeing(first: Digest, other: Digest, matches: Sequence[str] = _KEPT) -> list[int]:
    return [each for each in range(first.columns) if digests.match(first, other, [each]) in matches]


def _shuffled_only(first: Digest, again: Digest) -> list[int]:
    """The parts that tell records apart and mostly come again, as through a shuffle buffer."""
    return [
        each
        for each in range(min(first.columns, again.columns))
        if digests.repeated_share(digests.rows(first, 0, [each])) < 0.5
        and digests.overlap(first, again, each) >= 0.5
    ]


def _is_in_step(first: Digest, second: Digest) -> bool:
    """Whether a part that tells records apart shows that both have them in one order."""
    same = _agreeing(first, second, ["identical"])
    return bool(same) and digests.repeated_share(digests.rows(first, 0, same)) < 0.5


def _has_their_keys(first: Digest, second: Digest) -> bool:
    """Whether a part that never repeats shows that the second has all of the first's records."""
    keys = _agreeing(first, second)
    return any(not digests.repeated_share(digests.rows(second, 0, [each])) for each in keys)


def _may_be_chance(first: Digest, rows: digests.Rows, found: digests.Match, change: Change) -> bool:
    """Whether these rows could have matched although records are lost or repeated."""
    if first.pinned or digests.is_whole(first):  # then they were counted
        return False
    # Workers that all give the same stream would match in a label that comes round regularly.
    if "processes" in change.kinds:
        return digests.repeated_share(rows) >= 0.5
    return found == "reordered" and digests.repeated_share(rows) >= 0.99
