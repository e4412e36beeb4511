"""Whether two sides deliver the same records, from their fingerprints.

Unlike a fix that `diagnose` tries, the change is unknown here. So a difference counts only if each
side, read a second time, agrees with itself in that respect.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from feedrate.agent.record_check.digest import Digest
from feedrate.diagnosis import digests
from feedrate.diagnosis.digests import CHANCE_SHARE, Rows
from feedrate.model.comparison import ComparedRecords, RecordsOutcome

Both: TypeAlias = Sequence[Digest]
Columns: TypeAlias = Sequence[int]

# Parts that repeat more than this, as labels do, do not tell one record from another.
ALIKE_SHARE = 0.5
# In a shorter epoch, a last batch's worth of other records would be too much to overlook.
LAST_BATCH_SHARE = 0.25

UNFINISHED = ComparedRecords("not-checked", "the command ended first")


@dataclass(frozen=True)
class Judged:
    records: ComparedRecords
    # How many times as often as the baseline the candidate gives each record, where that is known.
    copies: float | None = None


def not_checked(reason: str) -> Judged:
    return Judged(ComparedRecords("not-checked", reason))


def repeating(copies: float) -> Judged:
    side = "candidate" if copies > 1 else "baseline"
    times = f"{max(copies, 1 / copies):.3g} times as often"
    return _different(f"the {side} delivers each record {times}", copies)


def judge(both: Both, read_again: Callable[[], Both], may_be_padded: bool = True) -> Judged:
    """`both` are the baseline's and the candidate's. They are read again only if they differ."""
    if reason := _why_unreadable(both):
        return not_checked(reason)
    every = range(both[0].columns)
    is_aligned = both[0].columns == both[1].columns
    if is_aligned and _are_as_long(both) and (outcome := _kept(both, every)):
        return Judged(ComparedRecords(outcome, _extent(both)), 1.0)
    again = read_again()
    if reason := _why_unreadable(again):
        return not_checked(reason)
    own = list(zip(both, again, strict=True))
    if any(first.columns != second.columns for first, second in own):
        return not_checked("an item's parts vary from run to run")
    if not is_aligned:
        return _other_parts(both, own)
    # A seed makes random values come again in another run, but not in another epoch.
    own += [_by_epoch(each) for each in both if len(each.epochs) > 1 and digests.is_whole(each)]
    # `drop_last` leaves other records out of each shuffled epoch.
    slack = 0 if all(_kept(each, every) for each in own) else _last_batch_records(both)
    fixed = [n for n in every if all(_kept(each, [n], slack) for each in own)]
    if not all(_kept(each, fixed, slack) for each in own):
        fixed = []
    return _other_counts(both, again, fixed) or _by_values(both, own, fixed, slack, may_be_padded)


def _why_unreadable(both: Both) -> str | None:
    for each in both:
        if each.opaque:
            return f"they hold a {each.opaque}, which cannot be compared"
        if not (each.epochs and each.epochs[0].rows):
            return "a side gave none"
    return None


def _other_parts(both: Both, own: Sequence[Both]) -> Judged:
    old, new = both
    if any(first.structure != second.structure for first, second in own):
        return not_checked("an item's parts vary from run to run")
    if sum(_count(each) == each.epochs[0].items for each in both) == 1:
        return not_checked("only one side has them in batches")
    parts = [f"{each.columns} ({each.structure})" for each in (old, new)]
    return _different(
        f"an item's parts are {parts[0]} in the baseline, and {parts[1]} in the candidate"
    )


def _other_counts(both: Both, again: Both, fixed: Columns) -> Judged | None:
    """Records that are repeated, added or lost."""
    for columns in filter(None, (fixed, range(both[0].columns))):
        found = [_copies(each, columns) for each in (both, again)]
        if None not in found and all(abs(math.log(each or 1)) > CHANCE_SHARE for each in found):
            return repeating(found[0] or 1.0)
    if _are_as_long(both):
        return None
    if not all(map(_are_as_long, zip(both, again, strict=True))):
        return not_checked("an epoch's length varies from run to run")
    old, new = (f"{'' if each.epochs[0].whole else 'at least '}{_count(each):,}" for each in both)
    are_new = _are_whole(both) and fixed and _copies(both, fixed) is not None
    reason = f"an epoch has {old} in the baseline and {new} in the candidate"
    return _different(reason, 1.0 if are_new else None)


def _by_values(
    both: Both, own: Sequence[Both], fixed: Columns, slack: int, may_be_padded: bool
) -> Judged:
    parts = both[0].columns
    if both[0].structure != both[1].structure and not _kept(both, range(parts), slack):
        return _other_parts(both, own)
    if not fixed:
        if _are_whole(both):
            return not_checked("they are random: a side does not give the same ones twice")
        return not_checked("an epoch is too long to read whole, and what it starts with is random")
    if outcome := _kept(both, fixed, slack):
        if len(fixed) < parts:
            return not_checked(
                f"they vary from one reading to the next in {parts - len(fixed)} of their {parts} "
                "parts, and the rest are the same"
            )
        return Judged(ComparedRecords(outcome, f"{_extent(both)}, but for a last batch"), 1.0)
    kept = {n: outcome for n in fixed if (outcome := _kept(both, [n], slack))}
    in_order = [n for n, outcome in kept.items() if outcome == "identical"]
    is_in_step = bool(in_order) and digests.distinct(digests.rows(both[0], 0, in_order)) > 1
    if not (_are_whole(both) or is_in_step):
        return not_checked("they begin differently, and an epoch is too long to read whole")
    if len(kept) == len(fixed):
        return _different("the same parts are put together into other records")
    is_regrouped = not _may_share_a_batch_size(both) or "reordered" in kept.values()
    if may_be_padded and is_regrouped:
        return not_checked("they come in other batches, whose padding may be all that differs")
    altered = ", ".join(str(n + 1) for n in fixed if n not in kept)
    reason = "their values differ" + f", in part {altered} of {parts}" * (parts > 1)
    may_be_seeded = _common_epochs(both) == 1 and not all(each.pinned for each in both)
    return _different(reason + " (as they do if seeded random draws change order)" * may_be_seeded)


def _different(reason: str, copies: float | None = None) -> Judged:
    return Judged(ComparedRecords("different", reason), copies)


def _kept(both: Both, columns: Columns, slack: int = 0) -> RecordsOutcome | None:
    """Whether the shorter is within the longer, in the first epoch and a whole second one."""
    if not columns:
        return None
    outcome: RecordsOutcome = "identical"
    for epoch in range(_common_epochs(both)):
        first, second = sorted((digests.rows(each, epoch, columns) for each in both), key=len)
        if np.array_equal(first, second[: len(first)]):
            continue
        wholes = [each.epochs[epoch].whole for each in both]
        if not (all(wholes) or _tells_apart(first)):
            return None
        if any(wholes):
            missing = digests.missing(first, second) - slack
        else:
            # Workers that take turns, or a shuffle buffer, move a record only so far.
            half = (len(first) + 1) // 2
            missing = digests.missing(first[:half], second) + digests.missing(second[:half], first)
        if missing > 0:
            return None
        outcome = "reordered"
    return outcome


def _copies(both: Both, columns: Columns) -> float | None:
    most = min((_count(each) for each in both if not each.epochs[0].whole), default=None)
    old, new = (digests.rows(each, 0, columns)[:most] for each in both)
    if not (_tells_apart(old) or _tells_apart(new)):
        return None
    return (1 - digests.repeated_share(old)) / (1 - digests.repeated_share(new))


def _are_as_long(both: Both) -> bool:
    """As far as is known. With another batch size, `drop_last` drops another number."""
    slack = 0 if _may_share_a_batch_size(both) else _last_batch_records(both)
    longest = max(map(_count, both))
    return all(_count(each) + slack >= longest for each in both if each.epochs[0].whole)


def _may_share_a_batch_size(both: Both) -> bool:
    """An epoch's last batch may be short, so its records and items give only bounds."""
    least = max(_count(each) / each.epochs[0].items for each in both)
    return all(least * (each.epochs[0].items - 1) < _count(each) for each in both)


def _last_batch_records(both: Both) -> int:
    batch_records = max(_count(each) / max(each.epochs[0].items - 1, 1) for each in both)
    return int(min(batch_records, LAST_BATCH_SHARE * max(map(_count, both))))


def _by_epoch(digest: Digest) -> tuple[Digest, Digest]:
    return replace(digest, epochs=digest.epochs[:1]), replace(digest, epochs=digest.epochs[1:])


def _tells_apart(rows: Rows) -> bool:
    return digests.repeated_share(rows) < ALIKE_SHARE


def _count(digest: Digest) -> int:
    return len(digests.rows(digest, 0))


def _are_whole(both: Both) -> bool:
    return all(each.epochs[0].whole for each in both)


def _common_epochs(both: Both) -> int:
    return 1 + all(len(each.epochs) > 1 and digests.is_whole(each) for each in both)


def _extent(both: Both) -> str:
    count = min(map(_count, both))
    if not _are_whole(both):
        return f"the first {count:,}"
    return f"{'two epochs' if _common_epochs(both) > 1 else 'one epoch'} of {count:,}"
