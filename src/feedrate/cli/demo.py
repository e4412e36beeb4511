"""feedrate demo"""

from feedrate.cli import options


def demo(
    budget: options.Budget = "10s",
    output: options.Output = None,
    as_json: options.Json = False,
) -> None:
    """Measure a generated sample at three batch sizes.

    \b
    Example:
      feedrate demo -o demo.json
    """
    from feedrate.cli.showing import show
    from feedrate.commands.demo import demo

    show(lambda observer: demo(budget, output, observer), as_json)
