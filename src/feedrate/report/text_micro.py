"""Times per call on the terminal."""

from rich.console import Console
from rich.text import Text

from feedrate.model import figures
from feedrate.model.result import Result
from feedrate.report import micro_words as words
from feedrate.report import tables


def draw(console: Console, results: list[Result]) -> None:
    table = tables.of_figures("case", *words.HEADERS)
    for result in results:
        table.add_row(Text(f"  {figures.line(result.name)}"), *words.cells(result))
    console.print(table)
    for note in words.notes(results):
        console.print(Text(f"  {figures.line(note)}", "dim"))
    for result in results:
        for line in words.profiles(result):
            console.print(Text(line), soft_wrap=True)
