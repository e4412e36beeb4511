"""One result in detail, or a sweep as a table."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from feedrate.model.result import Result
from feedrate.report import figures, tables, text_course
from feedrate.report import result_words as words


def draw_one(console: Console, result: Result, brief: bool) -> None:
    name = figures.line(result.name)
    if result.rate is None:
        console.print(Text(words.no_rate(result), "bold"))
        return
    console.print(Text.assemble((words.rate_of(result), "bold"), f"   {name}"), soft_wrap=True)
    if line := words.step(result):
        console.print(line)
    if brief:
        return
    grid = Table.grid(padding=(0, 3))
    grid.add_column(style="dim", no_wrap=True)
    for label, text in [
        *words.details(result),
        *text_course.rows(result, console.options.ascii_only),
    ]:
        grid.add_row(f"  {label}", Text(text))
    console.print()
    console.print(grid)


def draw_sweep(console: Console, results: list[Result]) -> None:
    console.print(Text(words.sweep_verdict(results), "bold"))
    stepped = any(result.step_seconds for result in results)
    table = tables.of_figures("case", *words.sweep_headers(stepped))
    for result in results:
        name = Text(f"{'*' if result.best else ' '} {figures.line(result.name)}")
        table.add_row(
            name, *words.sweep_cells(result, stepped), style="bold" if result.best else None
        )
    console.print()
    console.print(table)
    for note in words.sweep_notes(results):
        console.print(Text(f"  {note}", "dim"))
