"""Numbers and the user's text, as a reader should see them."""

import math
import re
import textwrap
from collections.abc import Callable, Sequence

# Control characters but the newline and the tab, those that reorder text, and the stand-ins for
# the undecodable bytes of a file name.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
TIME_UNITS = (("s", 1.0), ("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9))
_SIZE_UNITS = (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 1.0))
SPARKS = "▁▂▃▄▅▆▇█"


def plain(text: str) -> str:
    """The text with nothing in it that a terminal would obey."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def line(text: str) -> str:
    return plain(text).replace("\n", "\\n").replace("\t", "\\t")


def wrapped(text: str, width: int, indent: str = "", label: str = "") -> str:
    """Broken only at spaces, so that a path or an option stays whole."""
    return textwrap.fill(
        text,
        width,
        initial_indent=label,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def count(value: float, digits: int = 3) -> str:
    """Three significant digits, as more would claim more than an interval of 2.5% supports."""
    if value == 0:
        return "0"
    decimals = digits - 1 - math.floor(math.log10(abs(float(f"{value:.{digits}g}"))))
    return f"{round(value, decimals):,.{max(decimals, 0)}f}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def interval(low: float | None, high: float | None) -> str:
    """Rounded outwards, so that the printed interval holds the true one."""
    if low is None or high is None:
        return "no interval"
    return f"{count(_rounded(low, math.floor))}-{count(_rounded(high, math.ceil))}"


def duration(seconds: float) -> str:
    return _scaled(seconds, TIME_UNITS)


def size(byte_count: float) -> str:
    return _scaled(byte_count, _SIZE_UNITS)


def share(value: float) -> str:
    """Never rounded to none or all, unless it is."""
    if 0 < value < 0.001 or 0.999 < value < 1:
        return "<0.1%" if value < 0.5 else ">99.9%"
    return f"{value:.1%}" if 0 < value < 0.0995 or 0.9005 < value < 1 else f"{value:.0%}"


def or_dash(value: float | None, show: Callable[[float], str]) -> str:
    """A figure that was not measured is never shown as zero."""
    return "-" if value is None else show(value)


def sparkline(values: Sequence[float]) -> str:
    """A bar for each value, on a scale from zero to the highest."""
    top = max(values) or 1.0
    return "".join(SPARKS[round(max(value, 0) / top * (len(SPARKS) - 1))] for value in values)


def _rounded(value: float, direction: Callable[[float], int]) -> float:
    unit = 10.0 ** (math.floor(math.log10(value)) - 2)
    return direction(round(value / unit, 6)) * unit


def _scaled(value: float, units: tuple[tuple[str, float], ...]) -> str:
    # 0.9995 of a unit rounds to 1.00 of it, and to 1,000 of the next.
    name, unit = next((each for each in units if value >= 0.9995 * each[1]), units[-1])
    return f"{count(value / unit)} {name}"
