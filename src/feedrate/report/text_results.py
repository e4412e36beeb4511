"""One result in detail, or a sweep as a table."""

from rich.console import Console
from rich.text import Text

from feedrate.model import figures
from feedrate.model.result import Result
from feedrate.report import result_words as words
from feedrate.report import tables, text_course, text_lines


def draw_one(console: Console, result: Result, brief: bool) -> None:
    if result.rate is None:
        console.print(Text(words.no_rate(result), "bold"))
        return
    text_lines.headline(console, words.rate_of(result), figures.line(result.name))
    if line := words.step(result):
        console.print(line)
    if brief:
        return
    course = text_course.rows(result, console.options.ascii_only)
    console.print()
    console.print(tables.of_labels([*words.details(result), *course]))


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
