"""A run on a cluster: the total, who lags, and where more nodes stop helping."""

from collections.abc import Iterator

from rich.console import Console
from rich.table import Table
from rich.text import Text

from feedrate.model.cluster import FED_UTILISATION, Cluster, Curve, CurvePoint, Spread
from feedrate.model.result import Estimate, Result
from feedrate.report import figures

# The slowest are shown, so that the report fits one screen.
NODES_SHOWN = 8
_ID_CHARACTERS = 8


def draw(console: Console, cluster: Cluster, results: list[Result]) -> None:
    spreads = {spread.name: spread for spread in cluster.spreads}
    rated = [result for result in results if result.name in spreads]
    if not rated:
        for result in results:
            why = f": {result.reason}" if result.status == "skipped" else "."
            console.print(Text(figures.plain(f"{result.name} {result.status}{why}"), "bold"))
        return
    largest = max(rated, key=lambda result: (len(spreads[result.name].ranks), result.best))
    spread = spreads[largest.name]
    if len(results) == 1:
        name = f"   {figures.line(largest.name)}"
        console.print(Text.assemble((_total(largest, spread), "bold"), name), soft_wrap=True)
    for line in conclusions(cluster):
        console.print(Text(figures.line(line), "bold"))
    if len(results) > 1:
        console.print()
        console.print(_cases(cluster, results, spreads))
        console.print(Text(f"\n{figures.line(largest.name)}: {_total(largest, spread)}"))
    for line in about_ranks(largest, spread):
        console.print(Text(line))
    console.print()
    console.print(_nodes(cluster, spread))
    if len(spread.nodes) > NODES_SHOWN:
        hidden = len(spread.nodes) - NODES_SHOWN
        console.print(Text(f"  And {hidden:,} faster nodes, which the run file lists.", "dim"))
    console.print(Text(f"  {_method(cluster, largest, spread)}", "dim"))


def conclusions(cluster: Cluster) -> Iterator[str]:
    for curve in cluster.curves:
        prefix = f"{curve.name}: " if len(cluster.curves) > 1 else ""
        yield from (prefix + line for line in (_scaling(curve), _accelerators(curve)) if line)


def about_ranks(result: Result, spread: Spread) -> Iterator[str]:
    assert result.rate is not None
    if result.step_seconds and result.utilisation is not None:
        least = figures.share(spread.synchronous_utilisation or 0.0)
        yield (
            f"With a {figures.duration(result.step_seconds)} step, the utilisation is "
            f"{figures.share(result.utilisation)}, and {least} in step with the slowest."
        )
    if len(spread.ranks) == 1:
        return
    share = figures.share(min(spread.synchronous_rate.value / result.rate.value, 1.0))
    yield f"Synchronous training gets at most {_rate(spread.synchronous_rate)}: {share}."
    lagging = [each for each in spread.ranks if each.straggler]
    lagging.sort(key=lambda each: each.rate.value)
    named = [
        f"rank {each.rank} on {_short(each.node)} ({figures.count(each.rate.value)}/s)"
        for each in lagging[:3]
    ]
    more = f", and {len(lagging) - 3:,} more" if len(lagging) > 3 else ""
    yield f"Stragglers: {', '.join(named)}{more}." if named else "No rank is a straggler."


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
        return f"It feeds at least {_several(fed, 'accelerator')} {mark}; more were not tried."
    starved = min(point.ranks for point in curve.points if point.ranks > fed)
    seen = f"It does not feed {_several(starved, 'accelerator')} {mark}."
    if fed:
        seen = f"It feeds {_several(fed, 'accelerator')} {mark}, and not {starved}."
    if estimate == fed:
        return seen
    return (
        f"{seen} If the storage is the limit, it feeds {estimate}: unproven, until "
        f"--accelerators {estimate} passes."
    )


def _cases(cluster: Cluster, results: list[Result], spreads: dict[str, Spread]) -> Table:
    stepped = any(result.step_seconds for result in results)
    points: dict[str, CurvePoint] = {
        point.name: point for curve in cluster.curves for point in curve.points
    }
    last = "utilisation" if stepped else "efficiency"
    table = _table("case", "records/s", "95% interval", "synchronous", last)
    for result in results:
        name = Text(f"  {figures.line(result.name)}")
        if result.rate is None:
            table.add_row(name, result.status)
            continue
        spread, efficiency = spreads[result.name], points[result.name].efficiency
        table.add_row(
            name,
            *_cells(result.rate),
            figures.count(spread.synchronous_rate.value),
            figures.share(result.utilisation or 0.0) if stepped else f"{efficiency:.0%}",
        )
    return table


def _nodes(cluster: Cluster, spread: Spread) -> Table:
    hosts = {node.id: node.host for node in cluster.nodes}
    table = _table("node", "ranks", "records/s", "95% interval", "")
    for node in sorted(spread.nodes, key=lambda each: each.rate.value)[:NODES_SHOWN]:
        ranks = [each.rank for each in spread.ranks if each.node == node.node]
        table.add_row(
            Text(f"  {_short(node.node)} {figures.line(hosts.get(node.node, ''))}"),
            f"{ranks[0]}-{ranks[-1]}" if len(ranks) > 1 else str(ranks[0]),
            *_cells(node.rate),
            "straggler" if node.straggler else "",
        )
    return table


def _method(cluster: Cluster, result: Result, spread: Spread) -> str:
    words = [_several(len(result.trials) // len(spread.ranks), "trial")]
    if spread.window_seconds and cluster.clock_error_seconds:
        words.append(f"common window {figures.duration(spread.window_seconds)}")
        words.append(f"aligned to {figures.duration(cluster.clock_error_seconds)}")
    if result.cache:
        words.append(f"page cache {result.cache}")
    if result.bytes_per_second:
        words.append(f"{figures.size(result.bytes_per_second)}/s")
    return ", ".join(words)


def _table(first: str, *others: str) -> Table:
    table = Table(box=None, header_style="dim", padding=(0, 1), pad_edge=False)
    table.add_column(f"  {first}", overflow="fold")
    for header in others:
        table.add_column(header, justify="right", no_wrap=True)
    return table


def _total(result: Result, spread: Spread) -> str:
    assert result.rate is not None
    unsteady = any(caveat.code == "not-steady" for caveat in result.warnings)
    size = _size(len(spread.nodes), len(spread.ranks))
    return f"{'Not steady: last at ' * unsteady}{_rate(result.rate)} on {size}"


def _rate(rate: Estimate) -> str:
    return "{} records/s ({})".format(*_cells(rate))


def _cells(rate: Estimate) -> tuple[str, str]:
    return figures.count(rate.value), figures.interval(rate.low, rate.high)


def _size(nodes: int, ranks: int) -> str:
    return _several(nodes, "node") + (f" with {ranks:,} ranks" if ranks > nodes else "")


def _several(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _short(node: str) -> str:
    return figures.line(node[:_ID_CHARACTERS])
