"""The ladder on the terminal: how much each kind of work adds to the cost of a record."""

from rich.console import Console
from rich.text import Text

from feedrate.model import figures
from feedrate.model.result import Result
from feedrate.report import ladder_words as words
from feedrate.report import tables


def draw(console: Console, rungs: list[Result], delivered: list[Result]) -> None:
    steps = words.steps_of(rungs, delivered)
    console.print()
    if verdict := words.verdict(steps):
        console.print(Text(verdict, "bold"))
    table = tables.of_figures("rung", *words.HEADERS)
    for name, *cells in words.rows(steps):
        table.add_row(Text(f"  {figures.line(name)}"), *cells)
    console.print(table)
    for line in words.notes(steps):
        console.print(f"  {line}")
