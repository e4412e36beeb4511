"""What happened within trials: the rate, the waits, memory and queues, as sparklines and plots."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise
from statistics import fmean
from typing import TypeVar

from feedrate.model import figures
from feedrate.model.result import Result, Series, Trial, Waits
from feedrate.model.rows import labels_of
from feedrate.report import charts
from feedrate.report.charts import Axis, Line, Panel, Plot

# A shorter trial has no course worth a sparkline.
_LONG_SECONDS = 3.0
# With more, each holds so few items that it shows only their rounding.
_INTERVALS = 24
# More lines than this hide each other.
_MOST_TRIALS = 3
_TIME = Axis("time since the first item was asked for (s)")
# How the run file's key for a queue's series begins.
_QUEUE = "queue:"

T = TypeVar("T")


def sparklines(result: Result) -> list[tuple[str, str]]:
    """Rows of a listing, for the longest trial."""
    trial = _longest(result)
    if trial is None or trial.seconds - trial.first_item_seconds < _LONG_SECONDS:
        return []
    rows = []
    if records := trial.series.get("records"):
        rates = _even_rates(records)
        text = f"0 to {figures.count(max(rates))}/s, {figures.duration(trial.seconds)}"
        rows.append(("over time", f"{figures.sparkline(rates)}  {text}"))
    for name, series in _queues(trial).items():
        step = len(series.values) / _INTERVALS
        depths = [series.values[int(index * step)] for index in range(_INTERVALS)]
        text = f"mean {fmean(series.values):,.1f}, most {max(series.values):,.0f}"
        rows.append((f"queue {name}", f"{figures.sparkline(depths)}  {text}"))
    return rows


def _longest(result: Result) -> Trial | None:
    return max(result.trials, key=lambda each: each.seconds, default=None)


def _queues(trial: Trial) -> dict[str, Series]:
    return {
        key.removeprefix(_QUEUE): series
        for key, series in trial.series.items()
        if key.startswith(_QUEUE)
    }


def _even_rates(records: Series) -> list[float]:
    first, last = records.seconds[0], records.seconds[-1]
    step = (last - first) / _INTERVALS
    totals = [_at(records, first + index * step) for index in range(_INTERVALS + 1)]
    return [(after - before) / step for before, after in pairwise(totals)]


def _at(series: Series, seconds: float) -> float:
    after = min(max(bisect_left(series.seconds, seconds), 1), len(series.seconds) - 1)
    (t0, t1), (v0, v1) = series.seconds[after - 1 : after + 1], series.values[after - 1 : after + 1]
    return v0 + (v1 - v0) * (seconds - t0) / (t1 - t0) if t1 > t0 else v1


def plots(results: list[Result], shown: str | None = None) -> Iterator[Plot]:
    are_watched = any(result.loop for result in results)
    shown = shown or ("the steps that were watched" if are_watched else "the first trials")
    cases = [case for case in zip(labels_of(results), results, strict=True) if case[1].rate]
    cases.sort(key=lambda case: not case[1].best)
    panels = [panel for case in cases if (panel := _rates(*case)).lines]
    caption = "A shaded start is the typical warm-up, which the sustained rate leaves out."
    yield Plot("Rate over time", f"Of {shown}. {caption}", panels)

    waits = [(label, result.wait_seconds) for label, result in cases if result.wait_seconds]
    caption = "The wait that each share of the items did not exceed. The last point is the longest."
    yield Plot("Waits", caption, [_waits(*group) for group in _in_groups(waits)])

    longest = [(label, trial) for label, result in cases if (trial := _longest(result))]
    memory = [
        _readings(label, series, 1e6, " MB")
        for label, trial in longest
        if (series := trial.series.get("memory_bytes"))
    ]
    panels = [Panel(name, _TIME, Axis("memory (MB)"), lines) for name, lines in _in_groups(memory)]
    caption = "Of each case's longest trial, with its workers. Set-up comes before zero."
    if are_watched:
        caption = "Of the loader's process, with its workers. At zero, the loader was first opened."
    yield Plot("Memory over time", caption, panels)

    panels = [
        Panel(label, _TIME, Axis("depth (elements)"), lines)
        for label, trial in longest
        if (lines := [_readings(*queue) for queue in _queues(trial).items()])
    ]
    yield Plot("Queues", "Of the longest trial.", panels)


def _in_groups(cases: list[T]) -> Iterator[tuple[str, list[T]]]:
    """As many at a time as there are colours."""
    for start in range(0, len(cases), charts.COLOURS):
        group = cases[start : start + charts.COLOURS]
        yield f"cases {start + 1} to {start + len(group)}", group


def _shown(trials: list[Trial]) -> list[Trial]:
    """The first few, or on a cluster the slowest ranks of the first round."""
    trials = [each for each in trials if "records" in each.series and not each.round]
    if not trials or trials[0].rank is None:
        return trials[:_MOST_TRIALS]
    slowest = sorted(trials, key=lambda each: each.rate)[: charts.COLOURS]
    return sorted(slowest, key=lambda each: each.rank or 0)


def _rates(label: str, result: Result) -> Panel:
    assert result.rate is not None
    unit, trials = charts.rate_unit(result.unit), _shown(result.trials)
    step_seconds = max((each.seconds for each in trials), default=0.0) / _INTERVALS
    names = ["rate" if result.loop else f"trial {number + 1}" for number in range(len(trials))]
    lines = [_rate_line(*each, unit, step_seconds) for each in zip(names, trials, strict=True)]
    if lines and trials[0].rank is None:
        ends = [0.0, max(each.x[-1] for each in lines)]
        values, tips = [unit.of(result.rate).value] * 2, [unit.words(result.rate)] * 2
        lines.append(Line("sustained rate", ends, values, tips, "reference"))
    shaded = None
    if seconds := (result.first_item_seconds or 0.0) + (result.warmup_seconds or 0.0):
        parts = {"first item": result.first_item_seconds, "warm-up": result.warmup_seconds}
        shaded = seconds, ", ".join(f"{k} {figures.duration(v)}" for k, v in parts.items() if v)
    return Panel(label, _TIME, Axis(f"rate ({unit.name})"), lines, shaded)


def _rate_line(name: str, trial: Trial, unit: charts.Unit, step_seconds: float) -> Line:
    """Each step is the mean rate between two real readings."""
    series = trial.series["records"]
    kept = [(0.0, 0.0)]
    for seconds, records in zip(series.seconds, series.values, strict=True):
        # What is left at the end joins the last step, as a short one would be mostly noise.
        is_apart = min(seconds - kept[-1][0], series.seconds[-1] - seconds) >= step_seconds
        if is_apart or seconds == series.seconds[-1]:
            kept.append((seconds, records))
    steps = [
        (start, end, (after - before) / (end - start) / unit.size)
        for (start, before), (end, after) in pairwise(kept)
        if end > start
    ]
    x = [0.0, *(end for _, end, _ in steps)]
    steps = [*steps[:1], *steps]
    tips = [f"{figures.count(rate)} {unit.name}, {a:.3g} to {b:.3g} s" for a, b, rate in steps]
    name = name if trial.rank is None else f"rank {trial.rank}"
    return Line(name, x, [rate for *_, rate in steps], tips, "steps")


def _waits(name: str, cases: list[tuple[str, Waits]]) -> Panel:
    unit = charts.time_unit(max(waits.max for _, waits in cases))
    lines = []
    for label, waits in cases:
        known = {50.0: waits.p50, 99.0: waits.p99, 100.0: waits.max}
        points = sorted({**{float(k): v for k, v in waits.percentiles.items()}, **known}.items())
        x, y = [percent for percent, _ in points], [each / unit.size for _, each in points]
        tips = [f"{p:g}% wait at most {figures.duration(each)}" for p, each in points]
        lines.append(Line(label, x, y, tips, "points"))
    y_axis = charts.spanning(f"wait for an item ({unit.name})", [y for e in lines for y in e.y])
    # A little past the last point, so that all of it shows.
    return Panel(name, Axis("share of items (%)", end=102), y_axis, lines)


def _readings(name: str, series: Series, size: float = 1, suffix: str = "") -> Line:
    values = [value / size for value in series.values]
    tips = [
        f"{figures.count(value)}{suffix} at {seconds:.3g} s"
        for seconds, value in zip(series.seconds, values, strict=True)
    ]
    return Line(name, series.seconds, values, tips, "line" if len(values) > 1 else "points")
