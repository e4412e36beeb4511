"""`feedrate watch -- COMMAND`. `feedrate.watch(loader)` is in watch_loop.py."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Protocol

from feedrate.agent.errors import FeedrateError, UsageError
from feedrate.api import options
from feedrate.api.options import Form, Option, switch
from feedrate.model import values
from feedrate.model.values import TrainingCommand

if TYPE_CHECKING:
    from feedrate.model.run import Run

_COMMAND = Option(
    "The training command, as you would run it.",
    "-- COMMAND...",
    Form(list[str], list, lambda _, words: TrainingCommand(words)),
)
_FOR = Option("Stop timing this long after the first step.", "TIME", flags=("--for",))
_NO_COMMAND = TrainingCommand([])
LOADER = Option(
    "The function or class that fetches batches, or FILE:LINE of the loader to report on.",
    "FILE:NAME",
)
LoaderName = Annotated[str | None, LOADER]


class Listener(Protocol):
    def summary(self, run: "Run") -> None:
        """Given the run so far, from time to time."""

    def report(self, run: "Run", failures: list[str]) -> None:
        """Called once, when the command ends or a limit is reached, with why a file is missing."""


def watch(
    command: Annotated[TrainingCommand, _COMMAND] = _NO_COMMAND,
    *,
    # Two steps and two waits are the fewest that can be timed, after the first step.
    steps: Annotated[int | None, options.steps(least=4)] = None,
    duration: Annotated[values.Duration | None, _FOR] = None,
    stop: Annotated[bool, switch("End the script at --steps or --for.")] = False,
    loader: LoaderName = None,
    every: Annotated[
        values.Duration, Option("Print a line of summary this often.", "TIME", is_saved=False)
    ] = "30s",
    trace: options.Trace = None,
    output: options.Output = None,
    force: options.Force = False,
    listener: Listener,
) -> int:
    """The command's exit code, negative for a signal; 0 if it was ended as `stop` asks."""
    from feedrate.api import outputs
    from feedrate.api.invocation import Invocation
    from feedrate.diagnosis.job_diagnosis import run_of
    from feedrate.jobs.track_activity import activity_of
    from feedrate.jobs.watched_job import Limit, watching
    from feedrate.model.secrets.redaction import redact_run
    from feedrate.traces import perfetto

    call = Invocation(watch, locals())
    limit = Limit(steps, None if duration is None else values.seconds("--for", duration))
    every_seconds = values.seconds("--every", every)
    if stop and not (limit.steps or limit.seconds):
        raise UsageError("--stop ends the script at a limit. Give --steps or --for with it.")
    call.check_outputs(command.words)

    def run_so_far() -> "Run":
        tracks, usage_of = job.follower.tracks, job.follower.meters.usage
        run = run_of(call.command, call.started, tracks, usage_of, job.notes(), began=job.began)
        return redact_run(run, os.environ)

    def save_run() -> None:
        if call.output:
            outputs.save(run, call.output)

    def save_trace() -> None:
        if call.trace and not outputs.keeps_earlier(run, call.trace, perfetto.KIND):
            perfetto.write(call.trace, activity_of(job.follower))

    with watching(command.words, is_traced=call.trace is not None, loader=loader) as job:
        for _ in job.follow(limit, every_seconds):
            run = run_so_far()
            outputs.checkpoint(run, call.output)
            listener.summary(run)
        run = replace(run_so_far(), interrupted=job.interrupted)
        job.release(stop)
        failures = []
        for save in (save_run, save_trace):
            try:
                save()
            except FeedrateError as error:  # a full disk may not get in the script's way
                failures.append(str(error))
        listener.report(run, failures)
        return job.wait()
