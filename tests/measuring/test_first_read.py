"""A cache that outlives a trial's process, such as samples kept on disk. On a fake clock."""

import random

import pytest

from feedrate.experiments.pair_goal import COVER_SHARE
from tests.measuring.fakes import FakeTime, codes, measure
from tests.measuring.test_pairing import Bench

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
    pairing = bench.pairing(make, make, budget=60.0, cover_share=COVER_SHARE)
    pairing.run()
    assert pairing.comparison().verdict == "same"
