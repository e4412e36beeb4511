"""A run on a cluster: the total, who lags, and where more nodes stop helping."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from feedrate.model.cluster import Cluster, CurvePoint, Spread
from feedrate.model.result import Result
from feedrate.report import cluster_words as words
from feedrate.report import figures, result_words, tables

# The slowest are shown, so that the report fits one screen.
NODES_SHOWN = 8


def draw(console: Console, cluster: Cluster, results: list[Result]) -> None:
    spreads = {spread.name: spread for spread in cluster.spreads}
    largest = words.largest_case(cluster, results)
    if largest is None:
        for result in results:
            console.print(Text(result_words.no_rate(result), "bold"))
        return
    spread = spreads[largest.name]
    if len(results) == 1:
        name = f"   {figures.line(largest.name)}"
        console.print(Text.assemble((words.total(largest, spread), "bold"), name), soft_wrap=True)
    for line in words.conclusions(cluster):
        console.print(Text(figures.line(line), "bold"))
    if len(results) > 1:
        console.print()
        console.print(_cases(cluster, results, spreads))
        console.print(Text(f"\n{figures.line(largest.name)}: {words.total(largest, spread)}"))
    for line in words.about_ranks(largest, spread):
        console.print(Text(line))
    console.print()
    console.print(_nodes(cluster, spread))
    if len(spread.nodes) > NODES_SHOWN:
        hidden = len(spread.nodes) - NODES_SHOWN
        console.print(Text(f"  And {hidden:,} faster nodes, which the run file lists.", "dim"))
    console.print(Text(f"  {words.method(cluster, largest, spread)}", "dim"))


def _cases(cluster: Cluster, results: list[Result], spreads: dict[str, Spread]) -> Table:
    stepped = any(result.step_seconds for result in results)
    points: dict[str, CurvePoint] = {
        point.name: point for curve in cluster.curves for point in curve.points
    }
    last = "utilisation" if stepped else "efficiency"
    table = tables.of_figures("case", "records/s", "95% interval", "synchronous", last)
    for result in results:
        name = Text(f"  {figures.line(result.name)}")
        if result.rate is None:
            table.add_row(name, result.status)
            continue
        spread, efficiency = spreads[result.name], points[result.name].efficiency
        table.add_row(
            name,
            *words.cells(result.rate),
            figures.count(spread.synchronous_rate.value),
            figures.share(result.utilisation or 0.0) if stepped else f"{efficiency:.0%}",
        )
    return table


def _nodes(cluster: Cluster, spread: Spread) -> Table:
    hosts = {node.id: node.host for node in cluster.nodes}
    table = tables.of_figures("node", "ranks", "records/s", "95% interval", "")
    for node in sorted(spread.nodes, key=lambda each: each.rate.value)[:NODES_SHOWN]:
        ranks = [each.rank for each in spread.ranks if each.node == node.node]
        table.add_row(
            Text(f"  {words.short(node.node)} {figures.line(hosts.get(node.node, ''))}"),
            f"{ranks[0]}-{ranks[-1]}" if len(ranks) > 1 else str(ranks[0]),
            *words.cells(node.rate),
            "straggler" if node.straggler else "",
        )
    return table
