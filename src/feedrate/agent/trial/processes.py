"""Keep hold of a tree of processes, and end it."""

import contextlib
import ctypes
import os
import sys
import time
from collections.abc import Callable, Iterable

import psutil

from .writes import between_writes

_PR_SET_CHILD_SUBREAPER = 36  # from linux/prctl.h
# These remove the shared memory and semaphores of their clients, once those have died.
_JANITORS = ("multiprocessing.resource_tracker", "torch_shm_manager")
_JANITOR_GRACE_SECONDS = 1.0
_KILL_SECONDS = 3.0


def adopt_orphans() -> None:
    """Make this process the parent of any descendant whose own parent ends."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def offer_to_the_oom_killer() -> None:
    """When memory runs out, Linux is to kill this process, and not the one with the results."""
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")


def in_session(leader: int) -> list[psutil.Process]:
    """All but its leader. This finds an orphan also where nothing could adopt it."""
    found = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if pid not in (0, leader) and os.getsid(pid) == leader:
                found.append(psutil.Process(pid))
    return found


def keep_to_core(number: int) -> None:
    """Only the calling thread, and only on Linux."""
    with contextlib.suppress(AttributeError, OSError):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cores[number % len(cores)]])


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def end_all(find: Callable[[], Iterable[psutil.Process]]) -> set[str]:
    """Kill what `find` gives until it gives nothing alive, as any of them may be forking.

    None is killed while it writes a file, if that can be helped. Returns the files where not.
    """

    def living() -> list[psutil.Process]:
        return [process for process in find() if is_alive(process)]

    def doomed() -> list[psutil.Process]:
        return [process for process in living() if not _is_janitor(process)]

    cut_files: set[str] = set()
    if doomed():
        with between_writes(doomed) as cut_files:
            _kill(doomed())
    began = time.monotonic()
    # Past the limit, they are stuck in the kernel with the signal pending.
    while living() and (elapsed := time.monotonic() - began) < _KILL_SECONDS:
        _kill(living() if elapsed > _JANITOR_GRACE_SECONDS else doomed())
        time.sleep(0.002)
    return cut_files


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


def _is_janitor(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        command = " ".join(process.cmdline())
        return any(name in command for name in _JANITORS)
    return False
