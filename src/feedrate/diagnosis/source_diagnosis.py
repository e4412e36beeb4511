"""Set up and run the investigation of a source: a dataset, or a pipeline that feedrate builds."""

import contextlib
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from feedrate.agent.case import Case
from feedrate.agent.errors import UsageError
from feedrate.agent.loaders import pipeline
from feedrate.agent.record_check import random_state
from feedrate.agent.trial import training_step
from feedrate.agent.trial.sources import LiveSource
from feedrate.agent.workload import Workload
from feedrate.datasets import cases
from feedrate.diagnosis.handover.drafts import Handover
from feedrate.diagnosis.investigation import Investigation
from feedrate.diagnosis.trials import Question
from feedrate.model import values
from feedrate.model.measured import Measured
from feedrate.model.output_file import OutputPath
from feedrate.model.result import Result
from feedrate.runners import allocators
from feedrate.runners.machine import describe_machine, usable_memory_bytes
from feedrate.runners.runner import Runner
from feedrate.timing import step_options
from feedrate.timing.caveats import FEW_ITEMS
from feedrate.timing.experiment import run_anywhere
from feedrate.timing.observer import Observer
from feedrate.timing.tracer import Tracer

if TYPE_CHECKING:
    from feedrate.datasets.format import Dataset

# That must fit in the budget: the baseline has a small part of it, and needs several.
FEWEST_STEPS = 10


def make_question(
    budget_seconds: float,
    most_memory_bytes: int | None,
    accelerators: int | None,
    step_time: values.Duration | None,
) -> Question:
    return Question(
        budget_seconds=budget_seconds,
        machine=describe_machine(None),
        most_memory_bytes=most_memory_bytes,
        accelerators=accelerators,
        record_step_seconds=values.preset_record_seconds(step_time),
        allocators={name: allocators.shell_line(name) for name in allocators.installed()[:1]},
    )


def start_case(
    settings: values.SweptSettings,
    records_per_item: int | None,
    step_time: values.Duration | None,
    budget_seconds: float,
) -> Case:
    """What a diagnosis starts from, still without its name and its source."""
    first, *others = values.combinations(settings)
    if others:
        raise UsageError("diagnose starts from one value of each setting. To sweep, use measure.")
    return Case(
        name="",
        source=LiveSource(None),
        settings=first,
        records_per_item=records_per_item,
        step_seconds=step_options.plain_step_seconds(step_time, budget_seconds, FEWEST_STEPS),
    )


class TracedInvestigation(Investigation):
    """Ends by tracing the baseline, if a file was named for that."""

    def __init__(
        self,
        case: Case,
        question: Question,
        runner: Runner,
        observer: Observer,
        trace: OutputPath | None,
    ) -> None:
        super().__init__(case, question, runner, observer)
        self._tracer, self._traced_in = Tracer(trace, question.budget_seconds), runner

    def run(self) -> None:
        super().run()
        if self.ready:
            step_seconds = self.case.step_seconds or self.diagnosis().step_seconds
            case = replace(self.case, step=None, step_seconds=step_seconds)
            self._tracer.record([case], self._traced_in)

    def results(self) -> list[Result]:
        pairs = {each.pairs for each in self.comparisons()}
        if self._what_ifs and self._what_ifs.baseline:
            pairs.add(len(self._what_ifs.baseline.trials))
        results = [
            _of_a_proof(each) if len(each.trials) in pairs else each for each in super().results()
        ]
        return self._tracer.noted(results)


def _of_a_proof(result: Result) -> Result:
    """Its trials are short by design. A longer one has sized them, and agrees on the verdict."""
    return replace(result, warnings=[each for each in result.warnings if each.code != FEW_ITEMS])


def diagnose_source(
    source: Any,
    args: dict[str, Any],
    step: Any,
    dataset: "Dataset | None",
    case: Case,
    question: Question,
    trace: OutputPath | None,
    observer: Observer,
) -> Measured:
    """The first three are as the user gave them, for where they cannot be sent to a trial."""
    handover = Handover([], has_own_start=bool(case.settings), has_defaults=not args)
    if dataset:
        case, question = _for_dataset(dataset, case, question)

    def build_inline(case: Case) -> Workload:
        if isinstance(source, str) or isinstance(step, str):
            raise UsageError(
                "The source or the step cannot be sent to another process, so both have to run in "
                "this one. Pass both as objects, and neither by its name."
            )
        own = source if pipeline.is_factory(source) else random_state.copy_of(source)
        workload = pipeline.build(own, args, case)
        return training_step.with_step(workload, step, case.step.replay) if case.step else workload

    with contextlib.ExitStack() as borrowed:

        def design(runner: Runner, inline: bool) -> TracedInvestigation:
            if inline:
                borrowed.enter_context(random_state.randomness_kept(source))
            own = replace(question, allocators={}, is_isolated=False) if inline else question
            return TracedInvestigation(case, own, runner, observer, trace)

        outcome = run_anywhere([case], design, build_inline, observer)
    found = outcome.experiment
    diagnosis = handover.finish(found.diagnosis())
    return Measured(
        outcome.noted(found.results()),
        found.ready,
        outcome.ending,
        dataset=question.dataset,
        diagnosis=diagnosis,
        comparisons=found.comparisons(),
        patch=handover.patch,
    )


def _for_dataset(dataset: "Dataset", case: Case, question: Question) -> tuple[Case, Question]:
    # Imported here: the readers take a while to import, and a pipeline's run needs none of them.
    from feedrate.datasets import levels

    if case.step and isinstance(case.step.source, LiveSource) and not case.step.source.can_be_sent:
        raise UsageError("A dataset's step has to be sent to another process, and this one cannot.")
    ready = cases.for_trials(dataset, [case], usable_memory_bytes())
    info, (case,) = ready.info, ready.cases
    records, warnings = levels.count(dataset)
    info = replace(dataset.complete(info), warnings=[*info.warnings, *warnings])
    return case, replace(
        question,
        dataset=info,
        dataset_records=records,
        has_a_file_per_record=dataset.has_a_file_per_record,
    )
