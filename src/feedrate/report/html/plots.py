"""A line plot, as the data that plotly.js takes.

A colour is the name of one of the page's CSS variables, which page.js looks up for the theme.
"""

import html
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from feedrate.model import figures
from feedrate.model.result import Estimate

COLOURS = 7
# From here on, at least two powers of ten lie between the least value and the most.
_LOG_RATIO = 100
# Once the colours are used up, and for those who cannot see them.
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "cross")


@dataclass(frozen=True)
class Line:
    name: str
    colour: str
    trace: dict[str, Any]
    is_dashed: bool = False


@dataclass(frozen=True)
class View:
    """A plot shows one view at a time, and offers the others in a menu."""

    name: str
    x: dict[str, Any]
    y: dict[str, Any]
    lines: Sequence[Line]
    # More of plotly's layout.
    layout: dict[str, Any] = field(default_factory=dict)

    @property
    def figure(self) -> dict[str, Any]:
        layout = {"xaxis": self.x, "yaxis": self.y, **self.layout}
        return {"data": [each.trace for each in self.lines], "layout": layout}


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    views: Sequence[View]


def axis(title: str, log: bool = False, **more: Any) -> dict[str, Any]:
    kind = {"type": "log"} if log else {"type": "linear", "rangemode": "tozero"}
    return {"title": {"text": _literal(title)}, **kind, **more}


def spanning(title: str, values: Sequence[float]) -> dict[str, Any]:
    """An axis that is logarithmic if the values lie far apart."""
    if not 0 < _LOG_RATIO * min(values) < max(values):
        return axis(title)
    powers = range(math.floor(math.log10(min(values))), math.ceil(math.log10(max(values))) + 1)
    return axis(f"{title}, log scale", log=True, **ticks_at([10.0**power for power in powers]))


def ticks_at(values: Sequence[float]) -> dict[str, Any]:
    places = sorted(set(values))
    return {"tickvals": places, "ticktext": [f"{each:,g}" for each in places]}


def line(
    name: str, index: int, x: Sequence[float], y: Sequence[float], tips: Sequence[str], **more: Any
) -> Line:
    colour = f"c{index % COLOURS}"
    trace = {
        "mode": "lines",
        "x": list(x),
        "y": list(y),
        "hoverinfo": "text",
        "hovertext": [f"{_literal(name)}<br>{_literal(tip)}" for tip in tips],
        "line": {"color": colour, "width": 2, "shape": more.pop("shape", "linear")},
        "marker": {"color": colour, "size": 8, "symbol": _SYMBOLS[index % len(_SYMBOLS)]},
        **more,
    }
    return Line(name, colour, trace)


def estimates(
    name: str, index: int, x: Sequence[float], y: Sequence[Estimate], tips: Sequence[str]
) -> Line:
    whiskers = {
        "array": [(each.high or each.value) - each.value for each in y],
        "arrayminus": [each.value - (each.low or each.value) for each in y],
        "color": f"c{index % COLOURS}",
        "thickness": 1,
    }
    values = [each.value for each in y]
    return line(name, index, x, values, tips, mode="lines+markers", error_y=whiskers)


def reference(name: str, x: Sequence[float], y: Sequence[float], tips: Sequence[str]) -> Line:
    trace = line(name, 0, x, y, tips).trace
    trace["line"] = {"color": "muted", "width": 1.5, "dash": "dash"}
    return Line(name, "muted", trace, is_dashed=True)


def _literal(text: str) -> str:
    """plotly reads tags such as <a> and <b> in every label, and entities."""
    return html.escape(figures.line(text), quote=False)
