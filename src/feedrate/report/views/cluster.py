"""A run on a cluster: the total, who lags, and where more nodes stop helping."""

from collections.abc import Iterator
from dataclasses import replace

from feedrate.model import figures
from feedrate.model.cluster import FED_UTILISATION, Cluster, Curve, NodeRate, RankRate, Spread
from feedrate.model.figures import counted
from feedrate.model.result import Result
from feedrate.model.run import Run
from feedrate.report import charts
from feedrate.report.charts import Axis, Bar, BarChart, Chart, Line, Panel, Plot
from feedrate.report.document import Document, Row, Table, columns, present
from feedrate.report.views import cases, context, course

# Of Ray's id for a node, which is enough to tell them apart.
_ID_CHARACTERS = 8
# The slowest are shown: on a screen, in a sentence, and in a chart.
_MOST_NODES = 8
_MOST_STRAGGLERS = 3
_MOST_BARS = 32
_RECORDS = charts.rate_unit("records")


def document(run: Run) -> Document:
    cluster, results = run.cluster, run.results or []
    assert cluster is not None
    return replace(
        _answer(cluster, results),
        warnings=cases.warnings(results),
        charts=lambda: _charts(cluster, results),
        footer=[context.dataset_line(run.dataset)] if run.dataset else [],
    )


def _answer(cluster: Cluster, results: list[Result]) -> Document:
    shown = _largest_case(cluster, results)
    table = replace(_cases(cluster, results), is_detail=shown is None or len(results) == 1)
    if shown is None:
        headline, *others = [cases.no_rate(result) for result in results] or [cases.NO_RATES]
        return Document(headline=headline, conclusions=others, tables=[table])
    largest, spread = shown
    total = f"{cases.rate_of(largest)} on {_size(len(spread.nodes), len(spread.ranks))}"
    method = _method(cluster, largest, spread)
    if len(results) > 1:
        # The question was how they scale.
        headline, *others = *_conclusions(cluster), f"{largest.name}: {total}"
        method = f"{largest.name}: {method}"
    else:
        headline, *others = total, *_conclusions(cluster)
    return Document(
        headline=headline,
        subject=largest.name if len(results) == 1 else "",
        conclusions=others,
        remarks=list(_about_ranks(largest, spread)),
        tables=[table, _nodes(cluster, spread, method)],
    )


def _largest_case(cluster: Cluster, results: list[Result]) -> tuple[Result, Spread] | None:
    """The one whose nodes and ranks are shown."""
    spreads = {spread.name: spread for spread in cluster.spreads}
    rated = [(each, spreads[each.name]) for each in results if each.rate and each.name in spreads]
    return max(rated, key=lambda pair: (len(pair[1].ranks), pair[0].best), default=None)


def _conclusions(cluster: Cluster) -> Iterator[str]:
    for curve in cluster.curves:
        prefix = f"{curve.name}: " if len(cluster.curves) > 1 else ""
        yield from (prefix + line for line in present(_scaling(curve), _accelerators(curve)))


def _scaling(curve: Curve) -> str | None:
    first, last = curve.points[0], curve.points[-1]
    if curve.knee and curve.plateau_rate:
        already = "already " if curve.knee == first else ""
        return (
            f"The total levels off at {figures.count(curve.plateau_rate)} records/s, {already}"
            f"from {_size(curve.knee.nodes, curve.knee.ranks)}: the limit of something shared, "
            "such as the storage."
        )
    if first == last:
        return None
    return (
        f"The total was not seen to level off: {_size(last.nodes, last.ranks)} gave "
        f"{last.rate.value / first.rate.value:.2f}x the rate of {_size(first.nodes, first.ranks)}."
    )


def _accelerators(curve: Curve) -> str | None:
    fed, estimate = curve.accelerators_fed, curve.accelerators_estimate
    if fed is None:
        return None
    mark = f"at {FED_UTILISATION:.0%}"
    if estimate is None:
        return f"It feeds at least {counted(fed, 'accelerator')} {mark}; more were not tried."
    starved = min(point.ranks for point in curve.points if point.ranks > fed)
    seen = f"It does not feed {counted(starved, 'accelerator')} {mark}."
    if fed:
        seen = f"It feeds {counted(fed, 'accelerator')} {mark}, and not {starved}."
    if estimate == fed:
        return seen
    return (
        f"{seen} If the storage is the limit, it feeds {estimate}: unproven, until "
        f"--accelerators {estimate} passes."
    )


def _about_ranks(result: Result, spread: Spread) -> Iterator[str]:
    assert result.rate is not None
    if result.step_seconds and result.utilisation is not None:
        least = spread.synchronous_utilisation
        in_step = "" if least is None else f", and {figures.share(least)} in step with the slowest"
        yield (
            f"With a {figures.duration(result.step_seconds)} step, the utilisation is "
            f"{figures.share(result.utilisation)}{in_step}."
        )
    if len(spread.ranks) == 1:
        return
    share = figures.share(min(spread.synchronous_rate.value / result.rate.value, 1.0))
    rate = _RECORDS.words(spread.synchronous_rate)
    yield f"Synchronous training gets at most {rate}: {share} of the total."
    lagging = [each for each in spread.ranks if each.straggler]
    lagging.sort(key=lambda each: each.rate.value)
    named = [
        f"rank {each.rank} on {_short(each.node)} ({figures.count(each.rate.value)}/s)"
        for each in lagging[:_MOST_STRAGGLERS]
    ]
    more = f", and {len(lagging) - len(named):,} more" if len(lagging) > len(named) else ""
    yield f"Stragglers: {', '.join(named)}{more}." if named else "No rank is a straggler."


