"""feedrate diagnose"""

from typing import Annotated

import typer

from feedrate.cli import options

_SOURCE = "A dataset's path, or file.py:name or package.module:name for a pipeline."
_STEP_TIME = (
    "Consume as an accelerator that needs this long for each item. Or an MLPerf Storage step: "
    "resnet50, unet3d or cosmoflow, with -a100 or -h100."
)


def diagnose(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=_SOURCE)],
    step_time: Annotated[str | None, typer.Option(help=_STEP_TIME, metavar="TIME")] = None,
    step: Annotated[
        str | None,
        typer.Option(help="The real step: a function of one batch.", metavar="FILE.py:NAME"),
    ] = None,
    accelerators: Annotated[
        int | None, typer.Option(help="Ask whether this many steps can be fed.", metavar="N")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", help="A setting to start from. Repeatable.", metavar="NAME=VALUE"),
    ] = None,
    args: options.Arg = None,
    fields: options.Fields = None,
    budget: options.TotalBudget = "55s",
    max_memory: Annotated[
        str | None,
        typer.Option(help="Recommend no fix that needs more, as in 8GB.", metavar="SIZE"),
    ] = None,
    records_per_item: options.RecordsPerItem = None,
    python: options.Python = None,
    env: options.Env = None,
    trace: options.Trace = None,
    output: options.Output = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Find what holds a pipeline back, and prove a fix.

    \b
    Examples:
      feedrate diagnose train.py:make_loader --step-time 20ms
      feedrate diagnose train.py:make_loader --step train.py:train_step
      feedrate diagnose data/train --step-time resnet50-h100 --accelerators 8
    """
    from feedrate.cli.showing import show
    from feedrate.commands.diagnose import diagnose

    show(
        lambda observer: diagnose(
            source,
            step_time=step_time,
            step=step,
            accelerators=accelerators,
            settings=options.settings(settings),
            args=options.arguments(args),
            fields=fields or (),
            budget=budget,
            max_memory=max_memory,
            records_per_item=records_per_item,
            python=python,
            env=options.pairs("--env", env),
            trace=trace,
            output=output,
            _observer=observer,
        ),
        as_json,
        verbose,
    )
