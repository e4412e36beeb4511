"""The course of a long trial: its rate, and its queues' depths, over time."""

from bisect import bisect_left
from statistics import fmean

from feedrate.model import figures
from feedrate.model.result import Result, Series

# A shorter trial has no course worth a line.
LONG_SECONDS = 3.0
WIDTH = 24
_BARS = "▁▂▃▄▅▆▇█"
_ASCII_BARS = "_.-=+*#@"


def rows(result: Result, ascii_only: bool) -> list[tuple[str, str]]:
    trial = max(result.trials, key=lambda each: each.seconds, default=None)
    if trial is None or trial.seconds - trial.first_item_seconds < LONG_SECONDS:
        return []
    bars = _ASCII_BARS if ascii_only else _BARS
    found = []
    for name, series in trial.series.items():
        if name == "records":
            rates = _rates(series)
            text = f"0 to {figures.count(max(rates))}/s, {figures.duration(trial.seconds)}"
            found.append(("over time", f"{_spark(rates, bars)}  {text}"))
        elif name.startswith("queue:"):
            step = len(series.values) / WIDTH
            depths = [series.values[int(index * step)] for index in range(WIDTH)]
            text = f"mean {fmean(series.values):,.1f}, most {max(series.values):,.0f}"
            label = figures.line(name.removeprefix("queue:"))
            found.append((f"queue {label}", f"{_spark(depths, bars)}  {text}"))
    return found


def _rates(records: Series) -> list[float]:
    first, last = records.seconds[0], records.seconds[-1]
    step = (last - first) / WIDTH
    totals = [_at(records, first + index * step) for index in range(WIDTH + 1)]
    return [(totals[index + 1] - totals[index]) / step for index in range(WIDTH)]


def _at(series: Series, seconds: float) -> float:
    after = min(max(bisect_left(series.seconds, seconds), 1), len(series.seconds) - 1)
    (t0, t1), (v0, v1) = series.seconds[after - 1 : after + 1], series.values[after - 1 : after + 1]
    return v0 + (v1 - v0) * (seconds - t0) / (t1 - t0) if t1 > t0 else v1


def _spark(values: list[float], bars: str) -> str:
    top = max(values) or 1.0
    return "".join(bars[round(max(value, 0) / top * (len(bars) - 1))] for value in values)
