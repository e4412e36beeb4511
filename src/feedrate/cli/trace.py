"""feedrate trace"""

from typing import Annotated

import typer

from feedrate.cli import options

_FILE = "A Chrome trace, gzipped or not, an XPlane file, or a profile's folder."


def trace(
    file: Annotated[str, typer.Argument(metavar="FILE", help=_FILE)],
    converted: options.Trace = None,
    output: options.Output = None,
    html: options.Html = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Summarise a trace: its wait for input, and its top operations.

    With --trace, an XPlane profile is also converted.

    \b
    Examples:
      feedrate trace worker0.pt.trace.json.gz
      feedrate trace logs/profile --trace timeline.json
    """
    from feedrate.api.trace import trace
    from feedrate.cli.showing import show

    show(
        lambda _: trace(file, converted=converted, output=output, force=force),
        as_json,
        html=html,
        force=force,
    )
