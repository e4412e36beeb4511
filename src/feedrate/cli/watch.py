"""feedrate watch"""

import contextlib
import os
import signal
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from feedrate.cli import exits, options
from feedrate.errors import FeedrateError

if TYPE_CHECKING:
    from feedrate.model.run import Run
    from feedrate.model.spans import Activity

# Everything from the command's first word on is the command's, even without `--`.
CONTEXT = {"allow_interspersed_args": False}


def watch(
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="-- COMMAND...", help="The training command, as you would run it."),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(help="Report after this many training steps.", metavar="N")
    ] = None,
    duration: Annotated[
        str | None,
        typer.Option("--for", help="Report this long after the first step.", metavar="TIME"),
    ] = None,
    stop: Annotated[
        bool, typer.Option("--stop", help="End the script at --steps or --for.")
    ] = False,
    every: Annotated[
        str, typer.Option(help="Print a line of summary this often.", metavar="TIME")
    ] = "30s",
    output: options.Output = None,
    html: options.Html = None,
    trace: Annotated[
        str | None, typer.Option(help="Save a Chrome trace of the latest steps.", metavar="FILE")
    ] = None,
) -> None:
    """Watch an unedited training script, and say whether it waits for input.

    The report goes to standard error. The script's output and exit code stay its own.

    \b
    Examples:
      feedrate watch -- python train.py --epochs 3
      feedrate watch --for 2m --stop -- torchrun --nproc-per-node 2 train.py
    """
    from feedrate.cli import pages
    from feedrate.commands.watch import Listener, watch_command

    pages.check(html)
    reporter = _Reporter(output, trace, html)
    code = watch_command(
        command or [],
        Listener(reporter.summary, reporter.report),
        steps=steps,
        duration=duration,
        stop=stop,
        every=every,
        output=output,
        trace=trace,
    )
    if code < 0:
        _die_of(-code)
    raise typer.Exit(code or (exits.BAD_USAGE if reporter.unsaved else 0))


class _Reporter:
    """Neither a closed terminal nor a full disk may get in the script's way."""

    def __init__(self, output: str | None, trace: str | None, html: str | None) -> None:
        self.unsaved = False
        self._output = output
        self._trace = trace
        self._html = html

    def summary(self, run: "Run") -> None:
        from feedrate.model import runfile
        from feedrate.report import text_watch

        # So that there is a run even if the whole job is killed. A pipe takes only the last.
        if self._output and (os.path.isfile(self._output) or not os.path.exists(self._output)):
            with contextlib.suppress(FeedrateError):
                runfile.save(run, self._output)
        with contextlib.suppress(OSError):
            print(text_watch.summary(run), file=sys.stderr, flush=True)

    def report(self, run: "Run", activity: "Activity | None") -> None:
        from feedrate.cli import pages
        from feedrate.model import runfile
        from feedrate.report import figures, text
        from feedrate.traces import writing

        failure = None
        try:
            if self._output:
                runfile.save(run, self._output)
            if self._trace and activity:
                writing.write(self._trace, activity)
            pages.save(run, self._html)
        except FeedrateError as error:
            self.unsaved, failure = True, f"feedrate: {figures.plain(str(error))}"
        with contextlib.suppress(OSError, SystemExit):  # rich exits on a broken pipe
            print(file=sys.stderr)
            text.draw(run, sys.stderr)
            if failure:
                print(failure, file=sys.stderr)


def _die_of(number: int) -> None:
    """A shell or a scheduler tells a signal from an exit code, and acts on it."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the core that matters is the script's
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    raise typer.Exit(128 + number)
