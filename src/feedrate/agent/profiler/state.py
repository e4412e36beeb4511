"""What the patches, the sampler and the tracer of one process share.

Nothing here takes a lock, since the pipeline may fork at any moment.
"""

from __future__ import annotations

import gc
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

OFF = 0
# Like COUNTING, for the time before the first item, whose calls are not typical.
STARTING = 1
COUNTING = 2
TIMING = 3

CONSUMER = "consumer"
# The group of a worker process's first thread.
MAIN = "main"
HAS_CPU_CLOCKS = hasattr(time, "pthread_getcpuclockid")
# Several times what the quickest pipeline notes between two readings.
_MOST_NOTES = 32_768


class Member:
    """A thread that works for a loader. It is made by that thread."""

    def __init__(self, loader: str | None, group: str, boundary: FrameType | None) -> None:
        self.loader = loader
        # Threads that do the same job have the same group.
        self.group = group
        # Only the frames inside this one are the loader's. None while a consumer is outside it.
        self.boundary = boundary
        self.depth = 0 if boundary is None else 1
        self.entered_at = time.perf_counter()
        # False while it builds the loader, which may take a pass over the data.
        self.is_counted = True
        self.name = threading.current_thread().name
        self.native_id = threading.get_native_id()
        self._clock = time.pthread_getcpuclockid(threading.get_ident()) if HAS_CPU_CLOCKS else None
        # Without a clock, the sampler adds to this.
        self.guessed_cpu = 0.0
        # Its clocks when it began to work for the loader, if it had done other work before.
        self.joined: Any = None
        self.tracer: Any = None
        self.track: Any = None

    def cpu_seconds(self) -> float | None:
        """None once the thread is known to have ended."""
        try:
            return self.guessed_cpu if self._clock is None else time.clock_gettime(self._clock)
        except OSError:
            return None


class State:
    def __init__(self) -> None:
        self.installed = False
        # Folders and files that are the user's, although they are installed.
        self.own: tuple[str, ...] = ()
        self.activity = False
        self.whole_process = False
        self.is_gentle = False
        # In a trial and its workers, whose output no one sees.
        self.notes_warnings = False
        # The modules whose workers have a hook that calls `ready`.
        self.announcing: set[str] = set()
        self.reset()

    def reset(self) -> None:
        self.mode = OFF
        self.members: dict[int, Member] = {}
        self.notes: deque[tuple[str | None, str, Any, Any]] = deque(maxlen=_MOST_NOTES)
        self.thread: Any = None
        # The sampler has switched the garbage collector off for a moment.
        self.owes_collection = False
        # How many times as long the threads' work took lately, for their waiting for a core.
        self.crowding = 1.0
        self.mailbox: Any = None
        # In a worker: its loader, the start of its epoch, and when it became able to work.
        self.worker_of: str | None = None
        self.asked_at = self.ready_at = 0.0
        self.is_ready = False
        self.batches_begun = 0
        self.task_began: float | None = None

    def working(self) -> Member | None:
        """The calling thread, if it is working for a loader now."""
        member = self.members.get(threading.get_ident())
        return member if member and member.depth else None

    def note(self, loader: str | None, method: str, key: Any, value: Any) -> None:
        """Have a method of the loader's `Tally` called later, by the thread that owns it."""
        self.notes.append((loader, method, key, value))

    def ready(self) -> None:
        """A framework's worker has finished setting itself up."""
        if self.worker_of is not None and not self.is_ready:
            self.is_ready, self.ready_at = True, time.perf_counter()


STATE = State()


def place_of(group: str) -> str:
    return group if STATE.worker_of is None else f"worker/{group}"


@contextmanager
def collection_paused() -> Iterator[None]:
    """Keep the garbage collector from running while other threads' frames are read.

    Before Python 3.12 any allocation can start a collection. Inside `sys._current_frames` that can
    deadlock, on a lock that the interpreter already holds. Later, it can run Python code and so
    lose the GIL in the middle of reading another thread's frame, which is a crash.
    """
    if not gc.isenabled():
        yield
        return
    STATE.owes_collection = True
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        STATE.owes_collection = False
