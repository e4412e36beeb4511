"""The speed-up between two rates that were measured at different times. See docs/method.md."""

import math

from feedrate.model.result import Estimate
from feedrate.timing.stats.intervals import t_quantile

# Stands in for the count of a rate whose trials are not listed.
_MANY_TRIALS = 30


def unpaired_speedup(
    baseline: tuple[Estimate, int], candidate: tuple[Estimate, int], false_alarm_rate: float
) -> Estimate:
    """From each side's rate and number of trials. Each side keeps its own t quantile."""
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
