"""A run on the terminal: the verdict first, and all of it on one screen."""

import textwrap
from typing import TextIO

from rich.console import Console
from rich.text import Text

from feedrate.model.dataset import DatasetInfo
from feedrate.model.result import Result
from feedrate.model.run import Machine, Run
from feedrate.report import figures, text_results


def draw(run: Run, file: TextIO) -> None:
    console = _console(file)
    results = run.results or []
    if len(results) == 1:
        text_results.draw_one(console, results[0])
    elif results:
        text_results.draw_sweep(console, results)
    _draw_warnings(console, run, results)
    console.print()
    if run.dataset:
        console.print(Text(_dataset_line(run.dataset), "dim"))
    console.print(Text(_machine_line(run.machine), "dim"))


def draw_failures(run: Run, file: TextIO) -> None:
    """Unwrapped, so that an editor can follow a traceback's paths."""
    for result in run.results or ():
        if result.status == "failed":
            reason = figures.plain(result.reason or "")
            file.write(f"\n{figures.line(result.name)} failed:\n{reason}\n")


def _console(file: TextIO) -> Console:
    return Console(file=file, markup=False, emoji=False, highlight=False)


def _draw_warnings(console: Console, run: Run, results: list[Result]) -> None:
    notes = ["Interrupted: these are the trials that had ended."] if run.interrupted else []
    notes += run.dataset.warnings if run.dataset else []
    # In a sweep, each kind of warning is spelled out once, for the first case that has it.
    cases: dict[str, list[tuple[str, str]]] = {}
    for result in results:
        for caveat in result.warnings:
            cases.setdefault(caveat.code, []).append((result.name, caveat.message))
    for (name, message), *others in cases.values():
        also = f" Likewise {', '.join(other for other, _ in others)}." if others else ""
        notes.append(f"{name}: {message}{also}" if len(results) > 1 else message)
    if notes:
        console.print()
    for note in notes:
        first, _, rest = figures.plain(note).partition("\n")
        wrapped = textwrap.fill(f"! {first}", console.width, subsequent_indent="  ")
        console.print(Text(f"{wrapped}\n{rest}".rstrip(), "yellow"), soft_wrap=True)


def _dataset_line(dataset: DatasetInfo) -> str:
    parts = [
        dataset.format,
        "/".join(kind for kind in dataset.compression if kind != "none"),
        f"{dataset.files:,} file{'s' * (dataset.files != 1)}",
        f"{dataset.files_passed_over:,} more passed over" if dataset.files_passed_over else "",
        figures.size(dataset.disk_bytes) if dataset.disk_bytes else "",
        f"{dataset.records:,} records" if dataset.records else "",
    ]
    return figures.line(f"{dataset.path}: {', '.join(filter(None, parts))}")


def _machine_line(machine: Machine) -> str:
    cores = f"{machine.usable_cores:g} usable core{'s' * (machine.usable_cores != 1)}"
    if machine.usable_cores < machine.visible_cores:
        cores += f" of {machine.visible_cores}"
    versions = [f"{name} {each}" for name, each in machine.versions.items() if name != "feedrate"]
    return figures.line(", ".join(filter(None, [cores, machine.allocator, *versions])))
