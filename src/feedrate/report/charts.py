"""The charts of a Document, as data: bars, line plots, and the units that their axes count in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

from feedrate.model import figures
from feedrate.model.result import Estimate

# Places in the palette, which has one more for lines.
BLUE, ORANGE, GREEN, PINK, RED, SKY = range(6)
COLOURS = 7
# Times the highest value. One wild interval would flatten all else, so it runs off the edge.
WIDEST_AXIS = 1.5
WHISKERS = "Whiskers show the 95% interval."

# The most that fit side by side on a phone.
_MOST_INTERVALS = 5
# From here on, at least two powers of ten lie between the least value and the most.
_LOG_RATIO = 100


@dataclass(frozen=True)
class Unit:
    name: str
    size: float = 1.0

    def of(self, rate: Estimate) -> Estimate:
        low, high = (end and end / self.size for end in (rate.low, rate.high))
        return Estimate(rate.value / self.size, low, high)

    def words(self, rate: Estimate) -> str:
        scaled = self.of(rate)
        bounds = figures.interval(scaled.low, scaled.high)
        return f"{figures.count(scaled.value)} {self.name} ({bounds})"


def rate_unit(counted: str) -> Unit:
    larger = {"bytes": Unit("MB/s", 1e6), "flops": Unit("GFLOP/s", 1e9)}
    return larger.get(counted, Unit(f"{counted}/s"))


def time_unit(longest_seconds: float) -> Unit:
    units = [Unit(name, seconds) for name, seconds in figures.TIME_UNITS]
    return next((unit for unit in units if longest_seconds >= unit.size), units[-1])


def exact(value: float) -> Estimate:
    return Estimate(value, None, None)


@dataclass(frozen=True)
class Bar:
    label: str
    extent: Estimate
    # The value in words, and what the tooltip adds to it.
    text: str
    tip: str = ""
    # None is grey.
    colour: int | None = BLUE
    # The colour and length of each piece, if it is in several.
    parts: Sequence[tuple[int, float]] = ()
    # A gap sets it apart from the bars before it.
    begins_group: bool = False


@dataclass(frozen=True)
class BarChart:
    title: str
    axis: str
    bars: Sequence[Bar]
    caption: str = ""
    # Each colour, and its meaning.
    legend: Sequence[tuple[int, str]] = ()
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


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 2.5, 5, 10, 20) if power * factor >= least)


@dataclass(frozen=True)
class Axis:
    title: str
    scale: Literal["from zero", "linear", "log"] = "from zero"
    # Without these two, the renderer chooses.
    ticks: Sequence[float] = ()
    end: float | None = None


def spanning(title: str, values: Sequence[float]) -> Axis:
    """An axis that is logarithmic if the values lie far apart."""
    if not 0 < _LOG_RATIO * min(values) < max(values):
        return Axis(title)
    powers = range(math.floor(math.log10(min(values))), math.ceil(math.log10(max(values))) + 1)
    return Axis(f"{title}, log scale", "log", [10.0**power for power in powers])


@dataclass(frozen=True)
class Line:
    name: str
    x: Sequence[float]
    y: Sequence[float]
    tips: Sequence[str]
    # A reference is what the others are held against, such as the ideal.
    style: Literal["line", "steps", "points", "reference"] = "line"
    # The estimates behind `y`, for whiskers.
    estimates: Sequence[Estimate] = ()


def with_whiskers(
    name: str, x: Sequence[float], y: Sequence[Estimate], tips: Sequence[str]
) -> Line:
    return Line(name, x, [each.value for each in y], tips, "points", y)


@dataclass(frozen=True)
class Panel:
    """A plot shows one panel at a time, and offers the others in a menu."""

    name: str
    x: Axis
    y: Axis
    lines: Sequence[Line]
    # A stretch of x from zero on: its end, and its meaning.
    shaded: tuple[float, str] | None = None


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    panels: Sequence[Panel]


Chart: TypeAlias = BarChart | Plot
