"""Find a moment at which processes can be ended without leaving a file half written.

Only Linux tells what a file is open for. Elsewhere every moment seems to be one.
"""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterable, Iterator

from .. import procfs
from ..scratch import is_in_scratch

# A file that is open and has not changed for this long is being held, as a database's is, or its
# writer hangs. One that has grown by less than a megabyte in this time is a log.
QUIET_SECONDS = 10.0
_LOG_BYTES = 1e6
# For a large write. A checkpoint of 10 GB takes this long on a network drive.
LONGEST_WAIT_SECONDS = 120.0
_POLL_SECONDS = 0.002
_STOPPING_SECONDS = 1.0


def files_being_written(pid: int) -> set[str]:
    """Not a log that is appended to, which is whole at any length, nor feedrate's own files."""
    found = set()
    for path, flags in procfs.open_files(pid):
        if flags & (os.O_WRONLY | os.O_RDWR) and not flags & os.O_APPEND:
            with contextlib.suppress(OSError):
                if time.time() - os.path.getmtime(path) < QUIET_SECONDS:
                    found.add(path)
    return {path for path in found if not (path.startswith("/dev/shm/") or is_in_scratch(path))}


@contextlib.contextmanager
def between_writes(find_pids: Callable[[], Iterable[int]]) -> Iterator[set[str]]:
    """Inside, the processes stand still, so a signal reaches them before they open another file.

    Gives the files that are still being written once the wait has run out.
    """
    # Those that this process has too, such as a redirected output, were only inherited.
    inherited = {path for path, _ in procfs.open_files(os.getpid())}
    patience = _Patience()
    # The files that each writer was first seen with.
    writers: dict[int, set[str]] = {}
    stopped: set[int] = set()

    def unfinished(process: int) -> set[str]:
        return files_being_written(process) - inherited

    try:
        while True:
            running = set(find_pids()) - stopped
            busy = {process: files for process in running if (files := unfinished(process))}
            in_hand = set[str]().union(*busy.values())
            if not running or patience.has_run_out(in_hand):
                break
            writers = busy | writers
            for process in running:
                # One that has gone on to other files is caught in a gap between two. Those that
                # write nothing run until the last, since a writer may be waiting for their data.
                has_moved_on = process in writers and busy.get(process) != writers[process]
                if has_moved_on or not busy:
                    stopped.add(process)
                    _stop(process)
                    if unfinished(process):
                        stopped.remove(process)
                        _send(process, signal.SIGCONT)
            if busy:
                time.sleep(_POLL_SECONDS)
        yield in_hand
    finally:
        for process in stopped:
            _send(process, signal.SIGCONT)


class _Patience:
    """Lasts for as long as a file grows faster than a log."""

    def __init__(self) -> None:
        self._began = self._grew_at = time.monotonic()
        self._sizes: dict[str, int] = {}

    def has_run_out(self, paths: set[str]) -> bool:
        now = time.monotonic()
        for path in paths:
            with contextlib.suppress(OSError):
                size = os.path.getsize(path)
                if size >= self._sizes.setdefault(path, size) + _LOG_BYTES:
                    self._sizes[path], self._grew_at = size, now
        return now > min(self._grew_at + QUIET_SECONDS, self._began + LONGEST_WAIT_SECONDS)


def _stop(pid: int) -> None:
    _send(pid, signal.SIGSTOP)
    procfs.wait_until_halted(pid, _STOPPING_SECONDS)


def _send(pid: int, number: signal.Signals) -> None:
    with contextlib.suppress(OSError):
        os.kill(pid, number)
