"""The `feedrate` command, and the one place where errors become exit codes."""

import signal
import sys
from typing import Annotated

import typer

from feedrate.cli import exits
from feedrate.cli.compare import compare
from feedrate.cli.cores import cores
from feedrate.cli.demo import demo
from feedrate.cli.diagnose import diagnose
from feedrate.cli.generate import generate
from feedrate.cli.inspect import inspect
from feedrate.cli.measure import measure
from feedrate.cli.micro import micro
from feedrate.cli.report import report
from feedrate.cli.trace import trace
from feedrate.cli.transfer import transfer
from feedrate.cli.watch import CONTEXT, watch
from feedrate.errors import FeedrateError
from feedrate.report.figures import plain
from feedrate.version import VERSION

app = typer.Typer(
    help="Measure how fast data reaches a model. Start with: feedrate demo",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    demo,
    watch,
    measure,
    diagnose,
    transfer,
    compare,
    micro,
    cores,
    inspect,
    trace,
    report,
    generate,
):
    app.command(context_settings=CONTEXT if command is watch else None)(command)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"feedrate {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    pass


def main() -> None:
    # A scheduler's request to stop keeps what was finished, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    sys.exit(_run())


def _run() -> int:
    try:
        return int(app(prog_name="feedrate", standalone_mode=False) or 0)
    except FeedrateError as error:
        typer.echo(f"feedrate: {plain(str(error))}", err=True)
        return exits.BAD_USAGE
    except (KeyboardInterrupt, typer.Abort):
        return exits.INTERRUPTED
    except Exception as error:
        # The parser's errors. Their class is in click or in typer's copy of it, by version.
        if not hasattr(error, "format_message"):
            raise
        context = getattr(error, "ctx", None)
        if len(sys.argv) == 1:
            typer.echo(error.format_message(), err=True)
        else:
            typer.echo(f"feedrate: {plain(error.format_message())}", err=True)
            typer.echo(f"See: {context.command_path if context else 'feedrate'} --help", err=True)
        return exits.BAD_USAGE
