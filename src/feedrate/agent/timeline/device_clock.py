"""How much of a loop's waits a CUDA device spends on earlier steps, read without synchronising.

An event is recorded on the step's stream when the loop asks, and another when the item arrives.
The device stamps each when it gets there, so the time between them is the time that it sat idle.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import weakref
from collections import deque
from typing import Any

from .watched_loop import Loop

# CUDA queues about a thousand launches before it blocks the host, and a step makes many.
MOST_UNREAD_WAITS = 256

_clocks: weakref.WeakSet[DeviceClock] = weakref.WeakSet()
# A forked worker may make no call to CUDA, and freeing an event is one.
_inherited: list[DeviceClock] = []
os.register_at_fork(after_in_child=lambda: _inherited.extend(_clocks))


class DeviceClock:
    """After any fault it stays off, and the waits are only an upper bound."""

    def __init__(self, loop: Loop) -> None:
        self.is_on = False
        self._has_failed = False
        self._loop = loop
        self._cuda: Any = None
        self._device: int | None = None
        # The stream of the wait that is under way. Its events are the last free pair.
        self._stream: Any = None
        self._free: list[tuple[Any, Any]] = []
        self._unread: deque[tuple[tuple[Any, Any], float, bool]] = deque()
        _clocks.add(self)

    def find_device(self) -> None:
        """The only one that holds tensors. An event on any other would create a context there.

        The thread's current device need not be that one. With several, one may work while another
        is idle.
        """
        if not self._may_go_on():
            return
        try:
            cuda = self._cuda = sys.modules.get("torch.cuda")
            if cuda is None or not cuda.is_initialized():
                return
            used = [each for each in range(cuda.device_count()) if cuda.memory_reserved(each)]
            if len(used) == 1 and self._device in (None, used[0]):
                self._device, self.is_on = used[0], True
            elif used:
                self.stop()
        except Exception:
            self.stop()

    def stop(self) -> None:
        self.is_on, self._has_failed = False, True

    def asked(self) -> None:
        cuda, self._stream = self._cuda, None
        if not self._may_go_on():
            return
        try:
            # An event would become a part of the graph, and a query would spoil the capture.
            with self._on_the_device():
                if cuda.is_current_stream_capturing():
                    return
            if not self._free:
                self._free.append((cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)))
            self._stream = cuda.current_stream(self._device)
            self._free[-1][0].record(self._stream)
        except Exception:
            self.stop()

    def arrived(self, wait_seconds: float, is_opening: bool) -> None:
        stream, self._stream = self._stream, None
        if stream is None:
            return
        try:
            self._free[-1][1].record(stream)
            self._unread.append((self._free.pop(), wait_seconds, is_opening))
            with self._on_the_device():
                self._read()
        except Exception:
            self.stop()

    def _may_go_on(self) -> bool:
        """Another thread's waits are not the step's, and its query would spoil a capture."""
        if threading.current_thread() is not threading.main_thread():
            self.stop()
        return not self._has_failed

    def _on_the_device(self) -> Any:
        """A query has no guard of PyTorch's, and may create a context on the current device."""
        is_current = self._cuda.current_device() == self._device
        return contextlib.nullcontext() if is_current else self._cuda.device(self._device)

    def _read(self) -> None:
        unread = self._unread
        while unread and unread[0][0][1].query():
            (asked, arrived), wait_seconds, is_opening = unread[0]
            idle_seconds = asked.elapsed_time(arrived) / 1000
            self._loop.overlap(max(wait_seconds - idle_seconds, 0.0), is_opening)
            self._free.append(unread.popleft()[0])
        if len(unread) > MOST_UNREAD_WAITS:
            self.stop()
