import collections
import dataclasses
import datetime
import pathlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import sparse

from feedrate.agent.record_check.digest import Digest, EpochDigest
from feedrate.agent.record_check.fingerprints import fingerprints
from feedrate.diagnosis import digests


def digest(values, whole=True):
    epoch = EpochDigest(np.array(values, np.uint32).tobytes(), len(values), whole)
    return Digest(columns=1, epochs=[epoch, epoch], structure="")


distinct = st.lists(st.integers(0, 2**32 - 2), min_size=2, max_size=40, unique=True)


@given(distinct, st.randoms())
def test_each_way_of_changing_an_epoch_is_told_apart(values, random):
    base = digest(values)
    assert digests.match(base, base) == "identical"
    assert digests.match(base, digest(values[1:] + values[:1])) == "reordered"
    assert digests.match(base, digest(values[1:])) == "lost"
    assert digests.match(base, digest([*values, random.choice(values)])) == "repeated"
    assert digests.match(base, digest([2**32 - 1, *values[1:]])) == "altered"


def test_an_epochs_start_must_turn_up_in_a_longer_one():
    start = digest([1, 2, 3, 4], whole=False)
    assert digests.match(start, digest([1, 9, 2, 8, 3, 7, 4], whole=False)) == "reordered"
    assert digests.match(start, digest([1, 9, 2, 8, 3, 7], whole=False)) == "unclear"
    assert digests.match(start, digest([1, 1, 2, 2, 3, 3, 4, 4], whole=False)) == "repeated"


def test_a_start_that_turns_up_only_among_repeats_is_no_match():
    start = digest([1, 2, 3, 4], whole=False)
    assert digests.match(start, digest([1, 9, 2, 8, 9, 1, 3, 2, 8, 4], whole=False)) == "unclear"


def rows_of(item, count):
    found = fingerprints(item, count)
    return [*map(tuple, np.frombuffer(found.rows, np.uint32).reshape(count, found.columns))]


def batch_of(pixels, names):
    """With more fields than there are columns."""
    many = {f"x{n}": pixels + n for n in range(20)}
    return {"name": names, "padded": np.array(names), "sum": list(pixels.sum(1)), **many}


@given(st.integers(1, 7), st.integers(1, 7))
def test_fingerprints_do_not_depend_on_the_batch_size(first, second):
    def rows(size):
        pixels, names = np.arange(42.0).reshape(3, 14).T, ["n" * n for n in range(14)]
        parts = [slice(start, start + size) for start in range(0, 14, size)]
        batches = [(batch_of(pixels[part], names[part]), len(names[part])) for part in parts]
        return [row for batch in batches for row in rows_of(*batch)]

    assert rows(first) == rows(second)
    assert len(set(rows(first))) == 14


@dataclasses.dataclass
class Pair:
    left: object
    right: object = 0


class Opaque:
    def __init__(self, value):
        self.value = value


def nested(value, depth):
    return Opaque(nested(value, depth - 1) if depth else value)


def in_itself(holder):
    holder.owner = holder
    return holder


@pytest.mark.parametrize(
    "make",
    [
        lambda n: n,
        lambda n: Pair(np.full(3, n)),
        lambda n: Opaque([np.full(3, n), "\udc80"]),
        lambda n: Image.new("L", (4, 4), n),
        lambda n: np.array([b"x" * n, None], object),
        lambda n: np.array([n, n], "datetime64[D]"),
        lambda n: np.ma.array([7, 7], mask=[n == 1, False]),
        lambda n: np.zeros((n, 0)),
        lambda n: {"deep": [{n}, (n / 2,)]},
        lambda n: list(range(n, n + 40)),
        lambda n: lambda: n,
        lambda n: collections.deque([np.arange(2000) == 1000 + n]),
        lambda n: (pathlib.Path(str(n)), datetime.date(2000, 1, n)),
        lambda n: in_itself(nested(n, 20)),
    ],
)
def test_equal_values_of_any_type_match_and_others_do_not(make):
    first, again, other = make(1), make(1), make(2)
    assert fingerprints(first, 1) == fingerprints(again, 1) != fingerprints(other, 1)


def test_two_fields_of_two_records_are_not_taken_for_two_records():
    images, labels = np.eye(2), np.array([5, 6])
    swapped = rows_of([images[::-1], labels[::-1]], 2)
    assert rows_of([images, labels], 2) == swapped[::-1]


def test_a_sparse_batch_is_fingerprinted_by_the_record():
    forwards, backwards = (sparse.csr_matrix(np.eye(3)[::step]) for step in (1, -1))
    assert rows_of(forwards, 3) == rows_of(backwards, 3)[::-1]
    assert len(set(rows_of(forwards, 3))) == 3
    assert len(rows_of(forwards.tocoo(), 3)) == 3
