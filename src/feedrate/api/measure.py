"""`feedrate measure`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from feedrate.agent.case import Case
from feedrate.agent.errors import UsageError
from feedrate.agent.loaders import pipeline
from feedrate.agent.settings import Settings
from feedrate.agent.timeline.marks import Length
from feedrate.api import outputs, runs, tracing
from feedrate.api.checkpoints import Checkpointing
from feedrate.api.cluster import Measured, measure_on
from feedrate.cluster import plan
from feedrate.datasets import cases as datasets
from feedrate.diagnosis.swept_records import CheckedSweep, SweptRecords
from feedrate.model import values
from feedrate.model.dataset import DatasetInfo
from feedrate.model.redact import redact_sweep
from feedrate.model.result import Result
from feedrate.model.run import Run
from feedrate.runners import allocators
from feedrate.runners.machine import describe_machine
from feedrate.runners.runner import Runner
from feedrate.runners.sources import resolve
from feedrate.timing import pacing
from feedrate.timing.ending import Ending
from feedrate.timing.isolation import run_anywhere
from feedrate.timing.observer import Observer
from feedrate.timing.repeat import Goal
from feedrate.timing.sweep import Sweep

DEFAULT_BUDGET = "20s"


def measure(
    source: Any,
    *,
    settings: values.SweptSettings | None = None,
    args: Mapping[str, Any] | None = None,
    fields: str | Sequence[str] | None = None,
    budget: values.Duration | None = None,
    step_time: values.Duration | None = None,
    steps: int | None = None,
    epochs: int | None = None,
    records_per_item: int | None = None,
    cache: str | None = None,
    limits: bool = False,
    allocator: str | Sequence[str] | None = None,
    python: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    trace: str | os.PathLike[str] | None = None,
    cluster: str | None = None,
    nodes: plan.Counts | None = None,
    per_node: plan.Counts | None = None,
    accelerators: plan.Counts | None = None,
    output: str | os.PathLike[str] | None = None,
    force: bool = False,
    _observer: Observer | None = None,
) -> Run:
    """Measure the sustained rate of a dataset or a pipeline.

    `source` is a dataset's path, `"file.py:name"`, `"package.module:name"`, a function that
    returns an iterable, or an iterable. A list of values in `settings` makes a sweep. Durations
    are seconds, or text such as `"20ms"`. docs/measure.md describes every argument, and
    docs/cluster.md those that run the cases on the nodes of a Ray `cluster`.

    A case that fails is reported in its result. Bad usage and unreadable input raise
    `FeedrateError`. Ctrl-C raises a `KeyboardInterrupt` whose `run` holds what was finished.
    """
    started, observer, args = runs.now(), _observer or Observer(), dict(args or {})
    fields = values.patterns(fields)
    goal = Goal(values.budget_seconds(budget, DEFAULT_BUDGET), _length(steps, epochs))
    settings = allocators.among_settings(allocator, settings, is_local=cluster is None)
    local_only = {"--trace": trace is not None, "--limits": limits, "--cache warm": cache == "warm"}
    request = plan.request(
        cluster, nodes, per_node, accelerators, step_time is not None, local_only
    )
    resolved = resolve(source, args, fields)
    template = Case(
        name=resolved.name,
        source=resolved.source,
        process=runs.process(python, env),
        records_per_item=values.at_least("--records-per-item", records_per_item, 1),
        step_seconds=pacing.plain_step_seconds(step_time, goal.budget_seconds),
    )
    cases = _cases(template, values.combinations(settings or {}))
    dataset = None
    output, trace = outputs.checked(resolved.files, output, trace, force)
    if resolved.dataset:
        dataset, cases = datasets.for_trials(resolved.dataset, cases, cache, limits)
    elif cache or limits:
        option = "--cache" if cache else "--limits"
        raise UsageError(f"{option} is for a dataset, and {resolved.name} is code.")
    cases = [pacing.with_preset(case, step_time, goal.budget_seconds) for case in cases]
    options = {
        "set": {name: _listed(value) for name, value in (settings or {}).items()},
        "arg": {name: repr(value) for name, value in args.items()},
        "fields": fields,
        "budget": budget,
        "step_time": step_time,
        "steps": steps,
        "epochs": epochs,
        "records_per_item": records_per_item,
        "cache": cache,
        "limits": limits,
        "trace": trace,
        "python": python,
        "env": env,
        **(request.options() if request else {}),
    }

    def run_of(measured: Measured) -> Run:
        return Run(
            command=runs.command_line(["measure", resolved.given], options),
            started=started,
            interrupted=measured.ending.interrupted,
            machine=describe_machine(measured.ready),
            results=measured.results,
            dataset=_with_count(dataset, measured.results) if dataset else None,
            cluster=measured.cluster,
        )

    def design(runner: Runner, inline: bool) -> CheckedSweep:
        def so_far() -> Run:
            return run_of(Measured(checked.results(), sweep.ready, Ending(interrupted=True)))

        runs_once = inline and isinstance(source, Iterator)
        aim = replace(goal, most_trials=1) if runs_once else goal
        kind = Sweep if trace is None else partial(tracing.TracedSweep, trace)
        sweep: Sweep = kind(cases, aim, Checkpointing(runner, so_far, output), observer)
        # An iterator has been used up by then, and nothing else can be set against it.
        swept = [] if runs_once else cases
        records = SweptRecords(swept, goal.budget_seconds, runner, observer, not inline)
        checked = CheckedSweep(sweep, records)
        return checked

    if request:
        measured = measure_on(request, source, args, resolved.dataset, cases, goal, observer)
    else:
        outcome = run_anywhere(cases, design, partial(pipeline.build, source, args), observer)
        results = outcome.noted(outcome.experiment.results())
        measured = Measured(results, outcome.experiment.sweep.ready, outcome.ending)
    return runs.hand_over(run_of(measured), output, measured.ending.error)


def _length(steps: int | None, epochs: int | None) -> Length | None:
    if steps is not None and epochs is not None:
        raise UsageError("--steps and --epochs both fix a trial's length. Give one of them.")
    if steps is None and epochs is None:
        return None
    # The first item is timed apart, so a rate needs a second.
    items = values.at_least("--steps", steps, 2)
    return Length(items=items, epochs=values.at_least("--epochs", epochs, 1))


def _cases(template: Case, combinations: list[Settings]) -> list[Case]:
    """In a sweep, a case is named by the settings that set it apart."""
    first = combinations[0]
    swept = [
        name for name in first if any(repr(row[name]) != repr(first[name]) for row in combinations)
    ]
    cases = []
    for settings, shown in zip(combinations, redact_sweep(combinations), strict=True):
        name = " ".join(f"{key}={shown[key]}" for key in swept)
        cases.append(replace(template, name=name or template.name, settings=settings))
    return cases


def _listed(value: Any) -> str:
    is_list = isinstance(value, Sequence) and not isinstance(value, str)
    return ",".join(map(str, value)) if is_list else str(value)


def _with_count(dataset: DatasetInfo, results: list[Result]) -> DatasetInfo:
    """A format that does not declare its records has been counted, if an epoch of it ended."""
    counts = (
        result.epoch_records
        for result in results
        if result.settings.get("engine") == "native"
        and result.settings.get("shard_count", 1) == 1
        and result.records_rule != "option"
    )
    return replace(dataset, records=dataset.records or next(filter(None, counts), None))
