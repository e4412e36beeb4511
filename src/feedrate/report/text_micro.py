"""Times per call on the terminal."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from feedrate.model.result import Result
from feedrate.report import figures
from feedrate.report import micro_words as words


def draw(console: Console, results: list[Result]) -> None:
    table = Table(box=None, header_style="dim", padding=(0, 1), pad_edge=False)
    table.add_column("  case", overflow="fold")
    for header in words.HEADERS:
        table.add_column(header, justify="right", no_wrap=True)
    for result in results:
        table.add_row(Text(f"  {figures.line(result.name)}"), *words.cells(result))
    console.print(table)
    for result in results:
        name = figures.line(result.name)
        if result.status == "skipped":
            console.print(Text(f"  {name}: {figures.line(result.reason or '')}", "dim"))
        if result.facts.get("set_up"):
            console.print(Text(f"  {name} returns a function, and that was timed.", "dim"))
        for line in words.profiles(result):
            console.print(Text(line), soft_wrap=True)
