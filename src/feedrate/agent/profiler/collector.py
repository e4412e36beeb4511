"""Keep the garbage collector from running while other threads' frames are read.

Before Python 3.12 any allocation can start a collection. Inside `sys._current_frames` that can
deadlock, on a lock that the interpreter already holds. Later, it can run Python code and so lose
the GIL in the middle of reading another thread's frame, which is a crash.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from .state import STATE


@contextmanager
def paused() -> Iterator[None]:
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
