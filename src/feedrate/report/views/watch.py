"""A watched script: whether its steps wait, each of its loaders, and what to do next."""

import shlex
from dataclasses import replace
from itertools import pairwise

from feedrate.model import figures
from feedrate.model.diagnosis import Diagnosis, verdict_of
from feedrate.model.result import Result
from feedrate.model.run import Run
from feedrate.report.document import (
    Code,
    Document,
    Listing,
    Row,
    Statement,
    Table,
    columns,
    present,
)
from feedrate.report.views import cases, course, diagnosis, wall_clock

# A screen shows more ranks than this by their slowest.
_MOST_LOADERS = 10


def document(run: Run) -> Document:
    assert run.diagnosis is not None
    results, main = run.results or [], _main_loader(run)
    timed = [result for result in results if result.rate]
    tables: list[Table | Listing] = [_loaders(timed)] if len(timed) > 1 else []
    if main and main.rate:
        tables.append(Listing("The main loader", _figures(main, timed)))
    # Of the other loaders, only one that may be stuck matters. The run file has every warning.
    stuck = [each for each in results[1:] if cases.has_warning(each, "still-waiting")]
    found = diagnosis.body(run, _headline(run.diagnosis, main), main)
    warned = [*results[:1], *stuck]
    # A run that was saved without an account of its time has only its loaders' own figures.
    if has_account := run.diagnosis.wall_clock is not None:
        found = _with_account(found, run.diagnosis, main)
        tables = [*wall_clock.tables(run.diagnosis), *(replace(t, is_detail=True) for t in tables)]
    caveats = cases.warnings(warned, left_out=["upper-bound"] * has_account)
    return replace(
        found,
        next_step=_next_step(run.diagnosis, run.command),
        warnings=[*_unobserved(results), *found.warnings, *caveats],
        tables=[*tables, *found.tables],
    )


def summary(run: Run) -> str:
    """One line, for a run that is still going on."""
    main = _main_loader(run)
    if main is None or main.rate is None or main.stall_share is None:
        return "feedrate: no steady loader has been seen so far."
    assert main.loop is not None
    found = run.diagnosis
    waiting = wall_clock.lost(found) if found and found.wall_clock else cases.waiting(main)
    memory = f", {figures.size(main.peak_memory_bytes)}" if main.peak_memory_bytes else ""
    return (
        f"feedrate: step {main.loop.items:,}, {figures.count(main.rate.value)} records/s, "
        f"waiting {waiting}{memory}"
    )


def _with_account(document: Document, found: Diagnosis, main: Result | None) -> Document:
    """The answer is the whole job's, and not its main loader's."""
    about = _about(main, found) if main and main.rate else None
    return replace(
        diagnosis.of_the_whole_job(document, found),
        headline=wall_clock.headline(found),
        remarks=present(*wall_clock.remarks(found), about, *document.remarks),
        charts=lambda: [wall_clock.chart(found), *document.charts()],
    )


def _about(main: Result, found: Diagnosis) -> str:
    assert main.loop is not None
    name = f"The main loader is {main.name}"
    if main.loop.is_in_background:
        return f"{name}."
    name += ", which evaluates. The rate is its own" * main.loop.evaluating
    if main.loop.upper_bound and not found.upper_bound:
        return f"That is the time in which the device sat idle. {name}."
    length = f" {figures.duration(main.step_seconds)}" if main.step_seconds else ""
    return f"{name}." if main.loop.evaluating else f"{name}, which feeds a{length} step."


def _main_loader(run: Run) -> Result | None:
    return next((each for each in run.results or () if each.loop and each.loop.main), None)


def _headline(found: Diagnosis, main: Result | None) -> str:
    if main is None or main.rate is None or main.stall_share is None:
        return "Not observed: no wait for input could be timed."
    assert main.loop is not None
    name = "Not input-bound"
    if found.verdict == "input-bound":
        name = "May be input-bound" if main.loop.upper_bound else "Input-bound"
    length = f" {figures.duration(main.step_seconds)}" if main.step_seconds else ""
    return f"{name}: a{length} step waits {cases.waiting(main)} of the time."


