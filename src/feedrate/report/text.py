"""A run on the terminal: the verdict first, and all of it on one screen."""

import textwrap
from typing import TextIO

from msgspec.structs import replace
from rich.console import Console
from rich.text import Text

from feedrate.model.result import Result
from feedrate.model.run import Machine, Run
from feedrate.report import (
    figures,
    text_cluster,
    text_comparison,
    text_cores,
    text_dataset,
    text_diagnosis,
    text_ladder,
    text_micro,
    text_results,
    text_trace,
    text_transfer,
    text_transfer_advice,
    text_watch,
)

# A table first, and the conclusion last.
_RUNTIME = {"cores": text_cores, "micro": text_micro}


def draw(run: Run, file: TextIO) -> None:
    console = _console(file)
    if run.results is None and run.trace:
        text_trace.draw(console, run.trace)
        _draw_warnings(console, run, [])
        return
    if run.results is None and run.dataset:
        text_dataset.draw_fields(console, run.dataset)
        _draw_warnings(console, run, [])
        return
    results = run.results or []
    if run.command[1:2] == ["watch"] or (results and results[0].loop):
        text_watch.draw(console, run)
        _draw_warnings(console, replace(run, interrupted=False), text_watch.warned(results))
        text_watch.draw_next_step(console, run)
        return
    if run.diagnosis:
        text_diagnosis.draw(console, run.diagnosis, results[0] if results else None)
        _draw_warnings(console, run, results[:1], in_table=("wide-interval", "busy-machine"))
        console.print(Text(f"\n{_machine_line(run.machine)}", "dim"))
        return
    if run.cluster:
        text_cluster.draw(console, run.cluster, results)
        _draw_warnings(console, run, results)
        if run.dataset:
            console.print(Text(f"\n{text_dataset.summary(run.dataset)}", "dim"), soft_wrap=True)
        return
    if run.compared:
        text_comparison.draw(console, run.comparisons or [], run.compared, results)
        _draw_warnings(console, run, results if run.compared.paired else [])
        console.print(Text(f"\n{_machine_line(run.machine)}", "dim"))
        return
    if run.command[1:2] == ["transfer"]:
        _draw_transfers(console, run)
        return
    if drawing := _RUNTIME.get(" ".join(run.command[1:2])):
        drawing.draw(console, results)
        console.print(Text(f"  {_machine_line(run.machine)}", "dim"), soft_wrap=True)
        _draw_warnings(console, run, results, in_table=("wide-interval",))
        console.print()
        for line in drawing.conclusion(results):
            # Indented lines are code, which has to survive being copied.
            console.print(Text(figures.line(line), "bold"), soft_wrap=line.startswith(" "))
        return
    delivered = [result for result in results if not result.is_rung]
    rungs = [result for result in results if result.is_rung]
    if not delivered:
        delivered, rungs = rungs, []
    if len(delivered) == 1:
        text_results.draw_one(console, delivered[0], brief=bool(rungs))
    elif delivered:
        text_results.draw_sweep(console, delivered)
    if rungs:
        text_ladder.draw(console, rungs, delivered)
    _draw_warnings(console, run, results)
    console.print()
    if run.dataset:
        console.print(Text(text_dataset.summary(run.dataset), "dim"), soft_wrap=True)
    console.print(Text(_machine_line(run.machine), "dim"))


def draw_failures(run: Run, file: TextIO) -> None:
    """Unwrapped, so that an editor can follow a traceback's paths."""
    for result in run.results or ():
        if result.status == "failed":
            reason = figures.plain(result.reason or "")
            file.write(f"\n{figures.line(result.name)} failed:\n{reason}\n")


def _draw_transfers(console: Console, run: Run) -> None:
    results = run.results or []
    text_transfer.draw(console, results)
    _draw_warnings(console, run, text_transfer.with_unshown_warnings(results))
    console.print(Text(f"\n{_machine_line(run.machine)}", "dim"))
    for line in text_transfer_advice.conclusion(run):
        console.print(Text(figures.line(line), "bold"), soft_wrap=line.startswith(" "))


def _console(file: TextIO) -> Console:
    return Console(file=file, markup=False, emoji=False, highlight=False)


def _draw_warnings(
    console: Console, run: Run, results: list[Result], in_table: tuple[str, ...] = ()
) -> None:
    """The cases with a warning that is `in_table` can be seen there, and are only counted."""
    notes = ["Interrupted: these are the trials that had ended."] if run.interrupted else []
    notes += run.dataset.warnings if run.dataset else []
    notes += text_comparison.warnings(run.comparisons or [])
    notes += run.trace.notes if run.trace else []
    # In a sweep, each kind of warning is spelled out once, for the first case that has it.
    cases: dict[str, list[tuple[str, str]]] = {}
    for result in results:
        for caveat in result.warnings:
            cases.setdefault(caveat.code, []).append((result.name, caveat.message))
    for code, ((name, message), *others) in cases.items():
        if others and code in in_table:
            notes.append(f"{len(others) + 1} cases: {message}")
            continue
        also = f" Likewise: {'; '.join(other for other, _ in others)}." if others else ""
        notes.append(f"{name}: {message}{also}" if len(results) > 1 else message)
    if notes:
        console.print()
    for note in notes:
        first, _, rest = figures.plain(note).partition("\n")
        wrapped = textwrap.fill(f"! {first}", console.width, subsequent_indent="  ")
        console.print(Text(f"{wrapped}\n{rest}".rstrip(), "yellow"), soft_wrap=True)


def _machine_line(machine: Machine) -> str:
    cores = f"{machine.usable_cores:g} usable core{'s' * (machine.usable_cores != 1)}"
    if machine.usable_cores < machine.visible_cores:
        cores += f" of {machine.visible_cores}"
    versions = [f"{name} {each}" for name, each in machine.versions.items() if name != "feedrate"]
    return figures.line(", ".join(filter(None, [cores, machine.allocator, *versions])))
