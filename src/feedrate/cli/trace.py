"""feedrate trace"""

from typing import Annotated

import typer

from feedrate.cli import options

_FILE = "A Chrome trace, gzipped or not, an XPlane file, or a profile's folder."
_CONVERTED = "Also save an XPlane profile as a Chrome trace, for Perfetto."


def trace(
    file: Annotated[str, typer.Argument(metavar="FILE", help=_FILE)],
    converted: Annotated[
        str | None, typer.Option("--trace", help=_CONVERTED, metavar="FILE")
    ] = None,
    output: options.Output = None,
    html: options.Html = None,
    as_json: options.Json = False,
) -> None:
    """Summarise a trace: the wait for input, and the top operations.

    \b
    Examples:
      feedrate trace worker0.pt.trace.json.gz
      feedrate trace logs/profile --trace timeline.json
    """
    from feedrate.cli.showing import show
    from feedrate.commands.trace import trace

    show(lambda _: trace(file, converted=converted, output=output), as_json, html=html)
