"""Plots of what happened within trials: the rate, the waits, memory and queues."""

from collections.abc import Iterator
from itertools import pairwise
from typing import TypeVar

from feedrate.model import figures
from feedrate.model.labels import labels_of
from feedrate.model.result import Result, Series, Trial, Waits
from feedrate.model.run import Run
from feedrate.report import kinds
from feedrate.report.html import plots, units
from feedrate.report.html.plots import Line, Plot, View

# With more, each holds so few items that the plot shows only their rounding.
_MOST_INTERVALS = 24
# More lines than this hide each other.
_MOST_TRIALS = 3
_TIME = "time since the first item was asked for (s)"

T = TypeVar("T")


def plots_of(run: Run) -> Iterator[Plot]:
    # Their trials are a few calls, which have no course.
    if kinds.kind_of(run) in ("transfer", "cores"):
        return
    delivered, _ = kinds.delivered_and_rungs(run)
    cases = [
        (label, each)
        for label, each in zip(labels_of(delivered), delivered, strict=True)
        if each.rate
    ]
    cases.sort(key=lambda case: not case[1].best)
    caption = "Of one round's slowest ranks." if run.cluster else "Of the first trials."
    caption += " A shaded start is the typical warm-up, which the sustained rate leaves out."
    yield Plot("Rate over time", caption, _drawn([_rates(*case) for case in cases]))
    waits = [(label, result.wait_seconds) for label, result in cases if result.wait_seconds]
    caption = "The wait that each share of the items did not exceed. The last point is the longest."
    yield Plot("Waits", caption, [_waits(name, group) for name, group in _in_groups(waits)])
    memory = [
        (label, series)
        for label, result in cases
        if (series := _longest(result).get("memory_bytes"))
    ]
    views = [_memory(name, group) for name, group in _in_groups(memory)]
    caption = "Of each case's longest trial, with its workers. Set-up comes before zero."
    yield Plot("Memory over time", caption, views)
    yield Plot("Queues", "Of the longest trial.", _drawn([_queues(*case) for case in cases]))


def _drawn(views: list[View]) -> list[View]:
    return [view for view in views if view.lines]


def _in_groups(cases: list[tuple[str, T]]) -> Iterator[tuple[str, list[tuple[str, T]]]]:
    """As many at a time as there are colours."""
    for start in range(0, len(cases), plots.COLOURS):
        group = cases[start : start + plots.COLOURS]
        yield f"cases {start + 1} to {start + len(group)}", group


def _longest(result: Result) -> dict[str, Series]:
    trial = max(result.trials, key=lambda each: each.seconds, default=None)
    return trial.series if trial else {}


def _shown(trials: list[Trial]) -> list[Trial]:
    """The first few, or on a cluster the slowest ranks of the first round."""
    trials = [each for each in trials if "records" in each.series and not each.round]
    if not trials or trials[0].rank is None:
        return trials[:_MOST_TRIALS]
    slowest = sorted(trials, key=lambda each: each.rate)[: plots.COLOURS]
    return sorted(slowest, key=lambda each: each.rank or 0)


def _rates(label: str, result: Result) -> View:
    assert result.rate is not None
    unit = units.of_rate(result.unit)
    trials = _shown(result.trials)
    step_seconds = max((each.seconds for each in trials), default=0.0) / _MOST_INTERVALS
    lines = [_rate_line(index, each, unit, step_seconds) for index, each in enumerate(trials)]
    if lines and trials[0].rank is None:
        ends = [0.0, max(each.trace["x"][-1] for each in lines)]
        values, tips = [unit.of(result.rate).value] * 2, [unit.words(result.rate)] * 2
        lines.append(plots.reference("sustained rate", ends, values, tips))
    warm_seconds = (result.first_item_seconds or 0.0) + (result.warmup_seconds or 0.0)
    shade = {
        "type": "rect",
        "layer": "below",
        "x0": 0,
        "x1": warm_seconds,
        "yref": "paper",
        "y0": 0,
        "y1": 1,
        "fillcolor": "shade",
        "line": {"width": 0},
    }
    note = {
        "text": f"warm-up, until {figures.duration(warm_seconds)}",
        "x": 0,
        "xanchor": "left",
        "yref": "paper",
        "y": 1,
        "yanchor": "bottom",
        "showarrow": False,
    }
    layout = {"shapes": [shade], "annotations": [note]} if warm_seconds else {}
    return View(label, plots.axis(_TIME), plots.axis(f"rate ({unit.name})"), lines, layout)


def _rate_line(index: int, trial: Trial, unit: units.Unit, step_seconds: float) -> Line:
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
    name = f"trial {index + 1}" if trial.rank is None else f"rank {trial.rank}"
    return plots.line(name, index, x, [rate for *_, rate in steps], tips, shape="vh")


def _waits(name: str, cases: list[tuple[str, Waits]]) -> View:
    unit = units.of_time(max(waits.max for _, waits in cases))
    lines, every = [], []
    for index, (label, waits) in enumerate(cases):
        known = {50.0: waits.p50, 99.0: waits.p99, 100.0: waits.max}
        points = sorted({**{float(k): v for k, v in waits.percentiles.items()}, **known}.items())
        x, y = [percent for percent, _ in points], [each / unit.size for _, each in points]
        tips = [f"{p:g}% wait at most {figures.duration(each)}" for p, each in points]
        lines.append(plots.line(label, index, x, y, tips, mode="lines+markers"))
        every += y
    y_axis = plots.spanning(f"wait for an item ({unit.name})", every)
    return View(name, plots.axis("share of items (%)", range=[0, 102]), y_axis, lines)


def _memory(name: str, cases: list[tuple[str, Series]]) -> View:
    lines = [
        _readings(label, index, series, 1e6, " MB") for index, (label, series) in enumerate(cases)
    ]
    return View(name, plots.axis(_TIME), plots.axis("memory (MB)"), lines)


def _queues(label: str, result: Result) -> View:
    queues = {name: each for name, each in _longest(result).items() if name.startswith("queue:")}
    lines = [
        _readings(name.removeprefix("queue:"), index, series, 1, "")
        for index, (name, series) in enumerate(queues.items())
    ]
    return View(label, plots.axis(_TIME), plots.axis("depth (elements)"), lines)


def _readings(name: str, index: int, series: Series, size: float, suffix: str) -> Line:
    values = [value / size for value in series.values]
    tips = [
        f"{figures.count(value)}{suffix} at {seconds:.3g} s"
        for seconds, value in zip(series.seconds, values, strict=True)
    ]
    mode = "lines" if len(values) > 1 else "markers"
    return plots.line(name, index, series.seconds, values, tips, mode=mode)
