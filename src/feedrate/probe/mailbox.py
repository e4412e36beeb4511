"""A private folder through which a consumer switches its workers, and they report to it."""

from __future__ import annotations

import contextlib
import json
import mmap
import os
import shutil
import struct
import tempfile
from collections.abc import Iterator
from typing import Any

# The mode, and when it was set.
_SWITCH = struct.Struct("dq")


class Mailbox:
    def __init__(self, folder: str | None = None) -> None:
        """Makes a folder, or opens the consumer's."""
        # Under `feedrate watch` it goes where it is removed even if the consumer is killed.
        within = os.environ.get("FEEDRATE_WATCH")
        self.folder = folder or tempfile.mkdtemp(prefix="feedrate-probe-", dir=within)
        with open(os.path.join(self.folder, "switch"), "r+b" if folder else "w+b") as file:
            file.truncate(_SWITCH.size)
            self._switch = mmap.mmap(file.fileno(), _SWITCH.size)
        self._sent = 0

    def set(self, mode: int, now: float) -> None:
        self._switch[:] = _SWITCH.pack(now, mode)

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
