"""A run on the terminal: the verdict first, and all of it on one screen."""

import io
from collections.abc import Callable
from typing import Any, TextIO

from rich.console import Console
from rich.text import Text

from feedrate.model import figures
from feedrate.model.output_file import Kind
from feedrate.model.run import Run
from feedrate.report import (
    cores_words,
    kinds,
    micro_words,
    run_words,
    text_cluster,
    text_comparison,
    text_cores,
    text_dataset,
    text_diagnosis,
    text_ladder,
    text_lines,
    text_micro,
    text_results,
    text_trace,
    text_transfer,
    text_watch,
    transfer_words,
)

# For a stream that cannot take them. Each is as wide, so that the columns stay in line.
_IN_ASCII = str.maketrans("±…", "+~")

# Plain text has nothing else by which a later report could tell that it may replace the file.
_LAST_LINE = "\nSaved by feedrate report.\n"

KIND = Kind("text report", lambda _, tail: tail.endswith(_LAST_LINE.encode()))


def draw(run: Run, file: TextIO, **options: Any) -> None:
    console = Console(
        file=file, markup=False, emoji=False, highlight=False, force_jupyter=False, **options
    )
    # Rich would pad every row of a table, and exit the process on a broken pipe.
    with console.capture() as captured:
        _DRAWINGS[kinds.kind_of(run)](console, run)
    text = "\n".join(line.rstrip() for line in captured.get().split("\n"))
    file.write(text.translate(_IN_ASCII) if console.options.ascii_only else text)
    file.flush()


def render(run: Run) -> bytes:
    """For a file, which is the same whatever the terminal's width, or FORCE_COLOR, is."""
    file = io.StringIO()
    draw(run, file, width=80, force_terminal=False)
    draw_failures(run, file)
    return (file.getvalue() + _LAST_LINE).encode()


def draw_failures(run: Run, file: TextIO) -> None:
    """Unwrapped, so that an editor can follow a traceback's paths."""
    for result in run.results or ():
        if result.status == "failed":
            reason = figures.plain(result.reason or "")
            file.write(f"\n{figures.line(result.name)} failed:\n{reason}\n")


def _measurement(console: Console, run: Run) -> None:
    delivered, rungs = kinds.delivered_and_rungs(run)
    if len(delivered) == 1:
        text_results.draw_one(console, delivered[0], brief=bool(rungs))
    elif delivered:
        text_results.draw_sweep(console, delivered)
    if rungs:
        text_ladder.draw(console, rungs, delivered)
    _draw_warnings(console, run)
    console.print()
    if run.dataset:
        text_dataset.draw_summary(console, run.dataset, "dim")
    _draw_machine(console, run)


def _cluster(console: Console, run: Run) -> None:
    assert run.cluster is not None
    text_cluster.draw(console, run.cluster, run.results or [])
    _draw_warnings(console, run)
    if run.dataset:
        console.print()
        text_dataset.draw_summary(console, run.dataset, "dim")


def _diagnosis(console: Console, run: Run) -> None:
    assert run.diagnosis is not None
    text_diagnosis.draw(console, run.diagnosis, run.results[0] if run.results else None)
    _draw_warnings(console, run)
    _draw_machine(console, run, "\n")


def _watch(console: Console, run: Run) -> None:
    text_watch.draw(console, run)
    _draw_warnings(console, run)
    text_watch.draw_next_step(console, run)


def _comparison(console: Console, run: Run) -> None:
    assert run.compared is not None
    text_comparison.draw(console, run.comparisons or [], run.compared, run.results or [])
    _draw_warnings(console, run)
    _draw_machine(console, run, "\n")


def _transfer(console: Console, run: Run) -> None:
    text_transfer.draw(console, run.results or [])
    _draw_warnings(console, run)
    _draw_machine(console, run, "\n")
    _draw_conclusion(console, transfer_words.conclusion(run))


def _runtime(console: Console, run: Run) -> None:
    """A table first, and the conclusion last."""
    is_micro = kinds.kind_of(run) == "micro"
    table, words = (text_micro, micro_words) if is_micro else (text_cores, cores_words)
    table.draw(console, run.results or [])
    text_lines.wrapped(console, run_words.machine(run.machine), "dim", "  ")
    _draw_warnings(console, run)
    console.print()
    _draw_conclusion(console, words.conclusion(run.results or []))


def _trace(console: Console, run: Run) -> None:
    assert run.trace is not None
    text_trace.draw(console, run.trace)
    _draw_warnings(console, run)


def _dataset(console: Console, run: Run) -> None:
    assert run.dataset is not None
    text_dataset.draw_fields(console, run.dataset)
    _draw_warnings(console, run)


_DRAWINGS: dict[kinds.Kind, Callable[[Console, Run], None]] = {
    "measurement": _measurement,
    "cluster": _cluster,
    "diagnosis": _diagnosis,
    "watch": _watch,
    "comparison": _comparison,
    "transfer": _transfer,
    "micro": _runtime,
    "cores": _runtime,
    "trace": _trace,
    "dataset": _dataset,
}


def _draw_warnings(console: Console, run: Run) -> None:
    if notes := run_words.warnings(run):
        console.print()
    for note in notes:
        first, _, rest = figures.plain(note).partition("\n")
        wrapped = figures.wrapped(first, console.width, "  ", "! ")
        console.print(Text(f"{wrapped}\n{rest}".rstrip(), "yellow"), soft_wrap=True)


def _draw_machine(console: Console, run: Run, before: str = "") -> None:
    console.print(Text(before + run_words.machine(run.machine), "dim"))


def _draw_conclusion(console: Console, lines: list[str]) -> None:
    for line in lines:
        # Indented lines are code, which has to survive being copied.
        console.print(Text(figures.line(line), "bold"), soft_wrap=line.startswith(" "))