def _cases(cluster: Cluster, results: list[Result]) -> Table:
    stepped = any(result.step_seconds for result in results)
    spreads = {spread.name: spread for spread in cluster.spreads}
    points = {point.name: point for curve in cluster.curves for point in curve.points}

    def cells(result: Result) -> list[str]:
        if result.rate is None:
            return [result.status]
        return [
            figures.count(result.rate.value),
            cases.bounds(result),
            figures.count(spreads[result.name].synchronous_rate.value),
            figures.or_dash(result.utilisation, figures.share)
            if stepped
            else f"{points[result.name].efficiency:.0%}",
        ]

    last = "utilisation" if stepped else "efficiency"
    headers = columns("case", "records/s", "95% interval", "synchronous", last)
    rows = [Row([result.name, *cells(result)]) for result in results]
    return Table("Cases", headers, rows, cases.skipped(results))


def _nodes(cluster: Cluster, spread: Spread, method: str) -> Table:
    """The slowest first."""
    hosts = {node.id: node.host for node in cluster.nodes}
    rows = []
    for index, node in enumerate(sorted(spread.nodes, key=lambda each: each.rate.value)):
        ranks = [each.rank for each in spread.ranks if each.node == node.node]
        cells = [
            f"{_short(node.node)} {hosts.get(node.node, '')}",
            f"{ranks[0]}-{ranks[-1]}" if len(ranks) > 1 else str(ranks[0]),
            figures.count(node.rate.value),
            figures.interval(node.rate.low, node.rate.high),
            "straggler" * node.straggler,
        ]
        rows.append(Row(cells, is_detail=index >= _MOST_NODES))
    return Table(
        "Nodes",
        columns("node", "ranks", "records/s", "95% interval", ""),
        rows,
        [method],
        left_out=f"And {len(rows) - _MOST_NODES:,} faster nodes, which the run file lists.",
    )


def _method(cluster: Cluster, result: Result, spread: Spread) -> str:
    words = [counted(len(result.trials) // len(spread.ranks), "trial")]
    if spread.window_seconds and cluster.clock_error_seconds:
        words.append(f"common window {figures.duration(spread.window_seconds)}")
        words.append(f"aligned to {figures.duration(cluster.clock_error_seconds)}")
    if result.covered_seconds and not result.epoch_records:
        words.append(f"covering {figures.duration(result.covered_seconds)} of an epoch")
    if result.cache:
        words.append(f"page cache {result.cache}")
    if result.bytes_per_second:
        words.append(f"{figures.size(result.bytes_per_second)}/s")
    return ", ".join(words)


def _charts(cluster: Cluster, results: list[Result]) -> Iterator[Chart]:
    yield from cases.rate_charts(results)
    if shown := _largest_case(cluster, results):
        yield from _members(cluster, *shown)
    panels = [_against_ideal(curve) for curve in cluster.curves if len(curve.points) > 1]
    caption = f"Ideally every rank is as fast as those of the first point. {charts.WHISKERS}"
    yield Plot("Scaling over the cluster", caption, panels)
    yield from course.plots(results, "one round's slowest ranks")


def _members(cluster: Cluster, result: Result, spread: Spread) -> Iterator[BarChart]:
    unit, hosts = charts.rate_unit(result.unit), {node.id: node.host for node in cluster.nodes}
    groups: dict[str, list[tuple[str, NodeRate | RankRate]]] = {
        "Nodes": [(f"node {_short(each.node)}", each) for each in spread.nodes],
        "Ranks": [(f"rank {each.rank}", each) for each in spread.ranks],
    }
    for title, members in groups.items():
        bars = [
            Bar(
                label + " (straggler)" * each.straggler,
                each.rate,
                unit.words(each.rate),
                f"On {hosts.get(each.node, '')}, node {_short(each.node)}.",
                charts.RED if each.straggler else charts.BLUE,
            )
            for label, each in members
        ]
        caption = f"Of {result.name}."
        if len(bars) > _MOST_BARS:
            caption = f"The slowest {_MOST_BARS} of {len(bars):,}. {caption}"
            bars = sorted(bars, key=lambda bar: bar.extent.value)[:_MOST_BARS]
        yield BarChart(title, f"sustained rate ({unit.name})", bars, caption)


def _against_ideal(curve: Curve) -> Panel:
    first, ranks = curve.points[0], [point.ranks for point in curve.points]
    tips = [
        f"{each.name}: {_RECORDS.words(each.rate)}, {each.efficiency:.0%} efficient"
        for each in curve.points
    ]
    measured = charts.with_whiskers("measured", ranks, [each.rate for each in curve.points], tips)
    rates = [first.rate.value * count / first.ranks for count in ranks]
    tips = [f"{figures.count(rate)} {_RECORDS.name}" for rate in rates]
    ideal = Line("ideal", ranks, rates, tips, "reference")
    x, y = Axis("ranks", "linear", ranks), Axis(f"total rate ({_RECORDS.name})")
    return Panel(curve.name, x, y, [measured, ideal])


def _size(nodes: int, ranks: int) -> str:
    return counted(nodes, "node") + (f" with {ranks:,} ranks" if ranks > nodes else "")


def _short(node: str) -> str:
    return node[:_ID_CHARACTERS]
