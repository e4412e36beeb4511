"""The interval that may be looked at after every pair, checked by simulation."""

import math

import numpy as np
import pytest

from feedrate.model.result import Estimate
from feedrate.timing.intervals import anytime_quantile, gate, paired_speedup, t_quantile, verdict

NOISES = {
    "normal": lambda random, shape: random.normal(size=shape),
    "heavy-tailed": lambda random, shape: random.standard_t(2, size=shape),
    "a side with two moods": lambda random, shape: (
        random.choice([-1, 0, 0, 1], size=shape) + 0.5 * random.normal(size=shape)
    ),
    # With each pair's order drawn on its own, this would give 7.6 in a hundred.
    "an edge in going first": lambda random, shape: (
        np.kron(random.choice([-1, 1], size=(shape[0], shape[1] // 2)), [1, -1])
        + 0.5 * random.normal(size=shape)
    ),
}


def first_exclusions(ratios, quantile):
    """For each row, the first number of pairs whose interval leaves out zero, or infinity."""
    count = np.arange(1, ratios.shape[1] + 1)
    mean = np.cumsum(ratios, axis=1) / count
    variance = (np.cumsum(ratios**2, axis=1) - count * mean**2)[:, 1:] / (count[1:] - 1)
    bars = np.array([quantile(int(each)) for each in count[1:]])
    excluded = np.abs(mean[:, 1:]) > bars * np.sqrt(variance / count[1:])
    return np.where(excluded.any(axis=1), excluded.argmax(axis=1) + 2, math.inf)


@pytest.mark.parametrize("noise", NOISES)
def test_two_hundred_looks_raise_under_five_false_alarms_in_a_hundred(noise):
    ratios = NOISES[noise](np.random.default_rng(1), (10_000, 200))
    assert np.isfinite(first_exclusions(ratios, anytime_quantile)).mean() < 0.05


def test_a_plain_t_interval_would_not_survive_thirty_looks():
    ratios = np.random.default_rng(2).normal(size=(5_000, 30))
    alarms = first_exclusions(ratios, lambda pairs: t_quantile(0.975, pairs - 1))
    assert np.isfinite(alarms).mean() > 0.2


@pytest.mark.parametrize(("deviations", "pairs"), [(2, 6), (4, 4), (8, 3)])
def test_a_larger_change_is_found_in_fewer_pairs(deviations, pairs):
    ratios = np.random.default_rng(3).normal(deviations, size=(2_000, 30))
    assert np.median(first_exclusions(ratios, anytime_quantile)) <= pairs


def test_two_pairs_give_no_interval_however_alike():
    assert paired_speedup([math.log(2)] * 2) == Estimate(pytest.approx(2), None, None)


def test_pairs_that_agree_exactly_keep_the_error_that_they_may_share():
    speedup = paired_speedup([math.log(2)] * 3, shared_error=0.01)
    assert (speedup.low, speedup.high) == pytest.approx((2 / 1.01, 2 * 1.01), rel=1e-4)


@pytest.mark.parametrize(
    ("low", "high", "said", "gated"),
    [
        (1.02, 1.3, "faster", "passed"),
        (1.005, 1.02, "same", "passed"),
        (0.96, 1.1, "inconclusive", "passed"),
        (0.9, 1.1, "inconclusive", "undecided"),
        (0.9, 0.96, "slower", "undecided"),
        (0.8, 0.95, "slower", "failed"),
        (None, None, "inconclusive", "undecided"),
    ],
)
def test_a_verdict_and_a_gate_go_by_the_whole_interval(low, high, said, gated):
    speedup = Estimate(0.5 if low is None else (low + high) / 2, low, high)
    assert (verdict(speedup, 0.03), gate(speedup, 0.05)) == (said, gated)
