"""feedrate diagnose"""

import shutil
import sys
from typing import Annotated

import typer

from feedrate.agent.errors import UsageError
from feedrate.cli import options

_SOURCE = (
    "A dataset's path, or file.py:name or package.module:name for a pipeline. Or a training "
    "command, which is held at a step while its loader is diagnosed, and then ended."
)


def diagnose(
    words: Annotated[list[str], typer.Argument(metavar="SOURCE | -- COMMAND...", help=_SOURCE)],
    step_time: options.StepTime = None,
    step: options.Step = None,
    accelerators: Annotated[
        int | None, typer.Option(help=options.ACCELERATORS, metavar="N")
    ] = None,
    settings: options.SetOnce = None,
    args: options.Arg = None,
    fields: options.Fields = None,
    budget: Annotated[str | None, options.budget("55s", in_all=True)] = None,
    max_memory: Annotated[
        str | None,
        typer.Option(help="Recommend no fix that needs more, as in 8GB.", metavar="SIZE"),
    ] = None,
    records_per_item: options.RecordsPerItem = None,
    python: options.Python = None,
    env: options.Env = None,
    trace: options.Trace = None,
    output: options.Output = None,
    html: options.Html = None,
    force: options.Force = False,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Find what holds a pipeline back, and prove a fix.

    \b
    Examples:
      feedrate diagnose train.py:make_loader --step-time 20ms
      feedrate diagnose train.py:make_loader --step train.py:train_step
      feedrate diagnose -- python train.py --epochs 3
      feedrate diagnose data/train --step-time resnet50-h100 --accelerators 8
    """
    from feedrate.api.diagnose import diagnose
    from feedrate.cli.showing import show

    if _is_a_command(words):
        from feedrate.api.diagnose_script import diagnose_script

        unfit = {"--step": step, "--arg": args, "--fields": fields, "--python": python}
        for option in (name for name, value in unfit.items() if value):
            raise UsageError(f"{option} is for a SOURCE. A command brings its own: leave it out.")
        return show(
            lambda observer: diagnose_script(
                words,
                step_time=step_time,
                accelerators=accelerators,
                settings=options.settings(settings),
                budget=budget,
                max_memory=max_memory,
                records_per_item=records_per_item,
                env=options.pairs("--env", env),
                trace=trace,
                output=output,
                force=force,
                observer=observer,
            ),
            as_json,
            verbose,
            html,
            force,
        )
    (source,) = words
    return show(
        lambda observer: diagnose(
            source,
            step_time=step_time,
            step=step,
            accelerators=accelerators,
            settings=options.settings(settings),
            args=options.arguments(args),
            fields=fields,
            budget=budget,
            max_memory=max_memory,
            records_per_item=records_per_item,
            python=python,
            env=options.pairs("--env", env),
            trace=trace,
            output=output,
            force=force,
            _observer=observer,
        ),
        as_json,
        verbose,
        html,
        force,
    )


def _is_a_command(words: list[str]) -> bool:
    """One word after `--` may also be a source, such as a path that begins with a dash."""
    if "--" in sys.argv:
        return len(words) > 1 or shutil.which(words[0]) is not None
    if len(words) > 1:
        raise UsageError("diagnose takes one SOURCE. Put a command after --, as in: -- python x.py")
    return False
