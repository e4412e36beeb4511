"""`compare` of sides whose epochs differ in length, on a fake clock."""

import numpy as np
import pytest

from feedrate.comparison import confounders
from feedrate.timing.observer import Observer
from tests.timing.test_pairing import Bench


class Opaque:
    __slots__ = ()


def compared(old, new):
    """Each side is its records, and the time that one takes."""
    bench = Bench()

    def source(values, gap):
        def make():
            for value in values:
                bench.time.sleep(gap)
                yield value

        return make

    pairing = bench.pairing(source(*old), source(*new), max_slowdown=0.05)
    pairing.run()
    results = pairing.results()
    repeats = confounders.repeats_by_fingerprints(bench.cases, results, bench, Observer(), True)
    return confounders.allowing_for_repeats(pairing.comparison(), results[1], repeats)


ONCE = (range(50), 0.01)


@pytest.mark.parametrize("values", [[*range(50)] * 2, np.repeat(range(50), 2).tolist()])
def test_a_candidate_that_repeats_its_records_fails(values):
    found, candidate = compared(ONCE, (values, 0.005))
    assert (found.verdict, found.gate, found.speedup) == ("inconclusive", "undecided", None)
    assert (candidate.status, candidate.rate) == ("failed", None)
    assert "each record 2 times" in candidate.reason


@pytest.mark.parametrize("count", [25, 49, 100])
def test_a_candidate_with_other_records_that_come_once_keeps_its_verdict(count):
    found, _ = compared(ONCE, (range(count), 0.005))
    assert (found.verdict, found.gate, found.warnings) == ("faster", "passed", [])


def test_a_candidate_that_stops_the_repeats_does_not_fail_the_gate():
    found, candidate = compared(([*range(50)] * 2, 0.005), ONCE)
    assert (found.verdict, found.gate, candidate.status) == ("inconclusive", "undecided", "ok")


@pytest.mark.parametrize("value", [7, Opaque()], ids=["alike", "opaque"])
def test_where_repeats_cannot_be_seen_the_verdict_must_hold_without_the_surplus(value):
    found, _ = compared(([value] * 50, 0.01), ([value] * 200, 0.005))
    assert (found.verdict, found.gate) == ("inconclusive", "undecided")
    assert [found.speedup.low, found.speedup.high] == pytest.approx([0.5, 2], rel=0.02)
