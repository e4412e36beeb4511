"""A private folder through which a consumer switches its workers, and they report to it."""

from __future__ import annotations

import contextlib
import fcntl
import json
import mmap
import os
import shutil
import struct
import tempfile
import weakref
from collections.abc import Iterator
from typing import Any

from ..scratch import scratch
from .state import OFF

# The mode, and when it was set.
_SWITCH = struct.Struct("dq")


class Mailbox:
    def __init__(self, folder: str | None = None) -> None:
        """Makes a folder, or opens the consumer's."""
        self.folder = folder or tempfile.mkdtemp(prefix="feedrate-probe-", dir=scratch())
        path = os.path.join(self.folder, "switch")
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        weakref.finalize(self, os.close, self._file).atexit = False
        if folder is None:
            # Written out, since a store to a sparse file on a full disk would kill the process.
            os.write(self._file, bytes(_SWITCH.size))
        self._switch = mmap.mmap(self._file, _SWITCH.size)
        self._sent = 0

    def set(self, mode: int, now: float) -> None:
        """The file is locked between windows, so that the workers can sleep on its lock."""
        if mode == OFF:
            self._lock(fcntl.LOCK_EX | fcntl.LOCK_NB)
        self._switch[:] = _SWITCH.pack(now, mode)
        if mode != OFF:
            self._lock(fcntl.LOCK_UN)

    def await_window(self) -> None:
        """In a worker. It may also return with no window open, as where files have no locks."""
        self._lock(fcntl.LOCK_SH)
        self._lock(fcntl.LOCK_UN)

    def _lock(self, how: int) -> None:
        with contextlib.suppress(OSError):
            fcntl.flock(self._file, how)

    def get(self) -> tuple[int, float]:
        since, mode = _SWITCH.unpack(self._switch[:])
        return mode, since

    def send(self, report: Any) -> None:
        self._sent += 1
        path = os.path.join(self.folder, f"{os.getpid()}-{self._sent}")
        with contextlib.suppress(OSError):  # the consumer has gone
            with open(path, "w", encoding="utf-8") as file:
                file.write(json.dumps(report))
            os.rename(path, f"{path}.json")

    def receive(self) -> Iterator[Any]:
        for name in os.listdir(self.folder):
            if name.endswith(".json"):
                path = os.path.join(self.folder, name)
                with open(path, encoding="utf-8") as file:
                    text = file.read()
                os.remove(path)
                yield json.loads(text)

    def mark(self, busy: bool) -> None:
        """Say whether this worker is in a window, and so has more to report."""
        path = os.path.join(self.folder, f"{os.getpid()}.busy")
        with contextlib.suppress(OSError):
            if busy:
                os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
            else:
                os.remove(path)

    def is_awaited(self) -> bool:
        """Whether a worker that is still alive has yet to report on a window."""
        for name in os.listdir(self.folder):
            if name.endswith(".busy"):
                if _is_alive(int(name.partition(".")[0])):
                    return True
                with contextlib.suppress(OSError):
                    os.remove(os.path.join(self.folder, name))
        return False

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def _is_alive(pid: int) -> bool:
    try:
        if os.name == "posix":  # elsewhere, any signal ends the process
            os.kill(pid, 0)
    except OSError:
        return False
    return True
