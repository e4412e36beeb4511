"""Diagnose the loader of a training command, in trials that are forked from its held process."""

import contextlib
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from feedrate.agent.case import Case
from feedrate.agent.errors import FeedrateError, UsageError
from feedrate.diagnosis import baseline
from feedrate.diagnosis.job_diagnosis import run_of
from feedrate.diagnosis.source_diagnosis import TracedInvestigation
from feedrate.diagnosis.trials import Question
from feedrate.jobs import offers
from feedrate.jobs.follower import Follower
from feedrate.jobs.held_script import HeldRunner
from feedrate.jobs.script import Script, hook_folder
from feedrate.jobs.track import Track
from feedrate.jobs.watched_job import notes_on
from feedrate.model import figures
from feedrate.model.measured import Ending
from feedrate.model.output_file import OutputPath
from feedrate.model.result import Result
from feedrate.model.run import Run
from feedrate.runners.fork_server_link import ServerLostError
from feedrate.runners.machine import describe_machine
from feedrate.timing.caveats import in_process
from feedrate.timing.observer import Observer

# How long a script may take to reach its first steady steps. A download may come first.
PATIENCE_SECONDS = 1800.0
# A step is emulated by a sleep, and there is no shorter one.
SHORTEST_STEP_SECONDS = 1e-4

_IN_THE_SCRIPT = in_process("The script's process cannot be forked")


def diagnose_script(
    command: Sequence[str],
    variables: Mapping[str, str],
    case: Case,
    question: Question,
    trace: OutputPath | None,
    observer: Observer,
    saved_command: list[str],
    started: str,
) -> tuple[Run, FeedrateError | None]:
    """Run the script until its step time is known, hold it, diagnose its loader, and end it.

    Returns the run, and the error that ended it early.
    """
    has_own_step = case.step_seconds is None and question.record_step_seconds is None
    with contextlib.ExitStack() as stack:
        folder, _ = stack.enter_context(hook_folder())
        listener = stack.enter_context(offers.listening(folder))
        script, follower = Script(command, folder, variables, sys.stderr.fileno()), Follower(folder)
        stack.callback(script.kill)
        held, ending = None, Ending()
        with ending.noted():
            held = offers.await_offer(listener, follower, _while_running(script))
        for each in follower.tracks:
            each.cut(each.facts.undisturbed_items or each.items)
        notes = notes_on(follower, script.exit_code())
        run = run_of(saved_command, started, follower.tracks, follower.meters.usage, notes)
        if held is None:
            return _untried(run, script.exit_code(), ending.interrupted), ending.error
        track, connection = held
        stack.enter_context(connection)
        script.note_processes()
        watched = _result_for(track, run)
        step_seconds = case.step_seconds or _own_step_seconds(watched, track)
        case = replace(case, name=watched.name, step_seconds=step_seconds)
        try:
            runner = HeldRunner(connection, next(iter(track.facts.lines), None), folder)
        except ServerLostError:
            fault = follower.fault or "It has ended."
            raise UsageError(f"The script cannot run trials. {fault}") from None
        emulated = replace(watched, step_seconds=step_seconds) if has_own_step else None
        question = replace(question, allocators={}, is_isolated=runner.can_fork, script=emulated)
        found = TracedInvestigation(case, question, runner, observer, trace)
        with ending.noted():
            found.run()

    results = found.results()
    if not runner.can_fork:
        results = [replace(each, warnings=[_IN_THE_SCRIPT, *each.warnings]) for each in results]
    diagnosis = found.diagnosis()
    notes = _notes_on(watched, run)
    if results and has_own_step and not (question.accelerators or case.settings):
        notes += filter(None, [baseline.emulation_doubt(watched, results[0])])
    run = replace(
        run,
        interrupted=ending.interrupted,
        machine=describe_machine(found.ready) if found.ready else run.machine,
        results=[*results, replace(watched, name=f"{watched.name} in the script")],
        diagnosis=replace(diagnosis, notes=[*notes, *diagnosis.notes]),
        comparisons=found.comparisons() or None,
    )
    return run, ending.error


def _while_running(script: Script) -> Callable[[], bool]:
    def goes_on() -> bool:
        script.note_processes()
        return script.exit_code() is None and time.perf_counter() < script.began + PATIENCE_SECONDS

    return goes_on


def _result_for(track: Track, run: Run) -> Result:
    """Of its process's results, the one with as many items."""
    return next(
        result
        for result in run.results or ()
        if result.loop and (result.loop.pid, result.loop.items) == (track.facts.pid, track.items)
    )


def _own_step_seconds(watched: Result, track: Track) -> float:
    """Without what the loader's work adds to it. In the trials, the loader adds that again."""
    seen = [each for each in (watched.step_seconds, track.facts.solo_step_seconds) if each]
    return max(min(seen, default=0.0), SHORTEST_STEP_SECONDS)


def _untried(run: Run, exit_code: int | None, interrupted: bool) -> Run:
    """What watching showed, and a failed case that says why there is no more."""
    if interrupted:
        return replace(run, interrupted=True)
    why = f"It had not reached them after {PATIENCE_SECONDS / 60:g} minutes."
    if exit_code is not None:
        why = "It ended first, or has no loader that can be timed."
    reason = f"No fix was tried: the script has to be held after a few steady steps. {why}"
    failed = Result(name="the script", settings={}, status="failed", reason=reason)
    return replace(run, results=[*(run.results or ()), failed])


def _notes_on(watched: Result, run: Run) -> list[str]:
    """Where the trials' emulated step may differ from the script's real one."""
    assert watched.loop is not None
    notes = []
    if watched.step_seconds and watched.stall_share is not None:
        notes.append(
            f"In the script, a {figures.duration(watched.step_seconds)} step waited "
            f"{figures.share(watched.stall_share)} of the time."
        )
    if watched.loop.upper_bound:
        notes.append(
            f"The real step may be longer, and the gain smaller: {watched.loop.upper_bound}. "
            "--step-time gives the trials another step."
        )
    if len({each.loop.pid for each in run.results or () if each.loop}) > 1:
        notes.append("The other ranks stood still during the trials, which had their cores too.")
    return notes
