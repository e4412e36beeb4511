"""Plots across cases: a transfer's rate against its size, and scaling against the ideal."""

from collections import defaultdict
from collections.abc import Iterator

from feedrate.model import figures
from feedrate.model.cluster import Curve
from feedrate.model.result import Estimate, Result
from feedrate.model.run import Run
from feedrate.model.transfer import MEMCPY
from feedrate.report import cores_words
from feedrate.report.html import plots, units
from feedrate.report.html.bars import WIDEST_AXIS
from feedrate.report.html.plots import Line, Plot, View

_INTERVALS = "Whiskers show the 95% interval."
_MEGABYTES = units.of_rate("bytes")


def plots_of(run: Run) -> Iterator[Plot]:
    results = run.results or []
    yield Plot("Transfer rate against size", _INTERVALS, list(_transfers(results)))
    yield Plot("Scaling over cores", _INTERVALS, list(_cores(results)))
    curves = [each for each in run.cluster.curves if len(each.points) > 1] if run.cluster else []
    caption = f"Ideally every rank is as fast as those of the first point. {_INTERVALS}"
    yield Plot("Scaling over the cluster", caption, [_cluster(curve) for curve in curves])


def _transfers(results: list[Result]) -> Iterator[View]:
    """A view for each framework and direction."""
    copies: dict[float, Estimate] = {}
    views: dict[str, dict[str, dict[float, Estimate]]] = defaultdict(lambda: defaultdict(dict))
    for result in results:
        if result.transfer and result.rate:
            given = result.settings
            path = " ".join(str(given[key]) for key in ("path", "allocator") if given.get(key))
            is_copy = result.name == MEMCPY.path
            curve = copies if is_copy else views[f"{given['framework']} {given['direction']}"][path]
            curve[result.transfer.size_bytes / 1e6] = result.rate
    for name, paths in views.items():
        sizes = sorted({size for curve in (copies, *paths.values()) for size in curve})
        if len(sizes) > 1:
            lines = [
                plots.estimates(path, index, *_by_size(curve))
                for index, (path, curve) in enumerate(paths.items())
            ]
            x, y, tips = _by_size(copies)
            lines.append(plots.reference("memcpy", x, [each.value for each in y], tips))
            x_axis = plots.axis(f"{name}: size (MB)", log=True, **plots.ticks_at(sizes))
            rates = [rate for each in lines for rate in each.trace["y"]]
            y_axis = plots.spanning("rate (MB/s)", rates)
            if y_axis["type"] == "linear":
                y_axis["range"] = [0, WIDEST_AXIS * max(rates)]
            yield View(name, x_axis, y_axis, lines)


def _by_size(curve: dict[float, Estimate]) -> tuple[list[float], list[Estimate], list[str]]:
    sizes = sorted(curve)
    tips = [f"{size:,g} MB: {_MEGABYTES.words(curve[size])}" for size in sizes]
    return sizes, [_MEGABYTES.of(curve[size]) for size in sizes], tips


def _cores(results: list[Result]) -> Iterator[View]:
    """A view for each count that speed-ups are counted from, as each has its own ideal."""
    views: dict[int, dict[str, dict[int, Estimate]]] = defaultdict(lambda: defaultdict(dict))
    for result in results:
        if scaling := result.scaling:
            series = views[scaling.base_cores][cores_words.series_of(result)]
            series[int(str(result.settings["cores"]))] = scaling.speedup
    for base, curves in views.items():
        counts = sorted({count for curve in curves.values() for count in curve})
        if len(counts) > 1:
            lines = [
                _speedups(name, index, curve) for index, (name, curve) in enumerate(curves.items())
            ]
            ideal = [count / base for count in counts]
            lines.append(plots.reference("ideal", counts, ideal, [f"{each:g}x" for each in ideal]))
            name = f"over {base} core{'s' * (base != 1)}"
            yield View(name, _counts("cores", counts), plots.axis(f"speed-up {name} (x)"), lines)


def _speedups(name: str, index: int, curve: dict[int, Estimate]) -> Line:
    counts = sorted(curve)
    tips = [f"on {count}: {units.Unit('times').words(curve[count])}" for count in counts]
    return plots.estimates(name, index, counts, [curve[count] for count in counts], tips)


def _cluster(curve: Curve) -> View:
    unit, first = units.of_rate("records"), curve.points[0]
    ranks = [point.ranks for point in curve.points]
    tips = [
        f"{each.name}: {unit.words(each.rate)}, {each.efficiency:.0%} efficient"
        for each in curve.points
    ]
    ideal = [first.rate.value * count / first.ranks for count in ranks]
    lines = [
        plots.estimates("measured", 0, ranks, [point.rate for point in curve.points], tips),
        plots.reference("ideal", ranks, ideal, [f"{figures.count(r)} {unit.name}" for r in ideal]),
    ]
    return View(curve.name, _counts("ranks", ranks), plots.axis(f"total rate ({unit.name})"), lines)


def _counts(title: str, counts: list[int]) -> dict[str, object]:
    return plots.axis(title, rangemode="normal", **plots.ticks_at(counts))
