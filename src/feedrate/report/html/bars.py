"""A chart of horizontal bars, which the template draws with CSS alone.

So a long name can wrap at any width, and a notebook's cell needs no script.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from feedrate.model.result import Estimate

# The most that fit side by side on a phone.
_MOST_INTERVALS = 5
# Times the highest value. One wild interval would flatten all else, so it runs off the edge.
WIDEST_AXIS = 1.5


@dataclass(frozen=True)
class Bar:
    label: str
    extent: Estimate
    # The value in words, and what the tooltip adds to it.
    text: str
    tip: str = ""
    colour: str = "c0"
    # The colour and length of each piece, if it is in several.
    parts: Sequence[tuple[str, float]] = ()


@dataclass(frozen=True)
class BarChart:
    title: str
    axis: str
    bars: Sequence[Bar]
    caption: str = ""
    # Each colour, and its meaning.
    legend: Sequence[tuple[str, str]] = ()
    # A line across the bars: its place, and its meaning.
    reference: tuple[float, str] | None = None
    # Points in place of bars, on an axis that need not begin at zero.
    points: bool = False

    @cached_property
    def ticks(self) -> list[float]:
        extents = [bar.extent for bar in self.bars]
        values = [each for e in extents for each in (e.value, e.low, e.high) if each is not None]
        cap = WIDEST_AXIS * max(each.value for each in extents)
        values = [min(each, cap) for each in values] + [*(self.reference or ())[:1]]
        low, high = min(values) if self.points else 0.0, max(values)
        step = _round_step((high - low or high or 1.0) / _MOST_INTERVALS)
        first = math.floor(low / step)
        return [index * step for index in range(first, max(math.ceil(high / step), first + 1) + 1)]

    def percent(self, value: float) -> float:
        """How far along the axis a value lies."""
        first, last = self.ticks[0], self.ticks[-1]
        return round(100 * min(max((value - first) / (last - first), 0.0), 1.0), 2)

    def tick_label(self, value: float) -> str:
        for suffix, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
            if value and self.ticks[-1] >= 10 * size:
                return f"{value / size:g}{suffix}"
        return f"{value:,g}"


def exact(value: float) -> Estimate:
    return Estimate(value, None, None)


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 2.5, 5, 10, 20) if power * factor >= least)
