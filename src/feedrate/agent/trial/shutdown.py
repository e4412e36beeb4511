"""Break a pipeline off in mid-epoch, and let its workers and threads finish what they have in hand.

Training seldom does that, and a command does it for every trial. A dataset that keeps its samples
on disk would be left with half-written ones.
"""

from __future__ import annotations

import contextlib
import gc
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import active_children, popen_fork
from types import FrameType
from typing import Any

from ..import_hooks import when_imported
from ..patches import replaced
from ..user_code import is_users
from . import writes

# A thread that polls, or that works through a whole dataset, never comes to rest.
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
        for pool in (ThreadPoolExecutor, ProcessPoolExecutor):
            stack.enter_context(replaced(pool, "shutdown", _without_backlog(pool.shutdown)))
        yield


def end_kept_workers() -> None:
    """Those of a DataLoader that the user's module still holds. An exit would terminate them."""
    loaders, children = sys.modules.get("torch.utils.data.dataloader"), set(active_children())
    if loaders and children:
        kind = loaders._MultiProcessingDataLoaderIter
        for each in gc.get_referrers(kind):
            if type(each) is kind and children.intersection(getattr(each, "_workers", ())):
                each._shutdown_workers()


def threads_come_to_rest() -> bool:
    """Wait until no other thread is at work in the user's code."""
    deadline = time.monotonic() + THREAD_SECONDS
    before: dict[int, tuple[FrameType, int]] = {}
    while True:
        frames = sys._current_frames()
        del frames[threading.get_ident()]
        places = {
            thread: (frame, frame.f_lasti) for thread, frame in frames.items() if _is_users(frame)
        }
        # One that only passes through a queue's code is somewhere else a moment later.
        if places == before and all(_is_waiting(frame) for frame, _ in places.values()):
            return True
        if time.monotonic() > deadline:
            return False
        before = places
        time.sleep(0.02)


def _without_backlog(shutdown: Callable[..., None]) -> Callable[..., None]:
    """A generator that is closed would wait for all that it has submitted, as a whole epoch."""

    def shutting_down(pool: Any, wait: bool = True, *, cancel_futures: bool = False) -> None:
        shutdown(pool, wait, cancel_futures=cancel_futures or sys.exc_info()[0] is GeneratorExit)

    return shutting_down


def _is_waiting(innermost: FrameType) -> bool:
    return str(innermost.f_globals.get("__name__")).partition(".")[0] in _WAITING_ROOMS


def _is_users(innermost: FrameType) -> bool:
    return any(is_users(frame) for frame, _ in traceback.walk_stack(innermost))


def _between_writes(end: Callable[[Any], None]) -> Callable[[Any], None]:
    def ending(popen: Any) -> None:
        with writes.between_writes(lambda: [popen.pid] if popen.returncode is None else []):
            end(popen)

    return ending
