"""feedrate inspect"""

from typing import Annotated

import typer

from feedrate.cli import options

_DATA = "A file, a folder, a glob, a shard spec or a URL."


def inspect(
    data: Annotated[str, typer.Argument(metavar="DATA", help=_DATA)],
    verify: Annotated[bool, typer.Option("--verify", help="Read and check every record.")] = False,
    output: options.Output = None,
    html: options.Html = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Show a dataset's format, fields, record count and layout.

    \b
    Example:
      feedrate inspect data/train --verify
    """
    from feedrate.api.inspect import inspect
    from feedrate.cli.showing import show

    show(
        lambda _: inspect(data, verify=verify, output=output, force=force),
        as_json,
        html=html,
        force=force,
    )
