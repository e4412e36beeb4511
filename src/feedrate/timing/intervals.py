"""The intervals of rates and of speed-ups, and what they allow one to say. See docs/method.md.

The trial, a process of its own, is the independent unit.
"""

import itertools
import math
from collections.abc import Sequence
from statistics import fmean, stdev

import numpy as np

from feedrate.model.comparison import Gate, Verdict
from feedrate.model.result import Estimate
from feedrate.timing.timeline import Floats

FALSE_ALARM_RATE = 0.05
# The variance of the effects that the bound is tuned for, in variances of one pair. Any value is
# valid. This one lets three pairs decide, and is within 8% of the narrowest bound at thirty.
EFFECT_VARIANCE = 16.0
# Stands in for the count of a rate whose trials are not listed.
_MANY_TRIALS = 30
# A rate is promised to within this, so a smaller change is not worth a name.
DEFAULT_MARGIN = 0.03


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


def anytime_quantile(pairs: int, false_alarm_rate: float = FALSE_ALARM_RATE) -> float:
    """What stands in for Student's quantile, so that an interval may be looked at after each pair.

    The t statistic's likelihood ratio, averaged over normally distributed effects, is a martingale,
    so it ever reaches `1 / false_alarm_rate` with at most that probability. This is the t at which
    it does.
    """
    if pairs < 2:
        return math.inf
    spread = 1 + EFFECT_VARIANCE * pairs
    bar = (spread / false_alarm_rate**2) ** (1 / pairs)
    return math.sqrt((pairs - 1) * (bar - 1) / (1 - bar / spread)) if bar < spread else math.inf


def fewest_pairs(false_alarm_rate: float) -> int:
    """How many give an interval."""
    return next(n for n in itertools.count(2) if anytime_quantile(n, false_alarm_rate) < math.inf)


def paired_speedup(
    log_ratios: Sequence[float],
    shared_error: float = 0.0,
    pairs: int | None = None,
    false_alarm_rate: float = FALSE_ALARM_RATE,
    is_only_look: bool = False,
) -> Estimate:
    """The geometric mean ratio. `shared_error` may be in every pair, and so widens the interval.

    With `pairs`, the interval is the one that so many pairs like these would give. With
    `is_only_look`, it holds only if the pairs' number did not depend on what they showed.
    """
    pairs = pairs or len(log_ratios)
    centre, quantile = fmean(log_ratios), anytime_quantile(pairs, false_alarm_rate)
    if len(log_ratios) < 2 or math.isinf(quantile):
        return Estimate(math.exp(centre), None, None)
    if is_only_look:
        quantile = t_quantile(1 - false_alarm_rate / 2, pairs - 1)
    width = math.hypot(quantile * stdev(log_ratios) / math.sqrt(pairs), shared_error)
    return Estimate(math.exp(centre), math.exp(centre - width), math.exp(centre + width))


def unpaired_speedup(
    baseline: tuple[Estimate, int], candidate: tuple[Estimate, int], false_alarm_rate: float
) -> Estimate:
    """Of runs made at different times, from their rates and trials. Each keeps its t quantile."""
    ratio = candidate[0].value / baseline[0].value
    variances, counts = [], []
    for rate, trials in (baseline, candidate):
        if not rate.low or not rate.high:
            return Estimate(ratio, None, None)
        counts.append(trials if trials > 1 else _MANY_TRIALS)
        error = math.log(rate.high / rate.low) / 2 / t_quantile(0.975, counts[-1] - 1)
        variances.append(max(error, 1e-9) ** 2)
    sides = list(zip(variances, counts, strict=True))
    # Welch's pooled quantile gave twice the false alarms, with four trials and twenty cases.
    share = 1 - false_alarm_rate / 2
    spread = math.hypot(*(t_quantile(share, n - 1) * math.sqrt(variance) for variance, n in sides))
    # More trials do not average out what sets a whole run apart. That cannot be seen in one run,
    # so it is taken to be as large as what sets its trials apart.
    drift = math.sqrt(sum(variance * count for variance, count in sides))
    width = min(math.hypot(spread, drift), 30.0)
    return Estimate(ratio, ratio * math.exp(-width), ratio * math.exp(width))


def verdict(speedup: Estimate | None, margin: float) -> Verdict:
    if speedup is None or speedup.low is None or speedup.high is None:
        return "inconclusive"
    if 1 / (1 + margin) <= speedup.low and speedup.high <= 1 + margin:
        return "same"
    return "faster" if speedup.low > 1 else "slower" if speedup.high < 1 else "inconclusive"


def gate(speedup: Estimate | None, max_slowdown: float | None) -> Gate | None:
    """A slowdown of 0.05 is 5% more time for the same work."""
    if max_slowdown is None:
        return None
    if speedup is None or speedup.low is None or speedup.high is None:
        return "undecided"
    least = 1 / (1 + max_slowdown)
    return "failed" if speedup.high < least else "passed" if speedup.low >= least else "undecided"
