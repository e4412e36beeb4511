"""Call a command's function, print what it gives, and choose the exit code.

`--help` loads this module, so each handler imports the reports only when it runs.
"""

import contextlib
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from feedrate.agent.errors import FeedrateError, UsageError
from feedrate.api import options
from feedrate.api.diagnose import SOURCE_OR_COMMAND
from feedrate.api.options import TEXTS, Option, switch
from feedrate.cli import shell
from feedrate.model import figures
from feedrate.model.dataset import DatasetInfo
from feedrate.model.values import TrainingCommand
from feedrate.report.formats import FORMATS

if TYPE_CHECKING:
    from feedrate.model.run import Run

_VERBOSE = "Print rates as they come, and what the measured code prints."
_SUFFIXES = ", ".join(each.suffixes[0] for each in FORMATS.values() if each.suffixes)
_FORMAT = Option(
    f"{options.listed(list(FORMATS))}. Default: by the suffix of -o ({_SUFFIXES}), or else text.",
    "NAME",
    flags=("--format",),
    offered=list(FORMATS),
)

# These say how a run is shown, which in Python is up to the caller.
Html = Annotated[str | None, Option("Save the report as an HTML page.", "FILE")]
Json = Annotated[bool, switch("Print the run as JSON, and nothing else.", "--json")]
Verbose = Annotated[bool, switch(_VERBOSE, "-v", "--verbose")]


def show(call: "partial[Run]", *, html: Html = None, as_json: Json = False) -> None:
    _show(call, _Page(html, call), partial(_print, as_json=as_json))


def _print(run: "Run", as_json: bool) -> None:
    from feedrate.model import runfile
    from feedrate.report import text

    if as_json:
        sys.stdout.write(runfile.encode(run))
    else:
        text.draw(run, sys.stdout)
    sys.stdout.flush()


def _show(call: "partial[Run]", page: "_Page", print_run: Callable[["Run"], None]) -> None:
    """Also what was finished before a Ctrl-C or a failure to save."""
    from feedrate.model.run import Interrupted, UnsavedRunError
    from feedrate.report import text

    failures = []
    try:
        run = call()
    except Interrupted as interruption:
        run = interruption.run
    except UnsavedRunError as error:
        run, failures = error.run, [str(error)]
    print_run(run)
    text.draw_failures(run, sys.stderr)
    failures += page.save(run)
    if failures:
        raise UsageError("\n".join(failures))
    if run.interrupted:
        raise typer.Exit(shell.INTERRUPTED)
    if any(each.gate == "failed" for each in run.comparisons or ()):
        raise typer.Exit(shell.GATE_FAILED)
    if any(result.status == "failed" for result in run.results or ()):
        raise typer.Exit(shell.CASE_FAILED)


def show_trials(
    call: "partial[Run]", *, html: Html = None, as_json: Json = False, verbose: Verbose = False
) -> None:
    """As `show`, with the progress of the trials until then."""
    from feedrate.cli.progress import observing

    def observed(**keywords: object) -> "Run":
        with observing(verbose) as observer:
            return call.func(*call.args, **keywords, _observer=observer)

    show(partial(observed, **call.keywords), html=html, as_json=as_json)


def show_demo(
    call: "partial[Run]", *, html: Html = None, as_json: Json = False, verbose: Verbose = False
) -> None:
    from feedrate.cli.progress import beside_a_job

    show(partial(call, _observer=beside_a_job(verbose)), html=html, as_json=as_json)


