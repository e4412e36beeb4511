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
from feedrate.report.document import Code, Column, Document, Entry, Row, Table
from feedrate.report.views import cases, context
from feedrate.timing.intervals import half_width_share

_FOLLOWERS = {"devs": "CPU devices", "inter": "inter-op threads", "intra": "intra-op threads"}


def document(run: Run) -> Document:
    results = run.results or []
    headline, *others = conclusions(results) or [cases.NO_RATES]
    assert isinstance(headline, str)
    return Document(
        headline=headline,
        conclusions=others,
        warnings=cases.warnings(results, left_out=["wide-interval"], counted=["one-trial"]),
        tables=[_table(results)],
        charts=lambda: [
            *cases.rate_charts(results),
            Plot("Scaling over cores", charts.WHISKERS, list(_against_ideal(results))),
        ],
        footer=[context.machine_line(run.machine)],
    )


def conclusions(results: list[Result]) -> list[str | Entry]:
    advised = []
    for result in filter(_is_recommended, results):
        framework = result.settings["framework"]
        rivals = [each for each in results if each.rate and each.settings["framework"] == framework]
        if len(set(map(cores_of, rivals))) > 1:
            advised.append((result, rivals))
    found: list[str | Entry] = [_overall(advised)] if len(advised) > 1 else []
    found += [each for pair in advised for each in _advice(*pair)]
    if any(result.status == "ok" and result.rate is None for result in results):
        found.append("Products of constants are not computed. Feed the inputs: --no-const-fold")
    counts = {cores_of(result) for result in results if result.rate}
    if counts and not found:
        why = "One count shows no scaling" if len(counts) == 1 else "No count is a usable one"
        found.append(f"{why}. For the setting to use, give no counts: feedrate cores")
    return found


def _overall(advised: list[tuple[Result, list[Result]]]) -> str:
    gains = [
        result.scaling.speedup.value
        for result, rivals in advised
        if result.scaling and not _is_base(result) and _is_proven(result, rivals)
    ]
    if not gains:
        return "No framework was proven to gain from more cores."
    which = "all" if len(gains) == len(advised) else f"{len(gains)} of"
    by = " to ".join(dict.fromkeys(f"{figures.count(x)}x" for x in (min(gains), max(gains))))
    return f"More cores speed up a matrix product in {which} {len(advised)} frameworks, by {by}."


def _advice(result: Result, rivals: list[Result]) -> list[str | Entry]:
    assert result.scaling is not None
    base, speedup = result.scaling.base_cores, result.scaling.speedup
    follow = str(result.settings.get("follow") or "")
    name = _series(result).removesuffix(f" {follow}")
    if not _is_base(result):
        verdict = (
            f"{name} runs {figures.count(speedup.value)}x as fast on {cores_of(result)} cores as "
            f"on {base} ({figures.interval(speedup.low, speedup.high)})"
        )
        if follow:
            verdict += f", with {' and '.join(_FOLLOWERS.get(x, x) for x in follow.split('+'))}"
    elif any(cases.has_warning(each, "past-usable-cores") and _gains(each) for each in rivals):
        return [f"{name}: more cores help, but only counts past the usable ones showed it."]
    else:
        verdict = f"{name} gains little or nothing from more than {figures.counted(base, 'core')}"
    verdict += "." if _is_proven(result, rivals) else ", but that is unproven."
    return [verdict, Entry("Use", Code(str(result.facts["setting"]).splitlines()))]


def _is_base(result: Result) -> bool:
    return bool(result.scaling and result.scaling.base_cores == cores_of(result))


def _is_proven(result: Result, rivals: list[Result]) -> bool:
    """That it gains over the lowest count, or where it is the lowest, that no other does."""
    assert result.scaling is not None
    if any(cases.has_warning(each, "busy-machine") for each in rivals):
        return False
    if not _is_base(result):
        return (result.scaling.speedup.low or 0) > 1
    larger = [x.scaling.speedup for x in rivals if x.scaling and cores_of(x) > cores_of(result)]
    return all((each.high or math.inf) <= WORTHWHILE_GAIN for each in larger)


def _is_recommended(result: Result) -> bool:
    return bool(result.scaling and result.scaling.recommended)


def _gains(result: Result) -> bool:
    return bool(result.scaling and (result.scaling.speedup.low or 0) > WORTHWHILE_GAIN)


def _series(result: Result) -> str:
    return name_without(result, "cores")


def _table(results: list[Result]) -> Table:
    unit = charts.rate_unit("flops" if any(each.unit == "flops" for each in results) else "calls")
    shown = ("cores", unit.name, "+-", "speed-up", "95% interval", "efficiency", "busy")
    headers = [
        Column("case", "text"),
        *map(Column, shown),
        *(Column(each, is_detail=True) for each in ("wall/call", "CPU/call")),
    ]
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
        f"{figures.count(scaling.speedup.value)}x",
        "-" if _is_base(result) else figures.interval(scaling.speedup.low, scaling.speedup.high),
        f"{scaling.efficiency:.0%}",
        or_dash(result.busy_cores, "{:.2f}".format),
        figures.duration(scaling.wall_seconds),
        or_dash(scaling.cpu_seconds, figures.duration),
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
