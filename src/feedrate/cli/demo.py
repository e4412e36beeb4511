"""feedrate demo"""

from feedrate.cli import options


def demo(
    budget: options.TotalBudget = "20s",
    output: options.Output = None,
    html: options.Html = None,
    as_json: options.Json = False,
) -> None:
    """Diagnose a slow built-in sample, and prove a fix.

    \b
    Example:
      feedrate demo -o demo.json
    """
    from feedrate.cli.showing import show
    from feedrate.commands.demo import demo

    show(lambda observer: demo(budget, output, observer), as_json, html=html)