def _next_step(found: Diagnosis, command: list[str]) -> list[Statement]:
    """The command that would try fixes, if there is something to fix."""
    may_wait = verdict_of(found.stall_share) == "input-bound"
    if command[1:2] != ["watch"] or not (may_wait or found.findings):
        return []
    if "--" in command:
        own, script = command[: command.index("--")], command[command.index("--") :]
        loader = [
            word for before, word in pairwise(own) if "--loader" in (before, word.partition("=")[0])
        ]
        line = shlex.join(["feedrate", "diagnose", *loader, *script])
    else:
        step_time = f"{found.step_seconds:.3g}" if found.step_seconds else "..."
        line = f"feedrate.diagnose(loader, step_time={step_time})"
    return ["Nothing here has been tried. To try fixes and prove one:", Code([line])]


def _unobserved(results: list[Result]) -> list[str]:
    """A mere look at a loader, as in `next(iter(loader))`, is not worth a line beside a verdict."""
    return [
        f"{each.name} was {each.reason}"
        for each in results
        if each.rate is None
        and each.loop
        and (each.loop.main or each.warnings or each.unobserved != "too-few-items")
    ]


def _loaders(timed: list[Result]) -> Table:
    first, *others = timed
    others.sort(key=lambda each: -(each.stall_share or 0.0))
    rows = []
    for index, result in enumerate([first, *others]):
        assert result.rate is not None
        assert result.loop is not None
        cells = [
            result.name,
            f"{result.loop.items:,}",
            figures.count(result.rate.value),
            figures.or_dash(result.step_seconds, figures.duration),
            cases.waiting(result),
        ]
        rows.append(Row(cells, "main" * result.loop.main, is_detail=index >= _MOST_LOADERS))
    return Table(
        "Each loader, in its own loop",
        columns("loader", "items", "records/s", "step", "waiting"),
        sorted(rows, key=lambda row: row.cells[0]),
        left_out=f"And {len(timed) - _MOST_LOADERS:,} that wait less.",
    )


def _figures(main: Result, timed: list[Result]) -> list[tuple[str, str]]:
    loop = main.loop
    assert loop is not None
    items = f"{loop.items:,} in {figures.counted(loop.epochs, 'epoch')}"
    rows = [("loader", main.name), ("items", items)]
    rows.append(("waiting", f"{cases.waiting(main)} of the time in its own loop"))
    ranks = {each.loop.rank for each in timed if each.loop and each.loop.rank is not None}
    if len(ranks) > 1:
        rows.append(("slowest rank", f"rank {loop.rank} of {len(ranks)} waits longest for input"))
    if main.first_item_seconds is not None:
        start = figures.duration(main.first_item_seconds)
        if main.warmup_seconds:
            start += f", then {figures.duration(main.warmup_seconds)} of warm-up"
        rows.append(("first item", start))
    if main.epoch_restart_seconds is not None and loop.restart_share is not None:
        length = figures.duration(main.epoch_restart_seconds)
        share = figures.share(loop.restart_share)
        # Older runs left restarts out of their rate and their waiting.
        cost = f"loses a further {share} of this loop's time"
        if loop.counts_restarts:
            cost = f"is {share} of this loop's time and part of the waiting"
        rows.append(("epoch restart", f"{length} each. Its excess over a usual wait {cost}"))
    if main.wait_seconds:
        rows.append(("wait per item", cases.waits(main.wait_seconds)))
    if main.trials and (memory := main.trials[0].series.get("memory_bytes")):
        first, last = figures.size(memory.values[0]), figures.size(memory.values[-1])
        peak = figures.size(main.peak_memory_bytes or max(memory.values))
        rows.append(("memory", f"{first} at first, {last} at last, {peak} at most"))
    return [*rows, *course.sparklines(main)]
