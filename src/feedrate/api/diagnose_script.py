"""`feedrate diagnose -- COMMAND`."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from feedrate.agent.case import Case
from feedrate.agent.errors import UsageError
from feedrate.agent.hook.session import FAULT_WORDS
from feedrate.agent.trial.sources import LiveSource
from feedrate.api import outputs, runs, tracing
from feedrate.api.diagnose import FEWEST_STEPS, TracedInvestigation, make_brief, one_each
from feedrate.api.watch import check_command, notes_on
from feedrate.api.watch_run import run_of
from feedrate.diagnosis import step_load
from feedrate.jobs import offers
from feedrate.jobs.follower import Follower
from feedrate.jobs.script import Script, hook_folder
from feedrate.jobs.track import Track
from feedrate.model import figures, values
from feedrate.model.result import Caveat, Result
from feedrate.model.run import Run
from feedrate.runners.fork_server_link import ParentLostError
from feedrate.runners.held_script import HeldRunner
from feedrate.runners.machine import describe_machine
from feedrate.timing import pacing
from feedrate.timing.ending import Ending
from feedrate.timing.observer import Observer
from feedrate.version import VERSION

# How long a script may take to reach its first steady steps. A download may come first.
PATIENCE_SECONDS = 1800.0
# A step is emulated by a sleep, and there is no shorter one.
SHORTEST_STEP_SECONDS = 1e-4

_IN_THE_SCRIPT = Caveat(
    "in-process",
    "The script's process cannot be forked, so the trials ran inside it. They are less independent "
    "than the interval assumes, and CPU and memory are the whole process's.",
)


def diagnose_script(
    command: Sequence[str],
    *,
    step_time: values.Duration | None = None,
    accelerators: int | None = None,
    settings: values.SweptSettings | None = None,
    budget: values.Duration | None = None,
    max_memory: int | str | None = None,
    records_per_item: int | None = None,
    env: Mapping[str, str] | None = None,
    trace: str | os.PathLike[str] | None = None,
    output: str | os.PathLike[str] | None = None,
    force: bool = False,
    observer: Observer,
) -> Run:
    """Run the script until its step time is known, hold it, diagnose its loader, and end it."""
    check_command("diagnose", command)
    brief = replace(make_brief(budget, max_memory, accelerators, step_time), allocators={})
    case = Case(
        name="",
        source=LiveSource(None),
        settings=one_each(settings or {}),
        records_per_item=values.at_least("--records-per-item", records_per_item, 1),
        step_seconds=pacing.plain_step_seconds(step_time, brief.budget_seconds, FEWEST_STEPS),
    )
    output, trace = outputs.checked(command, output, trace, force)
    options = {
        "step_time": step_time,
        "accelerators": accelerators,
        "set": case.settings,
        "budget": budget,
        "max_memory": max_memory,
        "records_per_item": records_per_item,
        "trace": trace,
        "env": env,
    }
    words = [*runs.command_line(["diagnose"], options), "--", *command]
    started, variables = runs.now(), dict(runs.process(None, env).env)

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
        run = run_of(words, started, follower.tracks, follower.meters.usage, notes)
        if held is None:
            return runs.hand_over(
                _untried(run, script.exit_code(), ending.interrupted), output, ending.error
            )
        track, connection = held
        stack.enter_context(connection)
        script.note_processes()
        watched = _result_for(track, run)
        step_seconds = case.step_seconds or _own_step_seconds(watched, track)
        case = replace(case, name=watched.name, step_seconds=step_seconds)
        try:
            runner = HeldRunner(connection, next(iter(track.facts.lines), None))
        except ParentLostError:
            cause = (follower.fault or "it has ended").removeprefix(FAULT_WORDS)
            raise UsageError(
                f"The script's interpreter cannot run trials: {cause}. It needs feedrate "
                f"{VERSION} installed. `feedrate watch` works without."
            ) from None
        emulated = replace(watched, step_seconds=step_seconds) if step_time is None else None
        brief = replace(brief, is_isolated=runner.can_fork, script=emulated)
        found = TracedInvestigation(case, brief, runner, observer, trace)
        with ending.noted():
            found.run()

    results = tracing.with_notes(found.results(), found.trace_notes)
    if not runner.can_fork:
        results = [replace(each, warnings=[_IN_THE_SCRIPT, *each.warnings]) for each in results]
    diagnosis = found.diagnosis()
    notes = _notes_on(watched, run)
    if results and not (step_time or accelerators or case.settings):
        notes += filter(None, [step_load.doubt(watched, results[0])])
    run = replace(
        run,
        interrupted=ending.interrupted,
        machine=describe_machine(found.ready) if found.ready else run.machine,
        results=[*results, replace(watched, name=f"{watched.name} in the script")],
        diagnosis=replace(diagnosis, notes=[*notes, *diagnosis.notes]),
        comparisons=found.comparisons() or None,
    )
    return runs.hand_over(run, output, ending.error)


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
