"""A sweep over core counts: the setting to use, and each count's rate and speed-up."""

import math
from collections import defaultdict
from collections.abc import Iterator

from feedrate.microbench.cores.speedups import WORTHWHILE_GAIN, cores_of
from feedrate.model import figures
from feedrate.model.figures import or_dash
from feedrate.model.result import Estimate, Result
from feedrate.model.rows import name_without
from feedrate.model.run import Run
from feedrate.report import charts
from feedrate.report.charts import Axis, Line, Panel, Plot
from feedrate.report.document import Code, Document, Entry, Row, Table, columns
from feedrate.report.views import cases, context
from feedrate.timing.intervals import half_width_share


def document(run: Run) -> Document:
    results = run.results or []
    headline, *others = conclusions(results) or [cases.NO_RATES]
    assert isinstance(headline, str)
    return Document(
        headline=headline,
        conclusions=others,
        warnings=cases.warnings(results, counted=["wide-interval"]),
        tables=[_table(results)],
        charts=lambda: [
            *cases.rate_charts(results),
            Plot("Scaling over cores", charts.WHISKERS, list(_against_ideal(results))),
        ],
        footer=[context.machine_line(run.machine)],
    )


def conclusions(results: list[Result]) -> list[str | Entry]:
    found: list[str | Entry] = []
    for result in filter(_is_recommended, results):
        framework = result.settings["framework"]
        rivals = [each for each in results if each.rate and each.settings["framework"] == framework]
        if len(set(map(cores_of, rivals))) > 1:
            found += _advice(result, rivals)
    if any(result.status == "ok" and result.rate is None for result in results):
        found.append("Products of constants are not computed. Feed the inputs: --no-const-fold")
    counts = {cores_of(result) for result in results if result.rate}
    if counts and not found:
        why = "One count shows no scaling" if len(counts) == 1 else "No count is a usable one"
        found.append(f"{why}. For the setting to use, give no counts: feedrate cores")
    return found


def _advice(result: Result, rivals: list[Result]) -> list[str | Entry]:
    assert result.scaling is not None
    name, count = _series(result), cores_of(result)
    base, speedup = result.scaling.base_cores, result.scaling.speedup
    if count != base:
        verdict, is_proven = f"{name}: {count} cores, {speedup.value:.1f}x", (speedup.low or 0) > 1
    elif any(cases.has_warning(each, "past-usable-cores") and _gains(each) for each in rivals):
        return [f"{name}: more cores help, but only counts past the usable ones showed it."]
    else:
        verdict = f"{name}: no real gain past {figures.counted(base, 'core')}"
        larger = [each.scaling.speedup for each in rivals if each.scaling and cores_of(each) > base]
        is_proven = all((each.high or math.inf) <= WORTHWHILE_GAIN for each in larger)
    was_busy = any(cases.has_warning(each, "busy-machine") for each in rivals)
    verdict += "." if is_proven and not was_busy else ", unproven."
    return [verdict, Entry("Use", Code(str(result.facts["setting"]).splitlines()))]


def _is_recommended(result: Result) -> bool:
    return bool(result.scaling and result.scaling.recommended)


def _gains(result: Result) -> bool:
    return bool(result.scaling and (result.scaling.speedup.low or 0) > WORTHWHILE_GAIN)


def _series(result: Result) -> str:
    return name_without(result, "cores")


def _table(results: list[Result]) -> Table:
    unit = charts.rate_unit("flops" if any(each.unit == "flops" for each in results) else "calls")
    headers = columns(
        "case", "cores", unit.name, "+-", "wall/call", "CPU/call", "busy", "speed-up", "efficiency"
    )
    rows = [
        Row([_series(each), str(cores_of(each)), *_cells(each)], "use this" * _is_recommended(each))
        for each in results
        if "cores" in each.settings
    ]
    # The last of each series has the most products.
    placed = {_series(each): each.facts["placement"] for each in results if _is_spread(each)}
    notes = [f"{series} placed products: {placement}." for series, placement in placed.items()]
    notes += [f"{each.name}: {each.reason}" for each in results if each.status == "skipped"]
    return Table("Cases", headers, rows, notes)


def _is_spread(result: Result) -> bool:
    followers = str(result.settings.get("follow")).split("+")
    return "devs" in followers and bool(result.facts.get("placement"))


def _cells(result: Result) -> list[str]:
    rate, scaling = result.rate, result.scaling
    if rate is None or scaling is None:
        return ["folded" if result.status == "ok" else result.status]
    return [
        figures.count(charts.rate_unit(result.unit).of(rate).value),
        "-" if rate.low is None else f"{half_width_share(rate):.0%}",
        figures.duration(scaling.wall_seconds),
        or_dash(scaling.cpu_seconds, figures.duration),
        or_dash(result.busy_cores, "{:.2f}".format),
        f"{scaling.speedup.value:.2f}x",
        f"{scaling.efficiency:.0%}",
    ]


def _against_ideal(results: list[Result]) -> Iterator[Panel]:
    """A panel for each count that speed-ups are counted from, as each has its own ideal."""
    panels: dict[int, dict[str, dict[int, Estimate]]] = defaultdict(lambda: defaultdict(dict))
    for result in results:
        if scaling := result.scaling:
            panels[scaling.base_cores][_series(result)][cores_of(result)] = scaling.speedup
    for base, curves in panels.items():
        counts = sorted({count for curve in curves.values() for count in curve})
        if len(counts) > 1:
            lines = [_speedups(name, curve) for name, curve in curves.items()]
            ideal = [count / base for count in counts]
            lines.append(
                Line("ideal", counts, ideal, [f"{each:g}x" for each in ideal], "reference")
            )
            name = f"over {figures.counted(base, 'core')}"
            yield Panel(name, Axis("cores", "linear", counts), Axis(f"speed-up {name} (x)"), lines)


def _speedups(name: str, curve: dict[int, Estimate]) -> Line:
    counts = sorted(curve)
    tips = [f"on {count}: {charts.Unit('times').words(curve[count])}" for count in counts]
    return charts.with_whiskers(name, counts, [curve[count] for count in counts], tips)
