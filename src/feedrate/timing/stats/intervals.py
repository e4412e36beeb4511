"""Intervals over trials. The trial, a process of its own, is the independent unit."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

import numpy as np

from feedrate.model.result import Estimate
from feedrate.timing.timeline import Floats


def t_quantile(probability: float, freedom: int) -> float:
    # Imported here: it takes a quarter of a second, and a trial's process never needs it.
    from scipy.special import stdtrit

    return float(stdtrit(freedom, probability))


def rate_estimate(rates: Sequence[float], edge_share: float) -> Estimate:
    """A 95% t interval over log rates, widened by an error that every trial may share."""
    logs = [math.log(rate) for rate in rates]
    centre = fmean(logs)
    if len(logs) < 2:
        return Estimate(rates[0], None, None)
    spread = t_quantile(0.975, len(logs) - 1) * stdev(logs) / math.sqrt(len(logs))
    width = math.hypot(spread, edge_share)
    return Estimate(math.exp(centre), math.exp(centre - width), math.exp(centre + width))


def scaled(
    estimate: Estimate, factor: float = 1.0, low_factor: float = 1.0, high_factor: float = 1.0
) -> Estimate:
    """By `factor`, and each end of the interval by its own factor too."""
    value, low, high = estimate.value, estimate.low, estimate.high
    return Estimate(
        value * factor, low and low * factor * low_factor, high and high * factor * high_factor
    )


def ratio(over: Estimate, under: Estimate) -> Estimate:
    """Of two rates from different trials of one run.

    Each side keeps its own t quantile (Banerjee's interval), which errs on the wide side.
    """
    value = over.value / under.value
    if over.high is None or under.high is None:
        return Estimate(value, None, None)
    width = math.hypot(math.log(over.high / over.value), math.log(under.high / under.value))
    return Estimate(value, value * math.exp(-width), value * math.exp(width))


def half_width_share(estimate: Estimate) -> float:
    if estimate.low is None or estimate.high is None:
        return math.inf
    return (estimate.high - estimate.low) / 2 / estimate.value


def differs_from_zero(values: Sequence[float], false_alarm_rate: float) -> bool:
    """A two-sided t test."""
    if len(values) < 2:
        return False
    bar = t_quantile(1 - false_alarm_rate / 2, len(values) - 1)
    return abs(fmean(values)) > bar * stdev(values) / math.sqrt(len(values))


def clearly_highest(estimates: Sequence[Estimate]) -> int | None:
    """The index of the estimate whose whole interval lies above every other's, if there is one."""
    if len(estimates) < 2:
        return None
    top = max(range(len(estimates)), key=lambda index: estimates[index].value)
    low = estimates[top].low
    others = [each.high for index, each in enumerate(estimates) if index != top]
    clear = low is not None and all(high is not None and high < low for high in others)
    return top if clear else None


def weighted_quantile(values: Floats, weights: Floats, share: float) -> float:
    """The smallest value that at least `share` of the weight does not exceed."""
    order = np.argsort(values)
    running = np.cumsum(weights[order])
    return float(values[order][np.searchsorted(running, share * running[-1])])
