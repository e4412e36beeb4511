"""feedrate demo"""

from typing import Annotated

from feedrate.cli import options


def demo(
    budget: Annotated[str | None, options.budget("20s", in_all=True)] = None,
    output: options.Output = None,
    html: options.Html = None,
    force: options.Force = False,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Diagnose a slow built-in sample, and prove a fix.

    \b
    Example:
      feedrate demo -o demo.json
    """
    from feedrate.api.demo import demo
    from feedrate.cli.showing import show

    show(lambda observer: demo(budget, output, force, observer), as_json, verbose, html, force)
