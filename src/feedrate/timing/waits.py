"""Reduce a weighted sample of waits to their distribution."""

from feedrate.model.result import Waits
from feedrate.timing.stats.intervals import weighted_quantile
from feedrate.timing.timeline import LENGTH, WEIGHT, Floats

# Closer together in the tail, where the stalls are.
PERCENTILES = (1, 10, 20, 30, 40, 50, 60, 70, 80, 85, 90, 95, 98, 99)


def distribution(waits: Floats, longest_seconds: float) -> Waits:
    """The longest wait is given apart, as the sample may have missed it."""
    lengths, weights = waits[:, LENGTH], waits[:, WEIGHT]
    found = {str(each): weighted_quantile(lengths, weights, each / 100) for each in PERCENTILES}
    return Waits(found["50"], found["99"], max(longest_seconds, float(lengths.max())), found)
