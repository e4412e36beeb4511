"""What a speed-up's interval allows one to say."""

from feedrate.model.comparison import Gate, Verdict
from feedrate.model.result import Estimate

# A rate is promised to within this, so a smaller change is not worth a name.
DEFAULT_MARGIN = 0.03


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
