"""A watched script: whether its steps wait, each of its loaders, and what to do next."""

from dataclasses import replace

from rich.console import Console
from rich.table import Table
from rich.text import Text

from feedrate.model import figures
from feedrate.model.result import Result
from feedrate.model.run import Run
from feedrate.report import tables, text_course, text_diagnosis, text_lines
from feedrate.report import watch_words as words

# More ranks than this are shown by their slowest.
MOST_ROWS = 10


def summary(run: Run) -> str:
    """One line, for a run that is still going on."""
    main = words.main_loader(run)
    if main is None or main.rate is None or main.stall_share is None:
        return "feedrate: no steady loader has been seen so far."
    assert main.loop is not None
    memory = f", {figures.size(main.peak_memory_bytes)}" if main.peak_memory_bytes else ""
    return (
        f"feedrate: step {main.loop.items:,}, {figures.count(main.rate.value)} records/s, "
        f"waiting {words.waiting(main)}{memory}"
    )


def draw(console: Console, run: Run) -> None:
    assert run.diagnosis is not None
    results = run.results or []
    _draw_verdict(console, run)
    _draw_loaders(console, results)
    notes = [*words.unobserved(results), *run.diagnosis.notes]
    text_diagnosis.draw_body(console, replace(run.diagnosis, notes=notes))


def draw_next_step(console: Console, run: Run) -> None:
    if line := words.next_step(run):
        console.print(f"\n{words.UNTRIED}")
        console.print(Text(f"  {figures.line(line)}", "bold"), soft_wrap=True)


def _draw_verdict(console: Console, run: Run) -> None:
    main = words.main_loader(run)
    rate = f"{figures.count(main.rate.value)} records/s" if main and main.rate else None
    text_lines.headline(console, words.verdict(run), rate)


def _draw_loaders(console: Console, results: list[Result]) -> None:
    timed = [result for result in results if result.rate]
    if len(timed) > 1:
        console.print()
        console.print(_table(timed))
    if timed and timed[0].loop and timed[0].loop.main:
        course = text_course.rows(timed[0], console.options.ascii_only)
        console.print()
        console.print(tables.of_labels([*words.details(timed[0], timed), *course]))


def _table(results: list[Result]) -> Table:
    table = tables.of_figures("loader", *words.HEADERS)
    main, *others = results
    others.sort(key=lambda each: -(each.stall_share or 0.0))
    for result in sorted([main, *others[: MOST_ROWS - 1]], key=lambda each: each.name):
        assert result.loop is not None
        place = result.name.removeprefix(f"{result.loop.kind} ")
        table.add_row(
            Text(f"{'*' if result.loop.main else ' '} {figures.line(place)}"),
            *words.cells(result),
        )
    if len(results) > MOST_ROWS:
        table.add_row(Text(f"  and {len(results) - MOST_ROWS} that wait less", "dim"))
    return table
