"""Rates over core counts on the terminal."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from feedrate.model import figures
from feedrate.model.result import Result
from feedrate.report import cores_words as words


def draw(console: Console, results: list[Result]) -> None:
    counted = [result for result in results if "cores" in result.settings]
    table = Table(box=None, header_style="dim", padding=(0, 1, 0, 0), pad_edge=False)
    table.add_column("", overflow="fold")
    for header in words.headers(results):
        table.add_column(header, justify="right", no_wrap=True)
    for result in counted:
        is_chosen = bool(result.scaling and result.scaling.recommended)
        name = Text(f"{'*' if is_chosen else ' '} {figures.line(words.series_of(result))}")
        table.add_row(name, str(result.settings["cores"]), *words.cells(result))
    console.print(table)
    for note in words.notes_on(results):
        console.print(Text(f"  {figures.line(note)}", "dim"))
