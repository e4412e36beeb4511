"""What a paired experiment is to find out, and whether its pairs so far do. See docs/method.md."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from feedrate.model.result import Estimate
from feedrate.timing import intervals
from feedrate.timing.intervals import FALSE_ALARM_RATE, fewest_pairs, paired_speedup
from feedrate.timing.trial_plan import BIAS_SHARE

# Each pair is kept in memory and in the run file.
MOST_PAIRS = 500


@dataclass(frozen=True)
class PairGoal:
    # For both sides together, pilot trials included and imports apart.
    budget_seconds: float
    margin: float = intervals.DEFAULT_MARGIN
    # Go on until the interval is clear of this much more time for the same work.
    max_slowdown: float | None = None
    # Go on after the verdict, while budget remains, until the interval is this narrow each way.
    half_width_share: float = math.inf
    most_pairs: int = MOST_PAIRS
    # Divided among comparisons whose intervals are to hold all at once.
    false_alarm_rate: float = FALSE_ALARM_RATE
    # How wrong a trial may be for being short. The interval is widened by as much.
    bias_share: float = BIAS_SHARE
    # Of the budget: how long each side's pilot trial runs unbroken, unless an epoch ends.
    cover_share: float = 0.0
    # Of the false alarms, the share that is kept for the look when the budget has ended. That one
    # needs no allowance for looking again, and so its interval is about 40% narrower.
    last_look_share: float = 0.0
    # A few pairs can agree by chance, so it takes this many to end on a change that may be within
    # the margin.
    small_change_pairs: int = 0
    # Whether the sides may be suspended in turns. Their trials must be processes of their own.
    may_suspend: bool = False

    @property
    def fewest_pairs(self) -> int:
        """How many give an interval."""
        return fewest_pairs(self._rate_on_the_way)

    @property
    def _rate_on_the_way(self) -> float:
        return (1 - self.last_look_share) * self.false_alarm_rate

    def speedup(
        self, log_ratios: Sequence[float], pairs: int | None = None, is_last_look: bool = False
    ) -> Estimate | None:
        if not log_ratios:
            return None
        if is_last_look and self.last_look_share:
            rate = self.last_look_share * self.false_alarm_rate
            return paired_speedup(log_ratios, self.bias_share, pairs, rate, is_only_look=True)
        return paired_speedup(log_ratios, self.bias_share, pairs, self._rate_on_the_way)

    def is_answered_by(self, speedup: Estimate | None) -> bool:
        return (
            intervals.verdict(speedup, self.margin) != "inconclusive"
            and intervals.gate(speedup, self.max_slowdown) != "undecided"
        )

    def is_too_soon_for(self, speedup: Estimate | None, pairs: int) -> bool:
        if pairs >= self.small_change_pairs or not (speedup and speedup.low and speedup.high):
            return False
        is_large = speedup.low > 1 + self.margin or speedup.high < 1 / (1 + self.margin)
        return not is_large and intervals.verdict(speedup, self.margin) != "same"

    def more_pairs(self, log_ratios: Sequence[float], is_last_look: bool = False) -> int | None:
        """If further pairs are like these. With no spread to go by, the least that could do."""
        done = len(log_ratios)
        if self.is_answered_by(self.speedup(log_ratios, None, is_last_look)):
            return None
        pairs = max(done + 1, self.fewest_pairs)
        while done > 1 and not self.is_answered_by(self.speedup(log_ratios, pairs, is_last_look)):
            if pairs > self.most_pairs:
                return None
            pairs = math.ceil(1.1 * pairs)
        return pairs - done
