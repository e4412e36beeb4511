"""`feedrate compare`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from feedrate.agent.errors import UsageError
from feedrate.api import outputs, runs
from feedrate.comparison import saved
from feedrate.comparison import sides as compare_sides
from feedrate.comparison.live import compare_live
from feedrate.comparison.sides import Wanted
from feedrate.model import values
from feedrate.model.run import Run
from feedrate.timing import pacing
from feedrate.timing.observer import Observer
from feedrate.timing.pair_goal import PairGoal
from feedrate.timing.stats.verdicts import DEFAULT_MARGIN

DEFAULT_BUDGET = "60s"


def compare(
    baseline: Any,
    candidate: Any = None,
    *,
    candidate_settings: values.SweptSettings | None = None,
    candidate_env: Mapping[str, str] | None = None,
    candidate_python: str | os.PathLike[str] | None = None,
    micro: bool = False,
    max_slowdown: float | str | None = None,
    margin: float | str | None = None,
    settings: values.SweptSettings | None = None,
    args: Mapping[str, Any] | None = None,
    fields: str | Sequence[str] | None = None,
    budget: values.Duration | None = None,
    step_time: values.Duration | None = None,
    step: Any = None,
    records_per_item: int | None = None,
    cache: str | None = None,
    python: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    output: str | os.PathLike[str] | None = None,
    force: bool = False,
    _observer: Observer | None = None,
) -> Run:
    """Find whether `candidate` is faster than `baseline`. The answer is in `run.comparisons`.

    They are two sources as `measure` takes them, two as `micro` takes them, or two runs or run
    files. With a `candidate_...` argument, `candidate` may be left out. Shares are numbers below 1,
    or text such as `"5%"`. docs/compare.md describes every argument.

    A gate that fails raises nothing: its comparison's `gate` is `"failed"`.
    """
    started, args = runs.now(), dict(args or {})
    fields = values.patterns(fields)
    goal = PairGoal(
        values.budget_seconds(budget, DEFAULT_BUDGET),
        DEFAULT_MARGIN if margin is None else values.share("--margin", margin),
        None if max_slowdown is None else values.share("--max-slowdown", max_slowdown),
    )
    common = compare_sides.single("--set", settings)
    changed = compare_sides.single("--candidate-set", candidate_settings)
    real = pacing.real_step(step, step_time)
    judging = {"max_slowdown": max_slowdown, "margin": margin}
    changes = {
        "candidate_set": changed,
        "candidate_env": candidate_env,
        "candidate_python": candidate_python,
    }
    measuring = changes | {
        "micro": micro,
        "set": common,
        "arg": {name: repr(value) for name, value in args.items()},
        "fields": fields,
        "budget": budget,
        "step_time": step_time,
        "step": real.name,
        "records_per_item": records_per_item,
        "cache": cache,
        "python": python,
        "env": env,
    }
    given = [each for each in (baseline, candidate) if each is not None]
    names = list(map(compare_sides.name_of, given))
    command = runs.command_line(["compare", *names], measuring | judging)

    if any(map(saved.is_run, given)):
        # These two ask for nothing that saved runs cannot give.
        harmless = dict.fromkeys(("budget", "micro"))
        _refuse(measuring | harmless, "is for sources, and saved runs are not measured again")
        files = [os.fspath(each) for each in given if isinstance(each, str | os.PathLike)]
        output, _ = outputs.checked(files, output, None, force)
        run = saved.compare_saved(given, goal, command, started)
        return runs.hand_over(run, output)
    if candidate is None and not any(changes.values()):
        raise UsageError(
            "There is nothing to compare it with. Name a CANDIDATE, or change one side with "
            "--candidate-set, --candidate-env or --candidate-python."
        )
    if micro:
        of_pipelines = ("fields", "step_time", "step", "records_per_item", "cache")
        _refuse({name: measuring[name] for name in of_pipelines}, "does not go with --micro")
    other_process = runs.process(
        candidate_python or python, {**(env or {}), **(candidate_env or {})}
    )
    sides = compare_sides.Sides(
        Wanted(baseline, common, runs.process(python, env)),
        Wanted(given[-1], common | changed, other_process),
        args,
        micro,
    )
    if not micro:
        per_item = values.at_least("--records-per-item", records_per_item, 1)
        sides.as_pipelines(fields, step_time, goal.budget_seconds, per_item, cache)
        sides.feed(step, real.step)
    output, _ = outputs.checked([*sides.files, *real.files], output, None, force)
    run, error = compare_live(sides, goal, _observer or Observer(), command, started)
    return runs.hand_over(run, output, error)


def _refuse(options: Mapping[str, Any], why: str) -> None:
    for name, value in options.items():
        if value:
            raise UsageError(f"--{name.replace('_', '-')} {why}. Leave it out.")
