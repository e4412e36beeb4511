"""Short trials of a source that declares a shuffle buffer. On a fake clock."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedrate.agent.loaders.loader import Layout
from feedrate.agent.timeline.marks import Length
from tests.timing.fakes import FakeTime, codes, measure

BATCH = 32


def one_trial(gaps, buffer_records, batch=BATCH):
    time = FakeTime()

    def make():
        for gap in [*gaps, *gaps]:
            time.sleep(gap)
            yield np.zeros((batch, 2))

    layout = Layout(endless=True, buffer_records=buffer_records)
    return measure(make, time, length=Length(items=len(gaps)), most_trials=1, layout=layout)


def test_a_trial_whose_warm_up_leaves_one_batch_is_timed_whole_with_a_warning():
    gaps = [0.1725, 0.0083, 0.0024, 0.0051, 0.0072]
    result = one_trial(gaps, buffer_records=BATCH)
    assert result.reason is None
    assert result.rate.value == pytest.approx(4 * BATCH / sum(gaps[1:]), rel=0.001)
    assert "few-items" in codes(result)


@given(start=st.floats(0.01, 2), gaps=st.lists(st.floats(1e-4, 0.02), min_size=4, max_size=12))
def test_a_trial_of_twice_its_buffer_always_has_a_rate(start, gaps):
    result = one_trial([start, *gaps], buffer_records=len(gaps) * BATCH // 2)
    assert result.reason is None
    assert 0.999 * BATCH / max(gaps) <= result.rate.value <= BATCH / min(gaps)


def test_a_trial_of_less_that_outruns_its_reader_has_none():
    result = one_trial([1.0, *[0.001] * 7], buffer_records=4 * BATCH)
    assert result.rate is None
    assert "256 records came largely out of its buffer of 128" in result.reason


def test_the_buffer_is_not_blamed_for_a_trial_of_empty_batches():
    result = one_trial([0.01] * 5, buffer_records=BATCH, batch=0)
    assert "5 item(s) with 0 record(s)" in result.reason
