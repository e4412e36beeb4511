"""feedrate micro"""

from typing import Annotated

import typer

from feedrate.cli import choices, options

_SOURCE = (
    "file.py:function, package.module:function, or a file of bench_* functions. "
    "Without it, a built-in suite of small ops."
)
_MODE = f"TensorFlow's execution: {choices.listed(choices.MODES)}. Several make a sweep."


def micro(
    source: Annotated[str | None, typer.Argument(metavar="[SOURCE]", help=_SOURCE)] = None,
    framework: options.Framework = None,
    mode: Annotated[
        list[str] | None,
        options.option("--mode", help=_MODE, metavar="NAME,...", values=choices.MODES),
    ] = None,
    settings: options.Set = None,
    args: options.Arg = None,
    budget: Annotated[str | None, options.budget("a few seconds")] = None,
    profile: options.Profile = None,
    python: options.Python = None,
    env: options.Env = None,
    output: options.Output = None,
    html: options.Html = None,
    force: options.Force = False,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Measure the time per call of a function.

    \b
    Examples:
      feedrate micro ops.py:normalise --set size=100,10000
      feedrate micro benches.py --mode sync,async,function --profile profiles
    """
    from feedrate.api.micro import micro
    from feedrate.cli.showing import show

    show(
        lambda observer: micro(
            source,
            framework=framework,
            mode=mode,
            settings=options.settings(settings),
            args=options.arguments(args),
            budget=budget,
            profile=profile,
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
