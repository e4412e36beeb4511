"""feedrate measure"""

from typing import Annotated

import typer

from feedrate.cli import options

_SOURCE = "A dataset's path, or file.py:name or package.module:name for a pipeline."


def measure(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=_SOURCE)],
    settings: options.Set = None,
    args: options.Arg = None,
    fields: options.Fields = None,
    step_time: options.StepTime = None,
    budget: Annotated[str | None, options.budget("20s")] = None,
    steps: options.Steps = None,
    epochs: Annotated[
        int | None, typer.Option(help="Stop timing a loop after this many epochs.", metavar="N")
    ] = None,
    records_per_item: options.RecordsPerItem = None,
    cache: options.Cache = None,
    limits: Annotated[
        bool,
        typer.Option("--limits", help="Also time raw reading, decompression and decoding."),
    ] = False,
    allocator: options.Allocator = None,
    trace: options.Trace = None,
    python: options.Python = None,
    env: options.Env = None,
    cluster: Annotated[
        str | None,
        typer.Option(help="Run on this Ray cluster: HOST:PORT or auto.", metavar="ADDRESS"),
    ] = None,
    nodes: Annotated[
        str | None,
        typer.Option(help="On how many of its nodes; a list gives a curve.", metavar="N,..."),
    ] = None,
    per_node: Annotated[
        str | None, typer.Option(help="Ranks on each node.", metavar="N,...")
    ] = None,
    accelerators: Annotated[
        str | None,
        typer.Option(help=f"{options.ACCELERATORS} Each is a rank of --cluster.", metavar="N,..."),
    ] = None,
    output: options.Output = None,
    html: options.Html = None,
    force: options.Force = False,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Measure the sustained rate of a dataset or a pipeline.

    \b
    Examples:
      feedrate measure data/train --set workers=1,2,4
      feedrate measure train.py:make_loader --step-time 20ms
      feedrate measure /mnt/data/train --cluster auto --nodes 1,2,4,8
    """
    from feedrate.api.measure import measure
    from feedrate.cli.showing import show

    show(
        lambda observer: measure(
            source,
            settings=options.settings(settings),
            args=options.arguments(args),
            fields=fields,
            budget=budget,
            step_time=step_time,
            steps=steps,
            epochs=epochs,
            records_per_item=records_per_item,
            cache=cache,
            limits=limits,
            allocator=allocator,
            trace=trace,
            python=python,
            env=options.pairs("--env", env),
            cluster=cluster,
            nodes=nodes,
            per_node=per_node,
            accelerators=accelerators,
            output=output,
            force=force,
            _observer=observer,
        ),
        as_json,
        verbose,
        html,
        force,
    )
