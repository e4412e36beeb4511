import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from feedrate.model import figures
from feedrate.model.result import Estimate
from feedrate.timing.intervals import clearly_highest, rate_estimate, weighted_quantile


def test_the_interval_is_students_over_log_rates():
    rates = [98.0, 103.0, 100.0, 110.0, 95.0]
    expected = np.exp(stats.ttest_1samp(np.log(rates), 0).confidence_interval())
    estimate = rate_estimate(rates, 0)
    assert [estimate.low, estimate.high] == pytest.approx(expected)


def test_identical_trials_still_get_the_width_of_their_edges():
    assert rate_estimate([100.0] * 5, 0.01).high == pytest.approx(100 * math.exp(0.01))


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(1, 5)), min_size=1), st.floats(0.01, 1))
def test_a_weight_counts_as_that_many_copies(pairs, share):
    values, weights = np.array(pairs).T
    expected = np.quantile(np.repeat(values, weights), share, method="inverted_cdf")
    assert weighted_quantile(values, weights, share) == expected


def test_a_case_without_an_interval_is_never_clearly_beaten():
    assert clearly_highest([Estimate(9, 8, 10), Estimate(5, 4, 6)]) == 0
    assert clearly_highest([Estimate(9, 8, 10), Estimate(5, None, None)]) is None


@given(st.floats(1e-3, 1e9), st.floats(1.0001, 3))
def test_a_printed_interval_holds_the_true_one(low, factor):
    texts = figures.interval(low, low * factor).replace(",", "").split("-")
    assert float(texts[0]) <= low * (1 + 1e-8)
    assert float(texts[1]) >= low * factor * (1 - 1e-8)


def test_figures_keep_three_digits_across_a_change_of_unit():
    assert [figures.count(value) for value in (0.01234, 9.996, 464.4, 123456)] == [
        "0.0123",
        "10.0",
        "464",
        "123,000",
    ]
    assert figures.duration(0.99996) == "1.00 s"
    assert figures.share(0.0004) == "<0.1%"
