"""`feedrate watch`."""

import os
import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from feedrate.agent.errors import FeedrateError, UsageError
from feedrate.agent.hook.session import TRACED
from feedrate.agent.timeline.ring import AT
from feedrate.api import checkpoints, outputs, runs
from feedrate.api.watch_run import run_of
from feedrate.jobs import track_roles
from feedrate.jobs.follower import Follower
from feedrate.jobs.job_end import stop_job
from feedrate.jobs.script import Script, hook_folder
from feedrate.jobs.track_activity import activity_of
from feedrate.model import values
from feedrate.model.redact import redact_run
from feedrate.model.run import Run
from feedrate.runners.signal_relay import Relay, catching
from feedrate.traces import writing

DEFAULT_EVERY = "30s"
POLL_SECONDS = 0.2
# `--for` counts from the first item, so that imports and downloads do not use it up. Where no item
# comes, it counts from this long after the start.
PATIENCE_SECONDS = 60.0

_NOT_HOOKED = (
    "Not observed: `python -I`, `-E` and `-S` keep the hook out, as does a launcher or container "
    "that replaces PYTHONPATH, and no process below the command has loaded it."
)
_NO_LOADER = (
    "Not observed: no DataLoader, tf.data or Grain iterator was found. For any other loader, loop "
    "over feedrate.watch(loader). A child started with `python -I` or its own PYTHONPATH is "
    "not seen."
)


@dataclass(frozen=True)
class Listener:
    # Given the run so far, from time to time.
    summary: Callable[[Run], None]
    # Called once, when the command ends or a limit is reached, with why any file was not saved.
    report: Callable[[Run, list[str]], None]


@dataclass(frozen=True)
class _Limit:
    steps: int | None
    seconds: float | None


def watch_command(
    command: Sequence[str],
    listener: Listener,
    *,
    steps: int | None = None,
    duration: values.Duration | None = None,
    stop: bool = False,
    every: values.Duration = DEFAULT_EVERY,
    output: str | os.PathLike[str] | None = None,
    force: bool = False,
    trace: str | os.PathLike[str] | None = None,
) -> int:
    """The command's exit code, negative for a signal; 0 if it was ended as `stop` asks."""
    check_command("watch", command)
    # Two steps and two waits are the fewest that can be timed, after the first step.
    limit = _Limit(
        values.at_least("--steps", steps, 4),
        None if duration is None else values.seconds("--for", duration),
    )
    every_seconds = values.seconds("--every", every)
    if stop and limit == _Limit(None, None):
        raise UsageError("--stop ends the script at a limit. Give --steps or --for with it.")
    output, trace = outputs.checked(command, output, trace, force)
    options = {"steps": steps, "for": duration, "stop": stop, "trace": trace}
    words = [*runs.command_line(["watch"], options), "--", *command]
    started = runs.now()

    with hook_folder() as (folder, relay), catching(relay):
        if trace is not None:
            (folder / TRACED).touch()
        script, follower = Script(command, folder, {}, None), Follower(folder)

        def run_so_far() -> Run:
            notes = notes_on(follower, script.exit_code())
            run = run_of(words, started, follower.tracks, follower.meters.usage, notes)
            return redact_run(run, os.environ)

        try:
            due = time.perf_counter() + every_seconds
            while not _follow(script, follower, relay, limit):
                if time.perf_counter() >= due:
                    follower.read()
                    run = run_so_far()
                    checkpoints.save(run, output)
                    listener.summary(run)
                    due = time.perf_counter() + every_seconds
            reached = script.exit_code() is None
            run = replace(run_so_far(), interrupted=relay.interrupted and not reached)
            if stop and reached:
                stop_job(script, follower, relay)
            for track in follower.tracks:
                track.release()
            listener.report(run, _save(run, follower, output, trace))
        finally:
            # Whatever has gone wrong here, the script is seen to its end.
            while (code := script.exit_code()) is None:
                time.sleep(POLL_SECONDS)
                relay.pass_on(script.send_signal)
    return 0 if stop and reached else code


def check_command(name: str, command: Sequence[str]) -> None:
    if not command or not command[0]:
        raise UsageError(f"Name the command to run, as in: feedrate {name} -- python train.py")


def notes_on(follower: Follower, exit_code: int | None) -> list[str]:
    notes = []
    if not follower.tracks:
        notes.append(_NO_LOADER if follower.is_hooked else _NOT_HOOKED)
    if fault := follower.fault:
        notes.append(fault)
    if exit_code and exit_code < 0:
        notes.append(f"The command was ended by a signal: {signal.strsignal(-exit_code)}.")
    elif exit_code:
        notes.append(f"The command exited with code {exit_code}.")
    return notes


def _save(
    run: Run,
    follower: Follower,
    output: str | os.PathLike[str] | None,
    trace: str | os.PathLike[str] | None,
) -> list[str]:
    """Returns what went wrong, since a full disk may not get in the script's way."""
    failures = []
    try:
        if output:
            outputs.save(run, output)
    except FeedrateError as error:
        failures.append(str(error))
    try:
        if trace and not outputs.keeps_earlier(run, trace, writing.KIND):
            writing.write(trace, activity_of(follower))
    except FeedrateError as error:
        failures.append(str(error))
    return failures


def _follow(script: Script, follower: Follower, relay: Relay, limit: _Limit) -> bool:
    """Wait a moment. Returns whether it is time to report."""
    time.sleep(POLL_SECONDS)
    relay.pass_on(script.send_signal)
    ended = script.exit_code() is not None
    if ended or limit.steps:
        follower.read()
    else:
        follower.read_if_due()
    tracks = follower.tracks
    if limit.steps and any(track.items >= limit.steps for track in tracks):
        main = track_roles.main_track(tracks)
        # A validation that comes first does not count.
        if main and main.items >= limit.steps and (ended or not main.facts.evaluating):
            for peer in track_roles.peers(main, tracks):
                peer.cut(limit.steps)
            return True
    if limit.seconds:
        firsts = [track.marks[0, AT] for track in tracks if len(track.marks)]
        began = min(firsts, default=script.began + PATIENCE_SECONDS)
        if time.perf_counter() >= began + limit.seconds:
            follower.read()
            return True
    return ended
