"""The ladder on the terminal: how much each kind of work adds to the cost of a record."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from feedrate.model.result import Result
from feedrate.report import figures
from feedrate.report import ladder_words as words


def draw(console: Console, rungs: list[Result], delivered: list[Result]) -> None:
    steps = words.steps_of(rungs, delivered)
    console.print()
    if verdict := words.verdict(steps):
        console.print(Text(verdict, "bold"))
    table = Table(box=None, header_style="dim", padding=(0, 1), pad_edge=False)
    table.add_column("  rung")
    for header in words.HEADERS:
        table.add_column(header, justify="right", no_wrap=True)
    for name, *cells in words.rows(steps):
        table.add_row(Text(f"  {figures.line(name)}"), *cells)
    console.print(table)
    if line := words.delivery(steps):
        console.print(f"  {line}")
