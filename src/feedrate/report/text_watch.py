"""A watched script: whether its steps wait, each of its loaders, and what to do next."""

import shlex

from msgspec.structs import replace
from rich.console import Console
from rich.table import Table
from rich.text import Text

from feedrate.model.result import Result
from feedrate.model.run import Run
from feedrate.report import figures, text_course, text_diagnosis

# More ranks than this are shown by their slowest.
MOST_ROWS = 10


def summary(run: Run) -> str:
    """One line, for a run that is still going on."""
    main = _main(run)
    if main is None or main.rate is None or main.stall_share is None:
        return "feedrate: no steady loader has been seen so far."
    assert main.loop is not None
    memory = f", {figures.size(main.peak_memory_bytes)}" if main.peak_memory_bytes else ""
    return (
        f"feedrate: step {main.loop.items:,}, {figures.count(main.rate.value)} records/s, "
        f"waiting {_waiting(main)}{memory}"
    )


def draw(console: Console, run: Run) -> None:
    assert run.diagnosis is not None
    results = run.results or []
    _draw_verdict(console, run)
    _draw_loaders(console, results)
    notes = [*_unobserved(results), *run.diagnosis.notes]
    text_diagnosis.draw_body(console, replace(run.diagnosis, notes=notes))


def warned(results: list[Result]) -> list[Result]:
    """The main loader, and any other that may be stuck. The run file has every warning."""
    stuck = (each for each in results[1:] if "still-waiting" in {w.code for w in each.warnings})
    return [*results[:1], *stuck]


def draw_next_step(console: Console, run: Run) -> None:
    if run.diagnosis is None or run.command[1] != "watch":
        return
    if run.diagnosis.verdict != "input-bound" and not run.diagnosis.findings:
        return
    line = "feedrate.diagnose(loader, step_time=...)"
    if "--" in run.command:
        line = shlex.join(["feedrate", "diagnose", *run.command[run.command.index("--") :]])
    elif run.diagnosis.step_seconds:
        line = line.replace("...", f"{run.diagnosis.step_seconds:.3g}")
    console.print("\nNothing here has been tried. To try fixes and prove one:")
    console.print(Text(f"  {figures.line(line)}", "bold"), soft_wrap=True)


def _draw_verdict(console: Console, run: Run) -> None:
    main = _main(run)
    if main is None or main.rate is None or run.diagnosis is None:
        console.print(Text("Not observed: no wait for input could be timed.", "bold"))
        return
    assert main.loop is not None
    verdict = "Not input-bound"
    if run.diagnosis.verdict == "input-bound":
        verdict = "May be input-bound" if main.loop.upper_bound else "Input-bound"
    step = figures.duration(main.step_seconds or 0.0)
    rate = f"{figures.count(main.rate.value)} records/s"
    headline = f"{verdict}: a {step} step waits {_waiting(main)} of the time."
    console.print(Text.assemble((headline, "bold"), f"   {rate}"))


def _draw_loaders(console: Console, results: list[Result]) -> None:
    timed = [result for result in results if result.rate]
    if len(timed) > 1:
        console.print()
        console.print(_table(timed))
    if timed and timed[0].loop and timed[0].loop.main:
        grid = Table.grid(padding=(0, 3))
        grid.add_column(style="dim", no_wrap=True)
        for label, text in _details(timed[0], timed, console.options.ascii_only):
            grid.add_row(f"  {label}", Text(figures.line(text)))
        console.print()
        console.print(grid)


def _unobserved(results: list[Result]) -> list[str]:
    """A mere look at a loader, as in `next(iter(loader))`, is not worth a line beside a verdict."""
    return [
        f"{result.name} was {result.reason}"
        for result in results
        if result.rate is None and result.loop and (result.loop.main or not _is_a_look(result))
    ]


def _main(run: Run) -> Result | None:
    return next((each for each in run.results or () if each.loop and each.loop.main), None)


def _is_a_look(result: Result) -> bool:
    return "too few" in (result.reason or "") and not result.warnings


def _waiting(result: Result) -> str:
    assert result.stall_share is not None
    bound = "at most " if result.loop and result.loop.upper_bound else ""
    return bound + figures.share(result.stall_share)


def _table(results: list[Result]) -> Table:
    table = Table(box=None, header_style="dim", padding=(0, 1), pad_edge=False)
    table.add_column("  loader", overflow="fold")
    for header in ("items", "records/s", "step", "waiting"):
        table.add_column(header, justify="right", no_wrap=True)
    main, *others = results
    others.sort(key=lambda each: -(each.stall_share or 0.0))
    for result in sorted([main, *others[: MOST_ROWS - 1]], key=lambda each: each.name):
        assert result.rate is not None
        assert result.loop is not None
        place = result.name.removeprefix(f"{result.loop.kind} ")
        table.add_row(
            Text(f"{'*' if result.loop.main else ' '} {figures.line(place)}"),
            f"{result.loop.items:,}",
            figures.count(result.rate.value),
            figures.duration(result.step_seconds or 0.0),
            _waiting(result),
        )
    if len(results) > MOST_ROWS:
        table.add_row(Text(f"  and {len(results) - MOST_ROWS} that wait less", "dim"))
    return table


def _details(main: Result, results: list[Result], ascii_only: bool) -> list[tuple[str, str]]:
    loop = main.loop
    assert loop is not None
    epochs = f"{loop.epochs:,} epoch{'s' * (loop.epochs != 1)}"
    rows = [("loader", main.name), ("items", f"{loop.items:,} in {epochs}")]
    ranks = {each.loop.rank for each in results if each.loop and each.loop.rank is not None}
    if len(ranks) > 1:
        rows.append(("slowest rank", f"rank {loop.rank} of {len(ranks)} waits longest for input"))
    if main.first_item_seconds is not None:
        warmup = f", then {figures.duration(main.warmup_seconds or 0.0)} of warm-up"
        rows.append(
            ("start-up", f"{figures.duration(main.first_item_seconds)} to the first item{warmup}")
        )
    if main.epoch_restart_seconds is not None and loop.restart_share is not None:
        each, share = (
            figures.duration(main.epoch_restart_seconds),
            figures.share(loop.restart_share),
        )
        rows.append(("epoch restart", f"{each} each, which loses a further {share} of the time"))
    if waits := main.wait_seconds:
        p50, p99, longest = map(figures.duration, (waits.p50, waits.p99, waits.max))
        rows.append(("wait", f"{p50} p50, {p99} p99, {longest} longest"))
    if memory := main.trials[0].series.get("memory_bytes"):
        first, last = figures.size(memory.values[0]), figures.size(memory.values[-1])
        peak = figures.size(main.peak_memory_bytes or 0)
        rows.append(("memory", f"{first} at first, {last} at last, {peak} at most"))
    return [*rows, *text_course.rows(main, ascii_only)]
