"""Keep hold of a tree of processes, and end it."""

import contextlib
import os
import time
from collections.abc import Callable, Collection, Iterable

import psutil

from feedrate.agent.trial.writes import between_writes

# These remove the shared memory and semaphores of their clients, once those have died.
_TRACKERS = ("multiprocessing.resource_tracker", "torch_shm_manager")
_TRACKER_GRACE_SECONDS = 1.0
_KILL_SECONDS = 3.0


class ProcessTree:
    """A process and its descendants. Each other process is looked at once, to stay cheap."""

    def __init__(self, pid: int) -> None:
        self.root = psutil.Process(pid)
        self._members = {pid: self.root}
        self._strangers: set[int] = set()

    def refresh(self) -> list[psutil.Process]:
        """The members, each after its parent."""
        pids = set(psutil.pids())
        self._strangers &= pids
        self._members = {pid: each for pid, each in self._members.items() if pid in pids}
        parents = {}
        for pid in pids - self._strangers - self._members.keys():
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                parents[process] = process.ppid()
        while born := [each for each, parent in parents.items() if parent in self._members]:
            for process in born:
                self._members[process.pid] = process
                del parents[process]
        self._strangers |= {process.pid for process in parents}
        return list(self._members.values())


def in_session(leader: int) -> list[psutil.Process]:
    """All but its leader. This finds an orphan also where nothing could adopt it."""
    found = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if pid not in (0, leader) and os.getsid(pid) == leader:
                found.append(psutil.Process(pid))
    return found


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def all_end(
    processes: Collection[psutil.Process], seconds: float, pause: Callable[[], None]
) -> bool:
    """Wait for them to end by themselves. Returns whether they did."""
    deadline = time.monotonic() + seconds
    while any(map(is_alive, processes)):
        if time.monotonic() > deadline:
            return False
        pause()
    return True


def end_all(find: Callable[[], Iterable[psutil.Process]]) -> set[str]:
    """Kill what `find` gives until it gives nothing alive, as any of them may be forking.

    None is killed while it writes a file, if that can be helped. Returns the files where not.
    """

    def living() -> list[psutil.Process]:
        return [process for process in find() if is_alive(process)]

    def doomed() -> list[psutil.Process]:
        return [process for process in living() if not _is_tracker(process)]

    cut_files: set[str] = set()
    if doomed():
        with between_writes(lambda: [each.pid for each in doomed()]) as cut_files:
            _kill(doomed())
    began = time.monotonic()
    # Past the limit, they are stuck in the kernel with the signal pending.
    while living() and (elapsed := time.monotonic() - began) < _KILL_SECONDS:
        _kill(living() if elapsed > _TRACKER_GRACE_SECONDS else doomed())
        time.sleep(0.002)
    return cut_files


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


def _is_tracker(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        command = " ".join(process.cmdline())
        return any(name in command for name in _TRACKERS)
    return False
