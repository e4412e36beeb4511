"""Make a command of the command line from the options that a library function declares."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperCommand

from feedrate.api.options import SWITCH, Option, declared


def add_command(
    app: typer.Typer,
    function: Callable[..., Any],
    handler: Callable[..., None],
    help: str,
    **context_settings: Any,
) -> None:
    """`handler` is given the call of `function`, with all that was typed bound to it.

    It may declare options of its own, which it is given too, and which `function` is not.
    """
    own = declared(handler)
    every = declared(function) | own

    def command(**parsed: Any) -> None:
        positional, keywords, of_handler = [], {}, {}
        for name, (parameter, option) in every.items():
            if parsed[name] in (None, []):
                continue  # so the function's own default holds
            value = option.form.read(option.flag, parsed[name])
            if name in own:
                of_handler[name] = value
            elif parameter.kind is parameter.KEYWORD_ONLY:
                keywords[name] = value
            else:
                positional.append(value)
        handler(partial(function, *positional, **keywords), **of_handler)

    # Typer reads a command's parameters from these two.
    parameters = [_for_typer(*each) for each in every.values()]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    app.command(function.__name__, cls=_Command, help=help, context_settings=context_settings)(
        command
    )


def _for_typer(parameter: inspect.Parameter, option: Option) -> inspect.Parameter:
    default, help = parameter.default, option.help
    if default and isinstance(default, str | int):
        help = f"{help} Default: {default}."
    offered = option.choices or option.offered
    shown: dict[str, Any] = {
        "help": help,
        "metavar": option.metavar or None,
        "autocompletion": _completing(offered) if offered else None,
        "show_default": False,
    }
    is_flag = parameter.kind is parameter.KEYWORD_ONLY
    info = typer.Option(*option.flags, **shown) if is_flag else typer.Argument(**shown)
    parsed = option.form.parsed
    is_required = default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL
    if not is_required:
        parsed, default = (bool, False) if option.form is SWITCH else (parsed | None, None)
    return parameter.replace(
        kind=parameter.KEYWORD_ONLY, annotation=Annotated[parsed, info], default=default
    )


def _completing(offered: Sequence[str]) -> Callable[[str], list[str]]:
    def complete(incomplete: str) -> list[str]:
        """The last value of a list with commas."""
        done, comma, last = incomplete.rpartition(",")
        return [done + comma + value for value in offered if value.startswith(last)]

    return complete


class _Command(TyperCommand):
    """Shows each argument as it is declared. Typer adds braces and Python's types."""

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
