"""Run a training command under `watch`, and follow it to its end or to a limit."""

import contextlib
import logging
import signal
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from feedrate.agent.hook.named_loader import TARGET
from feedrate.agent.hook.session import TRACED
from feedrate.agent.timeline.ring import AT
from feedrate.jobs import loader_name, track_roles
from feedrate.jobs.follower import Follower
from feedrate.jobs.job_end import stop_job
from feedrate.jobs.script import Script, hook_folder
from feedrate.runners.signal_relay import Relay, catching

POLL_SECONDS = 0.2
# `--for` counts from the first item, so that imports and downloads do not use it up. Where no item
# comes, it counts from this long after the start, which is also when the user is told so.
PATIENCE_SECONDS = 60.0

_NOT_HOOKED = (
    "Not observed: `python -I`, `-E` and `-S` keep the hook out, as does a launcher or container "
    "that replaces PYTHONPATH, and no process below the command has loaded it."
)
_NO_LOADER = (
    "Not observed: no loader of PyTorch, tf.data, Grain, Keras or Ray Data was found. For another, "
    "name the function that fetches a batch with --loader FILE:NAME, or loop over "
    "feedrate.watch(loader). A child started with `python -I` or its own PYTHONPATH is not seen."
)

_log = logging.getLogger("feedrate")


@dataclass(frozen=True)
class Limit:
    steps: int | None
    seconds: float | None


class WatchedJob:
    def __init__(self, script: Script, folder: Path, relay: Relay, loader: str | None) -> None:
        # Where the hook reports.
        self.folder = folder
        self.follower = Follower(folder)
        # By `perf_counter`.
        self.began = script.began
        # Whether the job was still running when its limit came.
        self.reached_limit = False
        self._script = script
        self._relay = relay
        self._loader = loader
        self._was_stopped = False
        self._may_hint = True

    def follow(self, limit: Limit, every_seconds: float) -> Iterator[None]:
        """Yields whenever a summary is due, and ends when it is time to report."""
        due = time.perf_counter() + every_seconds
        while not self._is_over(limit):
            if time.perf_counter() >= due:
                self.follower.read()
                yield
                due = time.perf_counter() + every_seconds
        self.reached_limit = self.exit_code() is None

    @property
    def interrupted(self) -> bool:
        return self._relay.interrupted and not self.reached_limit

    @property
    def lacks_its_named_loader(self) -> bool:
        return bool(self._loader) and not any(e.facts.is_named for e in self.follower.tracks)

    def notes(self) -> list[str]:
        return notes_on(self.follower, self.exit_code(), self._loader)

    def release(self, stop: bool) -> None:
        """Time no more of it. With `stop`, a job that is running is ended between two steps."""
        self._may_hint = False
        if stop and (self.reached_limit or self.exit_code() is None):
            self._was_stopped = True
            stop_job(self._script, self.follower, self._relay)
        for track in self.follower.tracks:
            track.release()

    def wait(self) -> int:
        """Its exit code, negative for a signal; 0 if it was stopped."""
        while (code := self.exit_code()) is None:
            self.pause()
        return 0 if self._was_stopped else code

    def exit_code(self) -> int | None:
        """None while it runs, and negative for a signal."""
        return self._script.exit_code()

    def pass_on_signals(self) -> None:
        self._relay.pass_on(self._script.send_signal)

    def pause(self) -> None:
        """Wait for one poll. If no loader has turned up in good time, say so once."""
        time.sleep(POLL_SECONDS)
        self.pass_on_signals()
        is_late = time.perf_counter() >= self.began + PATIENCE_SECONDS
        if is_late and self._may_hint and self.exit_code() is None:
            self._may_hint = False
            self.follower.read()
            if why := _why_unseen(self.follower, self._loader):
                _log.warning("feedrate: After %g s, the job goes on. %s", PATIENCE_SECONDS, why)

    def _is_over(self, limit: Limit) -> bool:
        """Waits a moment first."""
        self.pause()
        ended = self.exit_code() is not None
        if ended or limit.steps:
            self.follower.read()
        else:
            self.follower.read_if_due()
        tracks = self.follower.tracks
        may_count = ended or not self.lacks_its_named_loader
        if limit.steps and may_count and any(track.items >= limit.steps for track in tracks):
            main = track_roles.main_track(tracks)
            # A validation that comes first does not count, unless it was asked for.
            counts = main and (ended or main.facts.is_named or not main.facts.evaluating)
            if main and counts and main.items >= limit.steps:
                for peer in track_roles.peers(main, tracks):
                    peer.cut(limit.steps)
                return True
        if limit.seconds:
            firsts = [each.first_step[AT] for each in tracks if each.first_step is not None]
            began = min(firsts, default=self.began + PATIENCE_SECONDS)
            if time.perf_counter() >= began + limit.seconds:
                self.follower.read()
                return True
        return ended


@contextlib.contextmanager
def watching(
    command: Sequence[str],
    is_traced: bool,
    *,
    loader: str | None = None,
    env: Mapping[str, str] | None = None,
    stdout: int | None = None,
    prepare: Callable[[Path], object] | None = None,
) -> Iterator[WatchedJob]:
    """`prepare` is given the hook's folder before the script starts."""
    target = None if loader is None else loader_name.target_of(loader)
    with hook_folder() as (folder, relay), catching(relay):
        if target:
            (folder / TARGET).write_bytes(target.encode())
        if is_traced:
            (folder / TRACED).touch()
        if prepare:
            prepare(folder)
        job = WatchedJob(Script(command, folder, env or {}, stdout), folder, relay, loader)
        try:
            yield job
        finally:
            job.wait()  # whatever has gone wrong here, the script is seen to its end


def _why_unseen(follower: Follower, loader: str | None) -> str | None:
    """None once there is a loader to report on."""
    if not follower.is_hooked:
        return None if follower.tracks else _NOT_HOOKED
    if loader is not None:
        return loader_name.why_unmatched(loader, follower.folder, follower.tracks)
    return None if follower.tracks else _NO_LOADER


def notes_on(follower: Follower, exit_code: int | None, loader: str | None) -> list[str]:
    """`loader` is as `--loader` gives it."""
    notes = [why] if (why := _why_unseen(follower, loader)) else []
    if fault := follower.fault:
        notes.append(fault)
    if exit_code and exit_code < 0:
        notes.append(f"The command was ended by a signal: {signal.strsignal(-exit_code)}.")
    elif exit_code:
        notes.append(f"The command exited with code {exit_code}.")
    return notes
