"""`feedrate measure`."""

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from feedrate.commands import allocators, datasets, runs, values
from feedrate.commands.machine import describe_machine
from feedrate.commands.sources import resolve
from feedrate.errors import UsageError
from feedrate.executors.executor import Executor, UnsendableSourceError
from feedrate.executors.inline import InlineExecutor
from feedrate.executors.local import LocalExecutor
from feedrate.experiments.observer import Observer
from feedrate.experiments.repeat import Goal
from feedrate.experiments.sweep import Sweep
from feedrate.model.case import Case, DatasetSource, LiveSource, NamedSource, Settings
from feedrate.model.dataset import DatasetInfo
from feedrate.model.messages import Length
from feedrate.model.redact import redact_settings, redact_text
from feedrate.model.result import Caveat, Result
from feedrate.model.run import Run
from feedrate.workloads import pipeline

DEFAULT_BUDGET = "20s"

_IN_PROCESS = Caveat(
    "in-process",
    "The source cannot be sent to another process, so its trials shared this one. They are less "
    "independent than the interval assumes, CPU and memory are the whole process's, and a hang "
    "cannot be ended. Pass a function that builds the pipeline.",
)


def measure(
    source: Any,
    *,
    settings: values.SweptSettings | None = None,
    args: Mapping[str, Any] | None = None,
    fields: str | Sequence[str] = (),
    budget: values.Duration = DEFAULT_BUDGET,
    step_time: values.Duration | None = None,
    steps: int | None = None,
    epochs: int | None = None,
    records_per_item: int | None = None,
    cache: str | None = None,
    limits: bool = False,
    allocator: str | Sequence[str] = (),
    python: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    output: str | os.PathLike[str] | None = None,
    _observer: Observer | None = None,
) -> Run:
    """Measure the sustained rate of a dataset or a pipeline.

    `source` is a dataset's path, `"file.py:name"`, `"package.module:name"`, a function that
    returns an iterable, or an iterable. A list of values in `settings` makes a sweep. Durations
    are seconds, or text such as `"20ms"`. docs/measure.md describes every argument.

    A case that fails is reported in its result. Bad usage and unreadable input raise
    `FeedrateError`. Ctrl-C raises a `KeyboardInterrupt` whose `run` holds what was finished.
    """
    started, observer, args = runs.now(), _observer or Observer(), dict(args or {})
    fields = [fields] if isinstance(fields, str) else list(fields)
    goal = Goal(values.seconds("--budget", budget), _length(steps, epochs))
    settings = allocators.among_settings(allocator, settings)
    resolved = resolve(source, args, fields)
    template = Case(
        name=resolved.name,
        source=resolved.source,
        process=runs.process(python, env),
        records_per_item=values.at_least("--records-per-item", records_per_item, 1),
        step_seconds=None if step_time is None else _step_seconds(step_time, goal),
    )
    cases = _cases(template, values.combinations(settings or {}))
    dataset = None
    if isinstance(template.source, DatasetSource):
        dataset, cases = _for_dataset(template.source, cases, cache, limits, output)
    elif cache or limits:
        option = "--cache" if cache else "--limits"
        raise UsageError(f"{option} is for a dataset, and {resolved.name} is code.")
    elif output is not None:
        named = template.source
        runs.check_output(output, [named.location] if isinstance(named, NamedSource) else [])

    sweep, inline, interrupted = _run(cases, goal, observer, source, args)
    options = {
        "set": {name: _listed(value) for name, value in (settings or {}).items()},
        "arg": {name: repr(value) for name, value in args.items()},
        "fields": fields,
        "budget": None if budget == DEFAULT_BUDGET else budget,
        "step_time": step_time,
        "steps": steps,
        "epochs": epochs,
        "records_per_item": records_per_item,
        "cache": cache,
        "limits": limits,
        "python": python,
        "env": env,
    }
    results = [_for_sharing(result, inline) for result in sweep.results()]
    run = Run(
        command=runs.command_line(["measure", resolved.name], options),
        started=started,
        interrupted=interrupted,
        machine=describe_machine(sweep.ready),
        results=results,
        dataset=_with_count(dataset, results) if dataset else None,
    )
    return runs.hand_over(run, output)


def _step_seconds(step_time: values.Duration, goal: Goal) -> float:
    seconds = values.seconds("--step-time", step_time)
    # A step of half the budget would look like a hang, and most likely lacks its unit.
    if seconds >= goal.budget_seconds / 2:
        raise UsageError(
            f"A step of {seconds:g} s does not fit twice in the budget of {goal.budget_seconds:g} "
            "s. Give --step-time a unit, as in 20ms, or raise --budget."
        )
    return seconds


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
    for settings in combinations:
        shown = redact_settings(settings)
        name = " ".join(f"{key}={shown[key]}" for key in swept)
        cases.append(replace(template, name=name or template.name, settings=settings))
    return cases


def _listed(value: Any) -> str:
    is_list = isinstance(value, Sequence) and not isinstance(value, str)
    return ",".join(map(str, value)) if is_list else str(value)


def _for_dataset(
    source: DatasetSource,
    cases: list[Case],
    cache: str | None,
    limits: bool,
    output: str | os.PathLike[str] | None,
) -> tuple[DatasetInfo, list[Case]]:
    # Imported here: the readers take a while to import, and a pipeline's run needs none of them.
    from feedrate.commands import storage
    from feedrate.datasets.catalog import open_dataset

    info, cases = datasets.prepare(source, cases)
    dataset = open_dataset(source.path)
    if output is not None:
        runs.check_output(output, [file.path for file in dataset.files])
    cases, warnings = storage.prepare(dataset, source, cases, cache, limits)
    return replace(info, warnings=[*info.warnings, *warnings]), cases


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


def _run(
    cases: list[Case], goal: Goal, observer: Observer, live: Any, args: dict[str, Any]
) -> tuple[Sweep, bool, bool]:
    """The sweep, whether it ran inline, and whether it was interrupted."""

    def attempt(executor: Executor, goal: Goal) -> tuple[Sweep, bool]:
        sweep = Sweep(cases, goal, executor, observer)
        try:
            sweep.run()
        except KeyboardInterrupt:
            return sweep, True
        return sweep, False

    source, process = cases[0].source, cases[0].process
    if not isinstance(source, LiveSource) or source.payload is not None:
        try:
            with LocalExecutor(observer.output) as executor:
                sweep, interrupted = attempt(executor, goal)
            return sweep, False, interrupted
        except UnsendableSourceError:
            pass
    if process.python or process.env:
        raise UsageError(
            "python and env need a source that can be sent to another process, and this one "
            "cannot. Pass a function that builds it."
        )
    if isinstance(live, Iterator):
        goal = dataclasses.replace(goal, most_trials=1)
    sweep, interrupted = attempt(
        InlineExecutor(lambda case: pipeline.build(live, args, case)), goal
    )
    return sweep, True, interrupted


def _for_sharing(result: Result, inline: bool) -> Result:
    warnings = [replace(each, message=redact_text(each.message)) for each in result.warnings]
    return replace(
        result,
        settings=redact_settings(result.settings),
        reason=result.reason and redact_text(result.reason),
        warnings=[_IN_PROCESS, *warnings] if inline else warnings,
    )
