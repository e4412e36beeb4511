"""A run on a cluster: the total, who lags, and where more nodes stop helping."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from feedrate.model import figures
from feedrate.model.cluster import Cluster
from feedrate.model.result import Result
from feedrate.report import cluster_words as words
from feedrate.report import result_words, tables, text_lines

# The slowest are shown, so that the report fits one screen.
NODES_SHOWN = 8


def draw(console: Console, cluster: Cluster, results: list[Result]) -> None:
    shown = words.largest_case(cluster, results)
    if shown is None:
        for result in results:
            console.print(Text(result_words.no_rate(result), "bold"))
        return
    largest, spread = shown
    if len(results) == 1:
        text_lines.headline(console, words.total(largest, spread), figures.line(largest.name))
    for line in words.conclusions(cluster):
        console.print(Text(figures.line(line), "bold"))
    if len(results) > 1:
        console.print()
        console.print(_table(*words.cases(cluster, results)))
        for note in result_words.skipped(results):
            console.print(Text(f"  {note}", "dim"))
        console.print(Text(f"\n{figures.line(largest.name)}: {words.total(largest, spread)}"))
    for line in words.about_ranks(largest, spread):
        console.print(Text(line))
    console.print()
    console.print(_table(words.NODE_HEADERS, words.nodes(cluster, spread)[:NODES_SHOWN]))
    if len(spread.nodes) > NODES_SHOWN:
        hidden = len(spread.nodes) - NODES_SHOWN
        console.print(Text(f"  And {hidden:,} faster nodes, which the run file lists.", "dim"))
    console.print(Text(f"  {words.method(cluster, largest, spread)}", "dim"))


def _table(headers: Sequence[str], rows: list[list[str]]) -> Table:
    table = tables.of_figures(*headers)
    for name, *cells in rows:
        table.add_row(Text(f"  {figures.line(name)}"), *cells)
    return table
