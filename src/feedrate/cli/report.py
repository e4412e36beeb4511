"""feedrate report"""

import sys
from typing import Annotated

import typer

from feedrate.agent.errors import UsageError
from feedrate.cli import choices, options

_FORMAT = (
    f"{choices.listed(choices.FORMATS)}. Default: by the suffix of -o "
    "(.md, .html, .csv, .json, .pb), or else text."
)


def report(
    path: Annotated[str, typer.Argument(metavar="RUN", help="A file saved with -o or --json.")],
    format_name: Annotated[
        str | None, options.option("--format", help=_FORMAT, metavar="NAME", values=choices.FORMATS)
    ] = None,
    output: Annotated[
        str | None, typer.Option("-o", "--output", help="Save the report.", metavar="FILE")
    ] = None,
    html: options.Html = None,
    force: options.Force = False,
) -> None:
    """Draw a saved run, or export it for another tool.

    \b
    Examples:
      feedrate report run.json -o run.html
      feedrate report run.json --format markdown >> "$GITHUB_STEP_SUMMARY"
    """
    from feedrate.api import report as reports
    from feedrate.model import runfile
    from feedrate.report import text

    if html is not None:
        if output is not None or format_name not in (None, "html"):
            raise UsageError("--html FILE stands for --format html -o FILE. Give one or the other.")
        format_name, output = "html", html
    chosen = reports.choose_format(format_name, output)
    target = None if output is None else reports.checked(output, chosen, force, [path])
    if target is None and chosen == "tf-benchmark" and sys.stdout.isatty():
        raise UsageError("The format tf-benchmark is binary. Save it with -o FILE.")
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
