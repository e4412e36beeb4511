"""`feedrate diagnose`, of a source or of a training command."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Protocol

from feedrate.agent.errors import UsageError
from feedrate.api import options
from feedrate.api.options import COUNT, SOURCE, Option, switch
from feedrate.api.watch import LoaderName
from feedrate.model import values

if TYPE_CHECKING:
    from feedrate.agent.case import Case
    from feedrate.api.invocation import Invocation
    from feedrate.diagnosis.trials import Question
    from feedrate.model.run import Run
    from feedrate.timing.observer import Observer

DEFAULT_BUDGET = "55s"

SOURCE_OR_COMMAND = Option(
    "A dataset's path, or file.py:name or package.module:name for a pipeline. Or a training "
    "command, which really runs, and goes on to its own end.",
    "SOURCE | -- COMMAND...",
    SOURCE,
)
_OF_A_SOURCE = ("--step", "--arg", "--fields", "--python")
_OF_A_COMMAND = ("--stop", "--adopt", "--loader")
_OF_A_COPY = ("--step-time", "--accelerators", "--set")
_STOP = "End the command after the report, between two steps."
_PATCH = "Save the proven fix as a diff for git apply. No source file is touched."
_ADOPT = "Let the command go on with the proven settings, from its next epoch."


class JobListener(Protocol):
    def report(self, run: "Run", goes_on: bool) -> None:
        """Given the run as soon as it is known, while the job runs or before it is stopped."""

    def ended(self, exit_code: int) -> None:
        """Negative for a signal, and 0 if the job was stopped."""


def diagnose(
    source: Annotated[Any, SOURCE_OR_COMMAND],
    *,
    step_time: options.StepTime = None,
    step: options.Step = None,
    accelerators: Annotated[int | None, Option(options.ACCELERATORS, "N", COUNT, least=1)] = None,
    settings: options.Settings = None,
    args: options.Args = None,
    fields: options.Fields = None,
    budget: Annotated[values.Duration | None, options.budget(DEFAULT_BUDGET, in_all=True)] = None,
    max_memory: Annotated[
        int | str | None, Option("Recommend no fix that needs more, as in 8GB.", "SIZE")
    ] = None,
    stop: Annotated[bool, switch(_STOP)] = False,
    adopt: Annotated[bool, switch(_ADOPT)] = False,
    loader: LoaderName = None,
    records_per_item: options.RecordsPerItem = None,
    patch: Annotated[options.Path | None, Option(_PATCH, "FILE", is_saved=False)] = None,
    trace: options.Trace = None,
    python: options.Python = None,
    env: options.Env = None,
    output: options.Output = None,
    force: options.Force = False,
    _observer: "Observer | None" = None,
    _listener: JobListener | None = None,
) -> "Run":
    """Say whether input is the limit, which stage and line, why, and which change helps.

    `source` is what `measure` takes. The step is emulated by `step_time`, a duration or a preset's
    name, or is the function `step`, which is given each batch. docs/diagnose.md describes every
    argument. The answer is the run's `diagnosis`.
    """
    from feedrate.api.invocation import Invocation
    from feedrate.diagnosis.source_diagnosis import diagnose_source, make_question, start_case
    from feedrate.runners.source_names import resolve
    from feedrate.timing import step_options

    fields = values.patterns(fields)
    call = Invocation(diagnose, locals())
    budget_seconds = values.budget_seconds(budget, DEFAULT_BUDGET)
    most_bytes = None if max_memory is None else values.size("--max-memory", max_memory)
    question = make_question(budget_seconds, most_bytes, accelerators, step_time)
    case = start_case(settings or {}, records_per_item, step_time, budget_seconds)

    if isinstance(source, values.TrainingCommand):
        call.refuse(_OF_A_SOURCE, "is for a SOURCE. A command brings its own: leave it out.")
        if adopt:
            call.refuse(("--stop", *_OF_A_COPY), "does not go with --adopt. Leave one out.")
        call.check_outputs(source.words)
        question = replace(question, budget_seconds=0.0) if budget is None else question
        return _diagnose_job(source.words, call, case, question, _listener)

    call.refuse(_OF_A_COMMAND, "is for a command, as in: diagnose --stop -- python train.py")
    resolved = resolve(source, call.args, fields)
    if accelerators and step is None and step_time is None:
        raise UsageError("--accelerators needs the step of one: add --step-time or --step.")
    real = step_options.real_step(step, step_time)
    case = replace(
        case, name=resolved.name, source=resolved.source, process=call.process, step=real.step
    )
    call.check_outputs([*resolved.files, *real.files])
    measured = diagnose_source(
        source, call.args, step, resolved.dataset, case, question, call.trace, call.observer
    )
    return call.finish(measured)


def _diagnose_job(
    words: list[str],
    call: "Invocation",
    case: "Case",
    question: "Question",
    listener: JobListener | None,
) -> "Run":
    from feedrate.api import outputs
    from feedrate.api.invocation import hand_over
    from feedrate.diagnosis.job_investigation import Request
    from feedrate.diagnosis.script_diagnosis import diagnosing
    from feedrate.model.secrets.redaction import redact_run

    stop = "--stop" in call.given
    request = Request(
        case=case,
        question=question,
        stops=stop,
        adopts="--adopt" in call.given,
        trace=call.trace,
        observer=call.observer,
        command=call.command,
        started=call.started,
    )
    end = "is ended after the report" if stop else "goes on to its own end"

    def report(run: "Run", goes_on: bool) -> None:
        # With --stop this is the last report that is printed, so a pipe cannot wait.
        run = call.patch.save(found.handover.patch, run, is_last=not goes_on)
        outputs.checkpoint(run, call.output)
        if listener:
            listener.report(redact_run(run, os.environ), goes_on)

    with diagnosing(words, dict(call.process.env), call.given.get("--loader"), request) as found:
        call.observer.phase(f"the command really runs, writes its files, and {end}")
        found.follow(report)
        exit_code = found.job.wait()
        if listener:
            listener.ended(exit_code)
        run = found.run()
    run = call.patch.save(found.handover.patch, run)
    return hand_over(run, call.output, found.error, call.patch.failure)
