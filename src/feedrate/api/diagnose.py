"""`feedrate diagnose`."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from feedrate.agent.case import Case
from feedrate.agent.errors import UsageError
from feedrate.agent.loaders import pipeline
from feedrate.agent.record_check import random_state
from feedrate.agent.settings import Settings
from feedrate.agent.trial import training_step
from feedrate.agent.trial.sources import LiveSource
from feedrate.agent.workload import Workload
from feedrate.api import outputs, runs, tracing
from feedrate.datasets import cases
from feedrate.diagnosis.brief import Brief
from feedrate.diagnosis.investigation import Investigation
from feedrate.model import values
from feedrate.model.result import Result
from feedrate.model.run import Run
from feedrate.runners import allocators
from feedrate.runners.machine import describe_machine
from feedrate.runners.runner import Runner
from feedrate.runners.sources import resolve
from feedrate.timing import own_lengths, pacing, presets
from feedrate.timing.isolation import run_anywhere
from feedrate.timing.observer import Observer

if TYPE_CHECKING:
    from feedrate.datasets.base import Dataset

DEFAULT_BUDGET = "55s"
# That must fit in the budget: the baseline has a small part of it, and needs several.
FEWEST_STEPS = 10


def diagnose(
    source: Any,
    *,
    step_time: values.Duration | None = None,
    step: Any = None,
    accelerators: int | None = None,
    settings: values.SweptSettings | None = None,
    args: Mapping[str, Any] | None = None,
    fields: str | Sequence[str] | None = None,
    budget: values.Duration | None = None,
    max_memory: int | str | None = None,
    records_per_item: int | None = None,
    python: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    trace: str | os.PathLike[str] | None = None,
    output: str | os.PathLike[str] | None = None,
    force: bool = False,
    _observer: Observer | None = None,
) -> Run:
    """Say whether input is the limit, which stage and line, why, and which change helps.

    `source` is what `measure` takes. The step is emulated by `step_time`, a duration or a preset's
    name, or is the function `step`, which is given each batch. docs/diagnose.md describes every
    argument. The answer is the run's `diagnosis`.
    """
    started, observer, args = runs.now(), _observer or Observer(), dict(args or {})
    fields = values.patterns(fields)
    resolved = resolve(source, args, fields)
    brief = make_brief(budget, max_memory, accelerators, step_time)
    if accelerators and step is None and step_time is None:
        raise UsageError("--accelerators needs the step of one: add --step-time or --step.")
    real = pacing.real_step(step, step_time)
    case = Case(
        name=resolved.name,
        source=resolved.source,
        settings=one_each(settings or {}),
        process=runs.process(python, env),
        records_per_item=values.at_least("--records-per-item", records_per_item, 1),
        step_seconds=pacing.plain_step_seconds(step_time, brief.budget_seconds, FEWEST_STEPS),
        step=real.step,
    )
    output, trace = outputs.checked([*resolved.files, *real.files], output, trace, force)
    if resolved.dataset:
        case, brief = _for_dataset(resolved.dataset, case, brief)

    with contextlib.ExitStack() as borrowed:

        def design(runner: Runner, inline: bool) -> TracedInvestigation:
            if inline:
                borrowed.enter_context(random_state.randomness_kept(source))
            own = replace(brief, allocators={}, is_isolated=False) if inline else brief
            return TracedInvestigation(case, own, runner, observer, trace)

        outcome = run_anywhere([case], design, _inline_builder(source, args, step), observer)
    options = {
        "step_time": step_time,
        "step": real.name,
        "accelerators": accelerators,
        "set": one_each(settings or {}),
        "arg": {name: repr(value) for name, value in args.items()},
        "fields": fields,
        "budget": budget,
        "max_memory": max_memory,
        "records_per_item": records_per_item,
        "trace": trace,
        "python": python,
        "env": env,
    }
    found = outcome.experiment
    run = Run(
        command=runs.command_line(["diagnose", resolved.given], options),
        started=started,
        interrupted=outcome.ending.interrupted,
        machine=describe_machine(found.ready),
        results=outcome.noted(tracing.with_notes(found.results(), found.trace_notes)),
        dataset=brief.dataset,
        diagnosis=found.diagnosis(),
        comparisons=found.comparisons() or None,
    )
    return runs.hand_over(run, output, outcome.ending.error)


def make_brief(
    budget: values.Duration | None,
    max_memory: int | str | None,
    accelerators: int | None,
    step_time: values.Duration | None = None,
) -> Brief:
    return Brief(
        budget_seconds=values.budget_seconds(budget, DEFAULT_BUDGET),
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
        runner: Runner,
        observer: Observer,
        path: str | os.PathLike[str] | None,
    ) -> None:
        super().__init__(case, brief, runner, observer)
        self.trace_notes = [] if path is None else [f"{path} was not written."]
        self._path, self._runner = path, runner

    def run(self) -> None:
        super().run()
        if self._path is not None and self.ready:
            step_seconds = self.case.step_seconds or self.diagnosis().step_seconds
            case = replace(self.case, step=None, step_seconds=step_seconds)
            budget_seconds = self._brief.budget_seconds
            self.trace_notes = tracing.record(self._path, [case], self._runner, budget_seconds)

    def results(self) -> list[Result]:
        pairs = {each.pairs for each in self.comparisons()}
        return [
            own_lengths.within_budget(_of_a_proof(each) if len(each.trials) in pairs else each)
            for each in super().results()
        ]


def _of_a_proof(result: Result) -> Result:
    """Its trials are short by design. A longer one has sized them, and agrees on the verdict."""
    return replace(result, warnings=[each for each in result.warnings if each.code != "few-items"])


def one_each(settings: values.SweptSettings) -> Settings:
    first, *others = values.combinations(settings)
    if others:
        raise UsageError("diagnose starts from one value of each setting. To sweep, use measure.")
    return first


def _for_dataset(dataset: "Dataset", case: Case, brief: Brief) -> tuple[Case, Brief]:
    # Imported here: the readers take a while to import, and a pipeline's run needs none of them.
    from feedrate.datasets import storage_cases

    if case.step and isinstance(case.step.source, LiveSource) and not case.step.source.payload:
        raise UsageError("A dataset's step has to be sent to another process, and this one cannot.")
    info, (case,) = cases.for_trials(dataset, [case])
    records, warnings = storage_cases.count(dataset)
    info = replace(dataset.complete(info), warnings=[*info.warnings, *warnings])
    return case, replace(brief, dataset=info, dataset_records=records)


def _inline_builder(source: Any, args: dict[str, Any], step: Any) -> Any:
    def build(case: Case) -> Workload:
        if isinstance(source, str) or isinstance(step, str):
            raise UsageError(
                "The source or the step cannot be sent to another process, so both have to run in "
                "this one. Pass both as objects, and neither by its name."
            )
        is_function = pipeline.is_factory(source)
        workload = pipeline.build(
            source if is_function else random_state.copy_of(source), args, case
        )
        return training_step.with_step(workload, step, case.step.replay) if case.step else workload

    return build
