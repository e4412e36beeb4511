"""Run a command that gives a Run, print it, and choose the exit code."""

import sys
from collections.abc import Callable

import typer

from feedrate.agent.errors import UsageError
from feedrate.cli import exits, pages
from feedrate.cli.progress import observing
from feedrate.model import runfile
from feedrate.model.run import Interrupted, Run, UnsavedRunError
from feedrate.report import text
from feedrate.timing.observer import Observer


def show(
    command: Callable[[Observer], Run],
    as_json: bool,
    verbose: bool = False,
    html: str | None = None,
    force: bool = False,
) -> None:
    page = pages.checked(html, force)
    failures = []
    try:
        with observing(verbose) as observer:
            run = command(observer)
    except Interrupted as interruption:
        run = interruption.run
    except UnsavedRunError as error:
        run, failures = error.run, [str(error)]
    _print(run, as_json)
    try:
        pages.save(run, page)
    except UsageError as error:
        failures.append(str(error))
    if failures:
        raise UsageError("\n".join(failures))
    if run.interrupted:
        raise typer.Exit(exits.INTERRUPTED)
    if any(each.gate == "failed" for each in run.comparisons or ()):
        raise typer.Exit(exits.GATE_FAILED)
    if any(result.status == "failed" for result in run.results or ()):
        raise typer.Exit(exits.CASE_FAILED)


def _print(run: Run, as_json: bool) -> None:
    if as_json:
        sys.stdout.write(runfile.encode(run))
    else:
        text.draw(run, sys.stdout)
    sys.stdout.flush()
    text.draw_failures(run, sys.stderr)
