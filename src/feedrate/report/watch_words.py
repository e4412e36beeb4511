"""What a watched script comes to, in sentences for any report."""

import shlex

from feedrate.model import figures
from feedrate.model.result import Result
from feedrate.model.run import Run
from feedrate.report import result_words
from feedrate.report.result_words import or_dash

UNTRIED = "Nothing here has been tried. To try fixes and prove one:"
HEADERS = ("items", "records/s", "step", "waiting")


def verdict(run: Run) -> str:
    main = main_loader(run)
    if main is None or main.rate is None or main.stall_share is None or run.diagnosis is None:
        return "Not observed: no wait for input could be timed."
    assert main.loop is not None
    name = "Not input-bound"
    if run.diagnosis.verdict == "input-bound":
        name = "May be input-bound" if main.loop.upper_bound else "Input-bound"
    length = f" {figures.duration(main.step_seconds)}" if main.step_seconds else ""
    return f"{name}: a{length} step waits {waiting(main)} of the time."


def next_step(run: Run) -> str | None:
    """The command that would try fixes, if there is something to fix."""
    if run.diagnosis is None or run.command[1:2] != ["watch"]:
        return None
    if run.diagnosis.verdict != "input-bound" and not run.diagnosis.findings:
        return None
    if "--" in run.command:
        return shlex.join(["feedrate", "diagnose", *run.command[run.command.index("--") :]])
    seconds = run.diagnosis.step_seconds
    return f"feedrate.diagnose(loader, step_time={f'{seconds:.3g}' if seconds else '...'})"


def warned(results: list[Result]) -> list[Result]:
    """The main loader, and any other that may be stuck. The run file has every warning."""
    stuck = (each for each in results[1:] if "still-waiting" in {w.code for w in each.warnings})
    return [*results[:1], *stuck]


def unobserved(results: list[Result]) -> list[str]:
    """A mere look at a loader, as in `next(iter(loader))`, is not worth a line beside a verdict."""
    return [
        f"{result.name} was {result.reason}"
        for result in results
        if result.rate is None and result.loop and (result.loop.main or not _is_a_look(result))
    ]


def main_loader(run: Run) -> Result | None:
    return next((each for each in run.results or () if each.loop and each.loop.main), None)


def cells(result: Result) -> list[str]:
    assert result.rate is not None
    assert result.loop is not None
    step = or_dash(result.step_seconds, figures.duration)
    return [f"{result.loop.items:,}", figures.count(result.rate.value), step, waiting(result)]


def _is_a_look(result: Result) -> bool:
    return "too few" in (result.reason or "") and not result.warnings


def waiting(result: Result) -> str:
    if result.stall_share is None:
        return "-"
    bound = "at most " if result.loop and result.loop.upper_bound else ""
    return bound + figures.share(result.stall_share)


def details(main: Result, results: list[Result]) -> list[tuple[str, str]]:
    loop = main.loop
    assert loop is not None
    epochs = f"{loop.epochs:,} epoch{'s' * (loop.epochs != 1)}"
    rows = [("loader", main.name), ("items", f"{loop.items:,} in {epochs}")]
    ranks = {each.loop.rank for each in results if each.loop and each.loop.rank is not None}
    if len(ranks) > 1:
        rows.append(("slowest rank", f"rank {loop.rank} of {len(ranks)} waits longest for input"))
    if main.first_item_seconds is not None:
        seconds = main.warmup_seconds
        warmup = f", then {figures.duration(seconds)} of warm-up" if seconds else ""
        rows.append(
            ("start-up", f"{figures.duration(main.first_item_seconds)} to the first item{warmup}")
        )
    if main.epoch_restart_seconds is not None and loop.restart_share is not None:
        each, share = (
            figures.duration(main.epoch_restart_seconds),
            figures.share(loop.restart_share),
        )
        rows.append(("epoch restart", f"{each} each, which loses a further {share} of the time"))
    if main.wait_seconds:
        rows.append(("wait", result_words.waits(main.wait_seconds)))
    if main.trials and (memory := main.trials[0].series.get("memory_bytes")):
        first, last = figures.size(memory.values[0]), figures.size(memory.values[-1])
        peak = figures.size(main.peak_memory_bytes or max(memory.values))
        rows.append(("memory", f"{first} at first, {last} at last, {peak} at most"))
    return rows
