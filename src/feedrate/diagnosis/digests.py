"""How the fingerprints of two pipelines' records match, and how much each repeats itself."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from feedrate.agent.record_check.digest import Digest

Rows: TypeAlias = NDArray[np.uint32]
Match: TypeAlias = Literal["identical", "reordered", "unclear", "altered", "lost", "repeated"]

# From the best to the worst.
_MATCHES: tuple[Match, ...] = ("identical", "reordered", "unclear", "altered", "lost", "repeated")
# Records repeat a little more or less by chance.
CHANCE_SHARE = 0.15


def rows(digest: Digest, epoch: int, columns: Sequence[int] | None = None) -> Rows:
    found = np.frombuffer(digest.epochs[epoch].rows, np.uint32).reshape(-1, digest.columns)
    return found if columns is None else found[:, list(columns)]


def match(first: Digest, second: Digest, columns: Sequence[int] | None = None) -> Match:
    """The worst of the epochs. Where `first` has only an epoch's start, `second` may have more."""
    if first.structure != second.structure or first.columns != second.columns:
        return "altered"
    epochs = range(min(len(first.epochs), len(second.epochs)))
    return max((_of(first, second, epoch, columns) for epoch in epochs), key=_MATCHES.index)


def _of(first: Digest, second: Digest, epoch: int, columns: Sequence[int] | None) -> Match:
    own, other = rows(first, epoch, columns), rows(second, epoch, columns)
    return _match(own, first.epochs[epoch].whole, other, second.epochs[epoch].whole)


def _match(first: Rows, first_is_whole: bool, second: Rows, second_is_whole: bool) -> Match:
    if len(second) < len(first):
        return "lost" if second_is_whole else "unclear"
    if first_is_whole and len(second) > len(first):
        return "repeated"
    if np.array_equal(first, second[: len(first)]):
        return "identical"
    if repeated_share(second[: len(first)]) > repeated_share(first) + CHANCE_SHARE:
        return "repeated"
    covering = _covering(first, second)
    if covering is None:
        # The rest of them may have come later.
        return "altered" if second_is_whole else "unclear"
    # Shuffled copies of a stream repeat it only further in, as does a stream that goes round.
    repeats = repeated_share(covering) > repeated_share(first) + CHANCE_SHARE
    return "unclear" if repeats else "reordered"


def _covering(first: Rows, second: Rows) -> Rows | None:
    """The shortest start of the second that holds all of the first."""
    missing, left = _counted(first), len(first)
    for length, row in enumerate(map(bytes, np.ascontiguousarray(second)), 1):
        missing[row] -= 1
        left -= missing[row] >= 0
        if not left:
            return second[:length]
    return None


def difference(first: Digest, second: Digest, columns: Sequence[int] | None = None) -> str:
    """What `match` has seen, in figures, where that is neither a match nor unclear."""
    if first.structure != second.structure or first.columns != second.columns:
        own, other = (set(each.structure.split()) for each in (first, second))
        if own == other:
            return f"an item has {second.columns} parts in place of {first.columns}"
        before, after = (", ".join(sorted(each)) or "none" for each in (own - other, other - own))
        return f"an item's part {before} becomes {after}"
    epochs = range(min(len(first.epochs), len(second.epochs)))
    epoch = max(epochs, key=lambda n: _MATCHES.index(_of(first, second, n, columns)))
    own_rows, other_rows = rows(first, epoch, columns), rows(second, epoch, columns)
    count, found = len(own_rows), _of(first, second, epoch, columns)
    if found == "lost" or (
        found == "repeated" and first.epochs[epoch].whole and len(other_rows) > count
    ):
        more = "" if second.epochs[epoch].whole else "at least "
        of = "" if first.epochs[epoch].whole else "at least "
        return f"an epoch has {more}{len(other_rows):,} in place of {of}{count:,}"
    if found == "repeated":
        kinds = distinct(other_rows[:count])
        return (
            f"the first {count:,} hold {kinds:,} different ones in place of {distinct(own_rows):,}"
        )
    changed = {
        column: missing(rows(first, epoch, [column]), rows(second, epoch, [column]))
        for column in columns or range(first.columns)
    }
    column = max(changed, key=changed.__getitem__)
    if not changed[column]:
        return f"{missing(own_rows, other_rows):,} of {count:,} have another one's parts"
    name = "".join(first.names[column : column + 1])
    part = f"`{name}`" if name else f"part {column + 1} of {first.columns}"
    return f"{part} differs in {changed[column]:,} of {count:,}"


def repeated_share(found: Rows) -> float:
    """Of the records: those that have come before."""
    return 1 - distinct(found) / len(found) if len(found) else 0.0


def missing(first: Rows, second: Rows) -> int:
    """How many of the first's records the second lacks."""
    return (_counted(first) - _counted(second)).total()


def distinct(found: Rows) -> int:
    return len(_counted(found))


def copies(digest: Digest, plain: Digest, columns: Sequence[int]) -> float:
    """How many times fewer different records it begins with than the plain one does."""
    own, other = rows(digest, 0, columns), rows(plain, 0, columns)
    length = min(len(own), len(other))
    return distinct(other[:length]) / max(distinct(own[:length]), 1)


def overlap(first: Digest, second: Digest, column: int) -> float:
    """Of the values with which the first begins in a column: those that the second has too."""
    own, other = (set(rows(each, 0)[:, column]) for each in (first, second))
    return len(own & other) / max(len(own), 1)


def recurring_share(digest: Digest) -> float:
    """Of the second epoch's records: those that the first had too."""
    if len(digest.epochs) < 2 or not digest.epochs[1].rows:
        return 0.0
    first, second = (_counted(rows(digest, epoch)) for epoch in (0, 1))
    return (first & second).total() / second.total()


def is_whole(digest: Digest) -> bool:
    return all(epoch.whole for epoch in digest.epochs)


def is_shuffled(digest: Digest) -> bool:
    """Whether its epochs differ, in order or otherwise."""
    if len(digest.epochs) < 2:
        return False
    first, second = rows(digest, 0), rows(digest, 1)
    return not np.array_equal(first[: len(second)], second[: len(first)])


def _counted(found: Rows) -> Counter[bytes]:
    return Counter(map(bytes, np.ascontiguousarray(found)))
