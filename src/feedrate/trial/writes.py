"""Find a moment at which processes can be ended without leaving a file half written.

Only Linux tells what a file is open for. Elsewhere every moment seems to be one.
"""

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Iterator

import psutil

from feedrate.trial.scratch import is_in_scratch

# A file that is open and has not changed for this long is being held, as a database's is, or its
# writer hangs. A download that stalls for longer has usually timed out.
QUIET_SECONDS = 10.0
# For a write that goes on and on. A checkpoint of 10 GB takes this long on a network drive.
LONGEST_WAIT_SECONDS = 120.0
_POLL_SECONDS = 0.002
# A process stops only once it is out of the kernel.
_STOPPING_SECONDS = 1.0


def files_being_written(process: psutil.Process) -> set[str]:
    """Not a log that is appended to, which is whole at any length, nor feedrate's own files."""
    found = set()
    with contextlib.suppress(psutil.Error, OSError):
        for file in process.open_files():
            flags = getattr(file, "flags", os.O_RDONLY)
            if flags & (os.O_WRONLY | os.O_RDWR) and not flags & os.O_APPEND:
                with contextlib.suppress(OSError):
                    if time.time() - os.path.getmtime(file.path) < QUIET_SECONDS:
                        found.add(file.path)
    return {path for path in found if not (path.startswith("/dev/shm/") or is_in_scratch(path))}


@contextlib.contextmanager
def between_writes(find: Callable[[], Iterable[psutil.Process]]) -> Iterator[set[str]]:
    """Inside, the processes stand still, so a signal reaches them before they open another file.

    Gives the files that are still being written once the wait has run out.
    """
    # Those that this process has too, such as a redirected output, were only inherited.
    inherited = {file.path for file in psutil.Process().open_files()}
    deadline = time.monotonic() + LONGEST_WAIT_SECONDS
    writers: set[psutil.Process] = set()
    stopped: set[psutil.Process] = set()

    def unfinished(process: psutil.Process) -> set[str]:
        return files_being_written(process) - inherited

    try:
        while True:
            running = set(find()) - stopped
            busy = {process: files for process in running if (files := unfinished(process))}
            if not running or time.monotonic() > deadline:
                break
            writers |= busy.keys()
            # Writers are seldom all between files at once, so each is caught by itself. The others
            # run on until then, since a writer may be waiting for their data.
            for process in (writers & running) - busy.keys() if busy else running:
                stopped.add(process)
                _stop(process)
                if unfinished(process):
                    stopped.remove(process)
                    _resume(process)
            if busy:
                time.sleep(_POLL_SECONDS)
        yield set().union(*busy.values())
    finally:
        for process in stopped:
            _resume(process)


def _stop(process: psutil.Process) -> None:
    deadline = time.monotonic() + _STOPPING_SECONDS
    with contextlib.suppress(psutil.Error):
        process.suspend()
        halted = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP, psutil.STATUS_ZOMBIE)
        while process.status() not in halted and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS / 10)


def _resume(process: psutil.Process) -> None:
    with contextlib.suppress(psutil.Error):
        process.resume()