def show_diagnosis(
    call: "partial[Run]",
    source: Annotated[list[str], replace(SOURCE_OR_COMMAND, form=TEXTS)],
    *,
    html: Html = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    # One word after `--` may also be a source, such as a path that begins with a dash.
    if "--" in sys.argv and (len(source) > 1 or shutil.which(source[0])):
        _show_job_diagnosis(partial(call, TrainingCommand(source)), html, as_json, verbose)
    if len(source) > 1:
        raise UsageError("diagnose takes one SOURCE. Put a command after --, as in: -- python x.py")
    show_trials(partial(call, source[0]), html=html, as_json=as_json, verbose=verbose)


def _show_job_diagnosis(
    call: "partial[Run]", html: str | None, as_json: bool, verbose: bool
) -> NoReturn:
    """The job's own exit code comes before any of feedrate's."""
    from feedrate.cli.progress import beside_a_job

    page, own_code = _Page(html, call), 0
    reporter = _DiagnosisReporter(page, as_json)
    try:
        _show(
            partial(call, _observer=beside_a_job(verbose), _listener=reporter),
            page,
            reporter.print_last,
        )
    except typer.Exit as error:
        # What Ctrl-C has meant is for the job to say.
        own_code = 0 if error.exit_code == shell.INTERRUPTED else error.exit_code
    except (FeedrateError, OSError) as error:
        if not reporter.exit_code:
            raise
        shell.complain(str(error))
    _exit_as_the_job(reporter.exit_code, own_code)


class _DiagnosisReporter:
    def __init__(self, page: "_Page", as_json: bool) -> None:
        self.exit_code = 0
        self._page = page
        self._as_json, self._has_printed_last = as_json, False

    def report(self, run: "Run", goes_on: bool) -> None:
        from feedrate.report import text

        self._page.save(run)  # the last save reports a failure
        stream = sys.stderr if self._as_json else sys.stdout
        with contextlib.suppress(OSError):  # the job is followed on, whoever still reads
            if goes_on:
                text.draw(run, stream)
                print(file=stream, flush=True)
            else:  # a job may take a minute to end
                self.print_last(run)

    def print_last(self, run: "Run") -> None:
        if not self._has_printed_last:
            _print(run, self._as_json)
        self._has_printed_last = True

    def ended(self, exit_code: int) -> None:
        self.exit_code = exit_code


def _exit_as_the_job(code: int, own_code: int) -> NoReturn:
    if code < 0:
        shell.die_of(-code)
        raise typer.Exit(128 - code)
    raise typer.Exit(code or own_code)


def show_job(call: "partial[int]", *, html: Html = None) -> None:
    """The job's own exit code comes before any of feedrate's."""
    reporter = _JobReporter(_Page(html, call))
    code = call(listener=reporter)
    _exit_as_the_job(code, shell.BAD_USAGE if reporter.failures else 0)


class _JobReporter:
    """Standard output is the job's."""

    def __init__(self, page: "_Page") -> None:
        self.failures: list[str] = []
        self._page = page

    def summary(self, run: "Run") -> None:
        from feedrate.report.views import watch

        print(watch.summary(run), file=sys.stderr)

    def report(self, run: "Run", failures: list[str]) -> None:
        from feedrate.report import text

        self.failures = [*failures, *self._page.save(run)]
        print(file=sys.stderr)
        text.draw(run, sys.stderr)
        for failure in self.failures:
            shell.complain(failure)


def show_sample(call: "partial[DatasetInfo]") -> None:
    info, (_, folder) = call(), call.args
    size = figures.or_dash(info.disk_bytes, figures.size)
    typer.echo(
        f"Wrote {figures.line(folder)}: records {info.records:,}, files {info.files:,}, {size}."
    )
    typer.echo(f"Measure it with: feedrate measure {figures.line(shlex.quote(folder))}")


def report(
    path: Annotated[str, Option("A file saved with -o or --json.", "RUN")],
    *,
    format_name: Annotated[str | None, _FORMAT] = None,
    output: Annotated[
        str | None, Option("Save the report.", "FILE", flags=("-o", "--output"))
    ] = None,
    force: options.Force = False,
    html: Html = None,
) -> None:
    """All that it does is to show, so it has no function in the library."""
    from feedrate.api import report as reports
    from feedrate.model import runfile
    from feedrate.report import text

    if html is not None:
        if output is not None or format_name not in (None, "html"):
            raise UsageError("--html FILE stands for --format html -o FILE. Give one or the other.")
        format_name, output = "html", html
    chosen = reports.choose_format(format_name, output)
    target = None if output is None else reports.checked(output, chosen, force, [path])
    if target is None and FORMATS[chosen].is_binary and sys.stdout.isatty():
        raise UsageError(f"The format {chosen} is binary. Save it with -o FILE.")
    run = runfile.load(path)
    with reports.drawing(path):
        if target is not None:
            reports.save(run, chosen, target)
        elif chosen == "text":
            text.draw(run, sys.stdout)
            text.draw_failures(run, sys.stdout)
        else:
            sys.stdout.buffer.write(reports.render(run, chosen))
    sys.stdout.flush()


class _Page:
    """The file of `--html`, if one was named."""

    def __init__(self, html: str | None, call: "partial[Any]") -> None:
        """Before measuring. It may not replace a source, the run, or any other file named."""
        from feedrate.api.report import checked

        if html and sum(os.path.realpath(html) in _paths_in(word) for word in sys.argv[2:]) > 1:
            raise UsageError(
                f"--html {html} would overwrite a file that the command uses. Name another."
            )
        self._path = None if html is None else checked(html, "html", call.keywords["force"])

    def save(self, run: "Run") -> list[str]:
        """Returns why it could not be, since the report is still to be read in the terminal."""
        from feedrate.api.report import save_page

        try:
            if self._path is not None:
                save_page(run, self._path)
        except FeedrateError as error:
            return [str(error)]
        return []


def _paths_in(word: str) -> set[str]:
    """As in FILE, --option=FILE, -oFILE and FILE:NAME."""
    value = re.sub(r"^(--[\w-]+=|-o)", "", word)
    return {os.path.realpath(each) for each in (word, value, value.rpartition(":")[0]) if each}
