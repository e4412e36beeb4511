"""A cache that outlives a trial's process, such as samples kept on disk. On a fake clock."""

import itertools
import random

import pytest

from feedrate.timing.goal import Goal
from feedrate.timing.observer import Observer
from feedrate.timing.pairing import SIDE_COVER_SHARE
from feedrate.timing.pilot import Pilot
from feedrate.timing.repetition import Repetition
from tests.timing.fakes import FakeTime, codes, measure
from tests.timing.test_pairing import Bench

FIRST_SECONDS, AGAIN_SECONDS = 0.025, 0.001


def cached_on_disk(time, records, shuffle=False):
    kept, draws = set(), random.Random(0)

    def make():
        for index in draws.sample(range(records), records) if shuffle else range(records):
            time.sleep(AGAIN_SECONDS if index in kept else FIRST_SECONDS)
            kept.add(index)
            yield index

    return make


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("records", [40, 200, 400, 470, 500])
def test_once_an_epoch_has_filled_it_the_rate_is_that_of_later_epochs(records, shuffle):
    time = FakeTime()
    result = measure(cached_on_disk(time, records, shuffle), time)
    assert result.rate.value == pytest.approx(1 / AGAIN_SECONDS, rel=0.01)
    assert result.rate.high < 1.1 * result.rate.low


def test_the_first_epoch_that_is_left_out_is_reported():
    time = FakeTime()
    result = measure(cached_on_disk(time, 500), time)
    assert codes(result) == ["slow-first-epoch"]
    assert "gave 40.0 records/s" in result.warnings[0].message


def test_trials_that_only_read_an_epochs_start_again_do_not_count():
    time = FakeTime()
    result = measure(cached_on_disk(time, 100_000), time)
    assert result.rate.value == pytest.approx(1 / FIRST_SECONDS, rel=0.01)
    assert (codes(result), result.rate.low) == (["first-epoch-only"], None)


@pytest.mark.parametrize("records", [200, 500, 800])
def test_the_side_that_fills_a_shared_cache_is_not_slower_for_it(records):
    bench = Bench()
    make = cached_on_disk(bench.time, records, shuffle=True)
    pairing = bench.pairing(make, make, budget=60.0, cover_share=SIDE_COVER_SHARE)
    pairing.run()
    assert pairing.comparison().verdict == "same"


def in_bursts(time, records):
    """As workers deliver them, so that a first read has long waits."""
    one_by_one = cached_on_disk(time, records)

    def make():
        rest = one_by_one()
        while burst := list(itertools.islice(rest, 64)):
            yield from burst

    return make


def test_the_waits_of_the_pilot_that_fills_it_are_no_pauses_of_its_side():
    bench = Bench()
    make = in_bursts(bench.time, 600)
    pairing = bench.pairing(make, make, budget=60.0, cover_share=SIDE_COVER_SHARE)
    pairing.run()
    assert pairing.comparison().speedup.value == pytest.approx(1, rel=0.03)


def test_a_proof_counts_no_restart_that_was_timed_before_it_was_full():
    bench = Bench()

    class Loader:
        is_full = False

        def __len__(self):
            return 10_000

        def __iter__(self):
            bench.time.sleep(0.0 if Loader.is_full else 1.5)
            for index in range(len(self)):
                bench.time.sleep(AGAIN_SECONDS if Loader.is_full else FIRST_SECONDS)
                yield index

    bench.makers.update(old=Loader)
    baseline = Repetition(bench.cases[0], Goal(30.0), bench, Observer())
    baseline.run_trial(Pilot(10.0, 10.0))
    Loader.is_full = True  # as the check of the records leaves it
    pairing = bench.pairing(Loader, Loader, piloted=[baseline])
    pairing.run()
    assert pairing.comparison().speedup.value == pytest.approx(1, rel=0.03)
    assert pairing.met_a_filled_cache
