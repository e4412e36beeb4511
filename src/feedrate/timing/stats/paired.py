"""An interval over pairs that may be looked at after every pair. See docs/method.md."""

import itertools
import math
from collections.abc import Sequence
from statistics import fmean, stdev

from feedrate.model.result import Estimate

FALSE_ALARM_RATE = 0.05
# The variance of the effects that the bound is tuned for, in variances of one pair. Any value is
# valid. This one lets three pairs decide, and is within 8% of the narrowest bound at thirty.
EFFECT_VARIANCE = 16.0


def anytime_quantile(pairs: int, false_alarm_rate: float = FALSE_ALARM_RATE) -> float:
    """What stands in for Student's quantile, so that the mean is in every interval at once.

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
) -> Estimate:
    """The geometric mean ratio. `shared_error` may be in every pair, and so widens the interval.

    With `pairs`, the interval is the one that so many pairs like these would give.
    """
    pairs = pairs or len(log_ratios)
    centre, quantile = fmean(log_ratios), anytime_quantile(pairs, false_alarm_rate)
    if len(log_ratios) < 2 or math.isinf(quantile):
        return Estimate(math.exp(centre), None, None)
    width = math.hypot(quantile * stdev(log_ratios) / math.sqrt(pairs), shared_error)
    return Estimate(math.exp(centre), math.exp(centre - width), math.exp(centre + width))
