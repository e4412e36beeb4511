"""`feedrate compare`."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

from feedrate.agent.errors import UsageError
from feedrate.api import options
from feedrate.api.options import SETTINGS, SOURCE, TEXTS, VARIABLES, Option, switch
from feedrate.model import values

if TYPE_CHECKING:
    from feedrate.model.run import Run
    from feedrate.timing.observer import Observer

DEFAULT_BUDGET = "60s"
# Each run of a command has a warm-up of its own, and should hold an epoch.
COMMANDS_BUDGET = "2m"

_BASELINE = "A source, as for measure or micro, a run file, or a command."
_CANDIDATE = "Another. It may be left out if an option changes the candidate."
_SETTING = "A setting for the candidate only. Repeatable."
_GATE = "Exit 3 if shown to take this much more time, as in 5%."
_COMMANDS = (
    "Compare two training commands, each one quoted string. Both run for real, several times."
)
_LOADER = "With --commands, as for watch. Given twice, the second is the candidate's."
_BUDGET = options.budget(f"{DEFAULT_BUDGET}, or {COMMANDS_BUDGET} with --commands", in_all=True)

_CHANGES = ("--candidate-set", "--candidate-env", "--candidate-python")
_OF_PIPELINES = ("--fields", "--step-time", "--step", "--records-per-item", "--cache")
# These ask for nothing that saved runs cannot give.
_OF_SAVED_RUNS = ("--max-slowdown", "--margin", "--budget", "--micro", "--output", "--force")
_OF_COMMANDS = (
    *("--commands", "--env", "--candidate-env", "--max-slowdown", "--margin", "--budget"),
    *("--loader", "--output", "--force"),
)


def compare(
    baseline: Annotated[Any, Option(_BASELINE, "BASELINE", SOURCE)],
    candidate: Annotated[Any, Option(_CANDIDATE, "[CANDIDATE]", SOURCE)] = None,
    *,
    candidate_settings: Annotated[
        values.SweptSettings | None, Option(_SETTING, "NAME=VALUE", SETTINGS, ("--candidate-set",))
    ] = None,
    candidate_env: Annotated[
        Mapping[str, str] | None,
        Option("A variable for the candidate only. Repeatable.", "NAME=VALUE", VARIABLES),
    ] = None,
    candidate_python: Annotated[
        options.Path | None, Option("The candidate's interpreter.", "PATH")
    ] = None,
    commands: Annotated[bool, switch(_COMMANDS)] = False,
    loader: Annotated[options.Names | None, Option(_LOADER, "FILE:NAME", TEXTS)] = None,
    micro: Annotated[bool, switch("Compare functions, or each bench_* of two files.")] = False,
    max_slowdown: Annotated[float | str | None, Option(_GATE, "SHARE")] = None,
    margin: Annotated[
        float | str | None, Option("Call it the same within this. Default: 3%.", "SHARE")
    ] = None,
    budget: Annotated[values.Duration | None, _BUDGET] = None,
    settings: options.Settings = None,
    args: options.Args = None,
    fields: options.Fields = None,
    step_time: options.StepTime = None,
    step: options.Step = None,
    records_per_item: options.RecordsPerItem = None,
    cache: options.Cache = None,
    python: options.Python = None,
    env: options.Env = None,
    output: options.Output = None,
    force: options.Force = False,
    _observer: "Observer | None" = None,
) -> "Run":
    """Find whether `candidate` is faster than `baseline`. The answer is in `run.comparisons`.

    They are two sources as `measure` takes them, two as `micro` takes them, or two runs or run
    files. With `commands`, they are two training commands as a shell takes them, and both run for
    real, several times. With a `candidate_...` argument, `candidate` may be left out. Shares are
    numbers below 1, or text such as `"5%"`. docs/compare.md describes every argument.

    A gate that fails raises nothing: its comparison's `gate` is `"failed"`.
    """
    from feedrate.api.invocation import Invocation, hand_over
    from feedrate.comparison import saved
    from feedrate.comparison.commands import CommandPairs, commands_of, compare_commands
    from feedrate.comparison.live import compare_live
    from feedrate.comparison.sides import Sides, Wanted, single
    from feedrate.timing import step_options
    from feedrate.timing.intervals import DEFAULT_MARGIN
    from feedrate.timing.pair_goal import PairGoal

    fields = values.patterns(fields)
    call = Invocation(compare, locals())
    goal = PairGoal(
        values.budget_seconds(budget, COMMANDS_BUDGET if commands else DEFAULT_BUDGET),
        DEFAULT_MARGIN if margin is None else values.share("--margin", margin),
        None if max_slowdown is None else values.share("--max-slowdown", max_slowdown),
    )
    both = [each for each in (baseline, candidate) if each is not None]
    process = values.process(candidate_python or python, {**(env or {}), **(candidate_env or {})})
    if commands:
        call.refuse(
            (flag for flag in call.given if flag not in _OF_COMMANDS),
            "does not go with --commands, which run as they are written. Leave it out.",
        )
        if candidate is None and not candidate_env:
            raise UsageError(
                "There is nothing to compare it with. Give a second command, each in quotes of "
                "its own, or change one side with --candidate-env."
            )
        envs = [dict(call.process.env), dict(process.env)]
        given = commands_of(both, envs, values.patterns(loader))
        call.check_outputs(word.strip("'\"") for text in both for word in text.split())
        pairs = CommandPairs(given, goal, budget is not None, call.observer)
        run, error = compare_commands(pairs, call.command, call.started)
        return hand_over(run, call.output, error)
    call.refuse(["--loader"], "names the loader of a training command. Add --commands.")
    if any(map(saved.is_run, both)):
        call.refuse(
            (flag for flag in call.given if flag not in _OF_SAVED_RUNS),
            "is for sources, and saved runs are not measured again. Leave it out.",
        )
        call.check_outputs(os.fspath(each) for each in both if isinstance(each, str | os.PathLike))
        return hand_over(saved.compare_saved(both, goal, call.command, call.started), call.output)
    if candidate is None and call.given.keys().isdisjoint(_CHANGES):
        raise UsageError(
            "There is nothing to compare it with. Name a CANDIDATE, or change one side with "
            f"{options.listed(_CHANGES)}."
        )
    common, changed = single("--set", settings), single("--candidate-set", candidate_settings)
    real = step_options.real_step(step, step_time)
    if micro:
        call.refuse(_OF_PIPELINES, "does not go with --micro. Leave it out.")
    sides = Sides(
        Wanted(baseline, common, call.process),
        Wanted(both[-1], common | changed, process),
        call.args,
        micro,
    )
    if not micro:
        sides.as_pipelines(fields, step_time, goal.budget_seconds, records_per_item, cache)
        sides.feed(step, real.step)
    call.check_outputs([*sides.files, *real.files])
    run, error = compare_live(sides, goal, call.observer, call.command, call.started)
    return hand_over(run, call.output, error)
