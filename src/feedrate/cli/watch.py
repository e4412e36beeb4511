"""feedrate watch"""

import os
import signal
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from feedrate.agent.errors import FeedrateError
from feedrate.cli import exits, options, streams

if TYPE_CHECKING:
    from feedrate.model.output_file import OutputPath
    from feedrate.model.run import Run

# Everything from the command's first word on is the command's, even without `--`.
CONTEXT = {"allow_interspersed_args": False}


def watch(
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="-- COMMAND...", help="The training command, as you would run it."),
    ] = None,
    steps: options.Steps = None,
    duration: Annotated[
        str | None,
        typer.Option("--for", help="Stop timing this long after the first step.", metavar="TIME"),
    ] = None,
    stop: Annotated[
        bool, typer.Option("--stop", help="End the script at --steps or --for.")
    ] = False,
    every: Annotated[
        str,
        options.option(help="Print a line of summary this often. Default: 30s.", metavar="TIME"),
    ] = "30s",
    output: options.Output = None,
    html: options.Html = None,
    force: options.Force = False,
    trace: options.Trace = None,
) -> None:
    """Say whether an unedited training script waits for input.

    The report goes to standard error. The script's output and exit code stay its own.

    \b
    Examples:
      feedrate watch -- python train.py --epochs 3
      feedrate watch --for 2m --stop -- torchrun --nproc-per-node 2 train.py
    """
    from feedrate.api.watch import Listener, watch_command
    from feedrate.cli import pages

    reporter = _Reporter(pages.checked(html, force))
    code = watch_command(
        command or [],
        Listener(reporter.summary, reporter.report),
        steps=steps,
        duration=duration,
        stop=stop,
        every=every,
        output=output,
        force=force,
        trace=trace,
    )
    if code < 0:
        _die_of(-code)
    raise typer.Exit(code or (exits.BAD_USAGE if reporter.failures else 0))


class _Reporter:
    def __init__(self, html: "OutputPath | None") -> None:
        self.failures: list[str] = []
        self._html = html

    def summary(self, run: "Run") -> None:
        from feedrate.report import text_watch

        print(text_watch.summary(run), file=sys.stderr)

    def report(self, run: "Run", failures: list[str]) -> None:
        from feedrate.cli import pages
        from feedrate.report import text

        self.failures += failures
        try:
            pages.save(run, self._html)
        except FeedrateError as error:  # a full disk may not get in the script's way
            self.failures.append(str(error))
        print(file=sys.stderr)
        text.draw(run, sys.stderr)
        for failure in self.failures:
            streams.complain(failure)


def _die_of(number: int) -> None:
    """A shell or a scheduler tells a signal from an exit code, and acts on it."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the core that matters is the script's
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    raise typer.Exit(128 + number)
