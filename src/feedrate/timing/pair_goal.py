"""What a paired experiment is to find out, and whether its pairs so far do."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from feedrate.model.result import Estimate
from feedrate.timing.pair_lengths import BIAS_SHARE
from feedrate.timing.stats import verdicts
from feedrate.timing.stats.paired import FALSE_ALARM_RATE, fewest_pairs, paired_speedup

# Each pair is kept in memory and in the run file.
MOST_PAIRS = 500
# With `compare`'s default budget, each side is covered for the 12 s that `measure` covers.
COVER_SHARE = 0.2


@dataclass(frozen=True)
class PairGoal:
    # For both sides together, piloting included and imports apart.
    budget_seconds: float
    margin: float = verdicts.DEFAULT_MARGIN
    # Go on until the interval is clear of this much more time for the same work.
    max_slowdown: float | None = None
    # Go on after the verdict, while budget remains, until the interval is this narrow each way.
    half_width_share: float = math.inf
    most_pairs: int = MOST_PAIRS
    # Divided among comparisons whose intervals are to hold all at once.
    false_alarm_rate: float = FALSE_ALARM_RATE
    # How wrong a trial may be for being short. The interval is widened by as much.
    bias_share: float = BIAS_SHARE
    # Of the budget: how long each side's pilot runs unbroken, unless an epoch ends.
    cover_share: float = 0.0

    def speedup(self, log_ratios: Sequence[float], pairs: int | None = None) -> Estimate | None:
        if not log_ratios:
            return None
        return paired_speedup(log_ratios, self.bias_share, pairs, self.false_alarm_rate)

    def is_answered_by(self, speedup: Estimate | None) -> bool:
        return (
            verdicts.verdict(speedup, self.margin) != "inconclusive"
            and verdicts.gate(speedup, self.max_slowdown) != "undecided"
        )

    def more_pairs(self, log_ratios: Sequence[float]) -> int | None:
        """If further pairs are like these. With no spread to go by, the least that could do."""
        done = len(log_ratios)
        if self.is_answered_by(self.speedup(log_ratios)):
            return None
        pairs = max(done + 1, fewest_pairs(self.false_alarm_rate))
        while done > 1 and not self.is_answered_by(self.speedup(log_ratios, pairs)):
            if pairs > self.most_pairs:
                return None
            pairs = math.ceil(1.1 * pairs)
        return pairs - done
