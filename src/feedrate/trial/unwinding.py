"""Break a pipeline off in mid-epoch, and let its workers and threads finish what they have in hand.

Training seldom does that, and a command does it for every trial. A dataset that keeps its samples
on disk would be left with half-written ones.
"""

import contextlib
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from multiprocessing import popen_fork
from types import FrameType
from typing import Any

import psutil

from feedrate.probe.importing import when_imported
from feedrate.probe.patches import replaced
from feedrate.probe.source import is_users
from feedrate.trial import writes

# A thread that writes no file gets this long. One that only ever sleeps and polls never rests.
THREAD_SECONDS = 2.0
# Where a thread stands when it waits for work, or for room in a queue.
_WAITING_ROOMS = ("threading", "queue", "selectors", "multiprocessing", "concurrent")


@contextlib.contextmanager
def patiently() -> Iterator[None]:
    """For as long as feedrate is the one that drops the pipeline's iterators."""
    with contextlib.ExitStack() as stack:

        def wait_for_workers(module: Any) -> None:
            # PyTorch terminates a worker that needs more than 5 s for the rest of its batch.
            stack.enter_context(
                replaced(module, "MP_STATUS_CHECK_INTERVAL", writes.LONGEST_WAIT_SECONDS)
            )

        stack.callback(when_imported("torch.utils.data._utils", wait_for_workers))
        # A pool, and Grain, end theirs at once.
        for name in ("terminate", "kill"):
            ending = _between_writes(getattr(popen_fork.Popen, name))
            stack.enter_context(replaced(popen_fork.Popen, name, ending))
        yield


def await_threads() -> None:
    """Until no other thread is at work in the user's code."""
    began, process = time.monotonic(), psutil.Process()
    while any(
        _is_at_work(frame)
        for thread, frame in sys._current_frames().items()
        if thread != threading.get_ident()
    ):
        is_writing = writes.files_being_written(process)
        if time.monotonic() - began > (
            writes.LONGEST_WAIT_SECONDS if is_writing else THREAD_SECONDS
        ):
            return
        time.sleep(0.005)


def _is_at_work(innermost: FrameType) -> bool:
    if str(innermost.f_globals.get("__name__")).partition(".")[0] in _WAITING_ROOMS:
        return False
    return any(is_users(frame) for frame, _ in traceback.walk_stack(innermost))


def _between_writes(end: Callable[[Any], None]) -> Callable[[Any], None]:
    def ending(popen: Any) -> None:
        found = []
        with contextlib.suppress(psutil.Error):
            found = [psutil.Process(popen.pid)] if popen.returncode is None else []
        with writes.between_writes(lambda: found):
            end(popen)

    return ending
