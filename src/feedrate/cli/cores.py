"""feedrate cores"""

from typing import Annotated

import typer

from feedrate.cli import options

_COUNTS = "Default: the powers of two up to the usable cores."
_FOLD = "Give TensorFlow constants. Default: feed it."


def cores(
    counts: Annotated[list[int] | None, typer.Argument(metavar="[COUNT...]", help=_COUNTS)] = None,
    framework: options.Framework = None,
    use_devs: Annotated[
        bool, typer.Option("--use-devs", help="TensorFlow's CPU devices follow the count.")
    ] = False,
    use_inter: Annotated[
        bool, typer.Option("--use-inter", help="Its inter-op threads follow the count.")
    ] = False,
    use_intra: Annotated[
        bool, typer.Option("--use-intra", help="Its intra-op threads follow the count.")
    ] = False,
    size: Annotated[
        int | None, typer.Option(help="The matrices' side. Default: 1024.", metavar="N")
    ] = None,
    const_fold: Annotated[bool, options.option("--const-fold/--no-const-fold", help=_FOLD)] = False,
    source: Annotated[
        str | None,
        typer.Option(help="Scale this function in place of the product.", metavar="FILE.py:NAME"),
    ] = None,
    args: options.Arg = None,
    budget: Annotated[str | None, options.budget("a few seconds")] = None,
    trace: options.Trace = None,
    python: options.Python = None,
    env: options.Env = None,
    output: options.Output = None,
    html: options.Html = None,
    force: options.Force = False,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Measure how matrix products or a function scale over cores.

    \b
    Examples:
      feedrate cores 1 2 4 --framework tensorflow --use-devs --use-inter
      feedrate cores --source model.py:predict
    """
    from feedrate.api.cores import cores
    from feedrate.cli.showing import show

    show(
        lambda observer: cores(
            counts or (),
            framework=framework,
            use_devs=use_devs,
            use_inter=use_inter,
            use_intra=use_intra,
            size=size,
            const_fold=const_fold,
            source=source,
            args=options.arguments(args),
            budget=budget,
            trace=trace,
            python=python,
            env=options.pairs("--env", env),
            output=output,
            force=force,
            _observer=observer,
        ),
        as_json,
        verbose,
        html,
        force,
    )
