"""feedrate compare"""

from typing import Annotated

import typer

from feedrate.cli import options

_BASELINE = "A source, as for measure or micro, or a run file."
_CANDIDATE = "Another. It may be left out if an option changes the candidate."


def compare(
    baseline: Annotated[str, typer.Argument(metavar="BASELINE", help=_BASELINE)],
    candidate: Annotated[str | None, typer.Argument(metavar="[CANDIDATE]", help=_CANDIDATE)] = None,
    candidate_set: Annotated[
        list[str] | None,
        typer.Option(help="A setting for the candidate only. Repeatable.", metavar="NAME=VALUE"),
    ] = None,
    candidate_env: Annotated[
        list[str] | None,
        typer.Option(help="A variable for the candidate only. Repeatable.", metavar="NAME=VALUE"),
    ] = None,
    candidate_python: Annotated[
        str | None, typer.Option(help="The candidate's interpreter.", metavar="PATH")
    ] = None,
    micro: Annotated[
        bool, typer.Option("--micro", help="Compare functions, or each bench_* of two files.")
    ] = False,
    max_slowdown: Annotated[
        str | None,
        typer.Option(
            help="Exit 3 if shown to take this much more time, as in 5%.", metavar="SHARE"
        ),
    ] = None,
    margin: Annotated[
        str | None,
        typer.Option(help="Call it the same within this. Default: 3%.", metavar="SHARE"),
    ] = None,
    budget: Annotated[str | None, options.budget("60s", in_all=True)] = None,
    settings: options.SetOnce = None,
    args: options.Arg = None,
    fields: options.Fields = None,
    step_time: options.StepTime = None,
    step: options.Step = None,
    records_per_item: options.RecordsPerItem = None,
    cache: options.Cache = None,
    python: options.Python = None,
    env: options.Env = None,
    output: options.Output = None,
    html: options.Html = None,
    force: options.Force = False,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Find whether a change helped, or gate CI on it.

    An option holds for both sides, unless it begins with --candidate.

    \b
    Examples:
      feedrate compare old.py:make_loader new.py:make_loader
      feedrate compare train.py:make_loader --candidate-set num_workers=4
      feedrate compare --micro main/bench.py pr/bench.py --max-slowdown 5%
      feedrate compare before.json after.json
    """
    from feedrate.api.compare import compare
    from feedrate.cli.showing import show

    show(
        lambda observer: compare(
            baseline,
            candidate,
            candidate_settings=options.settings(candidate_set, "--candidate-set"),
            candidate_env=options.pairs("--candidate-env", candidate_env),
            candidate_python=candidate_python,
            micro=micro,
            max_slowdown=max_slowdown,
            margin=margin,
            settings=options.settings(settings),
            args=options.arguments(args),
            fields=fields,
            budget=budget,
            step_time=step_time,
            step=step,
            records_per_item=records_per_item,
            cache=cache,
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
