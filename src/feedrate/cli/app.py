"""The commands, and the options that come before one."""

from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperCommand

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
from feedrate.version import VERSION


class _Command(TyperCommand):
    """Shows each argument as it is written here. Typer adds braces and Python's types."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(name for name, _ in self._arguments())]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        options = [each for each in self.get_params(ctx) if not isinstance(each, TyperArgument)]
        records = list(filter(None, (each.get_help_record(ctx) for each in options)))
        for title, rows in (("Arguments", self._arguments()), ("Options", records)):
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def _arguments(self) -> list[tuple[str, str]]:
        found = (each for each in self.params if isinstance(each, TyperArgument))
        return [(each.metavar or "", each.help or "") for each in found]


app = typer.Typer(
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
    compare,
    inspect,
    transfer,
    cores,
    micro,
    trace,
    report,
    generate,
):
    app.command(cls=_Command, context_settings=CONTEXT if command is watch else None)(command)


def _show_version(context: typer.Context, asked: bool) -> None:
    if asked and not context.resilient_parsing:
        typer.echo(f"feedrate {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    """Find how fast data reaches a model, what holds it back, and what helps.

    \b
    Examples:
      feedrate demo
      feedrate watch -- python train.py
      feedrate diagnose train.py:make_loader --step-time 20ms
    """
    from feedrate.runners.address_space import load_numerics

    load_numerics()
