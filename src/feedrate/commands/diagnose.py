"""`feedrate diagnose`."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from feedrate.commands import datasets, runs, tracing, values
from feedrate.commands.machine import describe_machine
from feedrate.commands.running import run_anywhere
from feedrate.commands.sources import resolve
from feedrate.diagnosis import presets
from feedrate.diagnosis.brief import Brief
from feedrate.diagnosis.investigation import Investigation
from feedrate.errors import UsageError
from feedrate.executors import allocators
from feedrate.executors.executor import Executor
from feedrate.experiments.observer import Observer
from feedrate.model.case import Case, DatasetSource, LiveSource, NamedSource, Settings, TrainingStep
from feedrate.model.run import Run
from feedrate.workloads import borrowing, pipeline, stepping
from feedrate.workloads.workload import Workload

DEFAULT_BUDGET = "55s"


def diagnose(
    source: Any,
    *,
    step_time: values.Duration | None = None,
    step: Any = None,
    accelerators: int | None = None,
    settings: values.SweptSettings | None = None,
    args: Mapping[str, Any] | None = None,
    fields: str | Sequence[str] = (),
    budget: values.Duration = DEFAULT_BUDGET,
    max_memory: int | str | None = None,
    records_per_item: int | None = None,
    python: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    trace: str | os.PathLike[str] | None = None,
    output: str | os.PathLike[str] | None = None,
    _observer: Observer | None = None,
) -> Run:
    """Say whether input is the limit, which stage and line, why, and which change helps.

    `source` is what `measure` takes. The step is emulated by `step_time`, a duration or a preset's
    name, or is the function `step`, which is given each batch. docs/diagnose.md describes every
    argument. The answer is the run's `diagnosis`.
    """
    started, observer, args = runs.now(), _observer or Observer(), dict(args or {})
    fields = [fields] if isinstance(fields, str) else list(fields)
    resolved = resolve(source, args, fields)
    brief = make_brief(budget, max_memory, accelerators, step_time)
    if step is not None and step_time is not None:
        raise UsageError("--step and --step-time both say what the step is. Give one of them.")
    if accelerators and step is None and step_time is None:
        raise UsageError("--accelerators needs the step of one: add --step-time or --step.")
    case = Case(
        name=resolved.name,
        source=resolved.source,
        settings=one_each(settings or {}),
        process=runs.process(python, env),
        records_per_item=values.at_least("--records-per-item", records_per_item, 1),
        step_seconds=None if brief.record_step_seconds else _step_seconds(step_time, brief),
        step=None if step is None else _training_step(step),
        spares_files=True,
    )
    inputs = tracing.files_of(case.source) + (
        tracing.files_of(case.step.source) if case.step else []
    )
    if output is not None:
        runs.check_output(output, inputs)
    if trace is not None:
        tracing.check(trace, inputs, output)
    if isinstance(case.source, DatasetSource):
        case, brief = _for_dataset(case.source, case, brief)

    with contextlib.ExitStack() as borrowed:

        def design(executor: Executor, inline: bool) -> TracedInvestigation:
            if inline:
                borrowed.enter_context(borrowing.randomness_kept(source))
            own = dataclasses.replace(brief, allocators={}, is_isolated=False) if inline else brief
            return TracedInvestigation(case, own, executor, observer, trace)

        outcome = run_anywhere([case], design, _inline_builder(source, args, step), observer)
    options = {
        "step_time": step_time,
        "step": step if step is None or isinstance(step, str) else resolve(step, {}, ()).name,
        "accelerators": accelerators,
        "set": one_each(settings or {}),
        "arg": {name: repr(value) for name, value in args.items()},
        "fields": fields,
        "budget": None if budget == DEFAULT_BUDGET else budget,
        "max_memory": max_memory,
        "records_per_item": records_per_item,
        "python": python,
        "env": env,
    }
    found = outcome.experiment
    run = Run(
        command=runs.command_line(["diagnose", resolved.name], options),
        started=started,
        interrupted=outcome.interrupted,
        machine=describe_machine(found.ready),
        results=outcome.noted(tracing.with_notes(found.results(), found.trace_notes)),
        dataset=brief.dataset,
        diagnosis=found.diagnosis(),
        comparisons=found.comparisons() or None,
    )
    return runs.hand_over(run, output)


def make_brief(
    budget: values.Duration,
    max_memory: int | str | None,
    accelerators: int | None,
    step_time: values.Duration | None = None,
) -> Brief:
    return Brief(
        budget_seconds=values.seconds("--budget", budget),
        machine=describe_machine(None),
        most_memory_bytes=None if max_memory is None else values.size("--max-memory", max_memory),
        accelerators=values.at_least("--accelerators", accelerators, 1),
        record_step_seconds=presets.record_seconds(step_time),
        allocators={name: allocators.shell_line(name) for name in allocators.installed()[:1]},
    )


class TracedInvestigation(Investigation):
    """Ends by tracing the baseline, if a file was named for that."""

    def __init__(
        self,
        case: Case,
        brief: Brief,
        executor: Executor,
        observer: Observer,
        path: str | os.PathLike[str] | None,
    ) -> None:
        super().__init__(case, brief, executor, observer)
        self.trace_notes = [] if path is None else [f"{path} was not written."]
        self._path, self._executor = path, executor

    def run(self) -> None:
        super().run()
        if self._path is not None and self.ready:
            step_seconds = self.case.step_seconds or self.diagnosis().step_seconds
            case = replace(self.case, step=None, step_seconds=step_seconds)
            budget_seconds = self._brief.budget_seconds
            self.trace_notes = tracing.record(self._path, [case], self._executor, budget_seconds)


def one_each(settings: values.SweptSettings) -> Settings:
    first, *others = values.combinations(settings)
    if others:
        raise UsageError("diagnose starts from one value of each setting. To sweep, use measure.")
    return first


def _step_seconds(step_time: values.Duration | None, brief: Brief) -> float | None:
    if step_time is None:
        return None
    if isinstance(step_time, str) and step_time[:1].isalpha():
        raise UsageError(
            f"--step-time takes a duration such as 20ms, or one of {', '.join(presets.NAMES)}; "
            f"not {step_time!r}."
        )
    seconds = values.seconds("--step-time", step_time)
    # The baseline has a small part of the budget, and needs several steps.
    if seconds >= brief.budget_seconds / 10:
        raise UsageError(
            f"A step of {seconds:g} s does not fit ten times in the budget of "
            f"{brief.budget_seconds:g} s. Give --step-time a unit, as in 20ms, or raise --budget."
        )
    return seconds


def _training_step(step: Any) -> TrainingStep:
    source = resolve(step, {}, ()).source
    if not isinstance(source, NamedSource | LiveSource):
        raise UsageError(f"--step takes file.py:function or package.module:function, not {step!r}.")
    return TrainingStep(source)


def _for_dataset(source: DatasetSource, case: Case, brief: Brief) -> tuple[Case, Brief]:
    # Imported here: the readers take a while to import, and a pipeline's run needs none of them.
    from feedrate.commands import storage
    from feedrate.datasets.catalog import open_dataset

    if case.step and isinstance(case.step.source, LiveSource) and not case.step.source.payload:
        raise UsageError("A dataset's step has to be sent to another process, and this one cannot.")
    info, (case,) = datasets.prepare(source, [case])
    dataset = open_dataset(source.path)
    (case,), _ = storage.prepare(dataset, source, [case], None, False)
    records, warnings = storage.count(dataset)
    info = replace(dataset.complete(info), warnings=[*info.warnings, *warnings])
    return case, dataclasses.replace(brief, dataset=info, dataset_records=records)


def _inline_builder(source: Any, args: dict[str, Any], step: Any) -> Any:
    def build(case: Case) -> Workload:
        if isinstance(source, str) or isinstance(step, str):
            raise UsageError(
                "The source or the step cannot be sent to another process, so both have to run in "
                "this one. Pass both as objects, and neither by its name."
            )
        is_function = pipeline.is_factory(source)
        workload = pipeline.build(source if is_function else borrowing.copy_of(source), args, case)
        return stepping.with_step(workload, step, case.step.replay) if case.step else workload

    return build
