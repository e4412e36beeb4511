"""The clock, and an emulated accelerator that runs on it."""

from __future__ import annotations

import math
import resource
import sys
import threading
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass

# Linux wakes a sleeper 50 to 100 microseconds late, so this much can always be made up.
OVERSHOOT_SECONDS = 200e-6
# A longer delay is the machine stopping, which later steps should not hurry to undo.
MOST_OWED_SECONDS = 0.05
# zlib lets go of the GIL for more than 5 kB. This much takes 10 to 100 microseconds, and stays in
# the core's own cache.
_BLOCK = bytes(128 << 10)


def compute(seconds: float, cores: float) -> None:
    """Use `seconds * cores` of CPU time as a model does: on several threads, and without the GIL.

    That takes longer where other work wants the cores.
    """
    count = math.ceil(cores)
    each_seconds = seconds * cores / count
    others = [threading.Thread(target=_spin, args=(each_seconds,)) for _ in range(count - 1)]
    began = time.thread_time()
    for thread in others:
        thread.start()
    _spin(each_seconds - (time.thread_time() - began))
    for thread in others:
        thread.join()


def _spin(cpu_seconds: float) -> None:
    until = time.thread_time() + cpu_seconds
    while time.thread_time() < until:
        zlib.adler32(_BLOCK)


@dataclass(frozen=True)
class Clock:
    now: Callable[[], float] = time.perf_counter
    sleep: Callable[[float], None] = time.sleep
    compute: Callable[[float, float], None] = compute

    def core_watch(self) -> Callable[[], float | None]:
        """A function that gives this thread's time on a core from now, or None if it has slept."""
        if sys.platform != "linux" or self.now is not time.perf_counter:
            return lambda: None
        sleeps, began = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw, time.thread_time()

        def read() -> float | None:
            seconds = time.thread_time() - began
            # Every thread has slept at some time, so none at all means that they are not counted.
            awake = 0 < sleeps == resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
            return seconds if awake else None

        return read


class Step:
    """Sleeps in place of a training step, which frees the CPU as an accelerator would.

    A step that needs `cores` of the host computes first, and so runs long when they are taken.
    Late wake-ups and the loop's own work are taken off the next sleeps, so that the steps
    average the time asked for, and none of the harness's cost is counted as a stall.
    """

    def __init__(self, seconds: float, clock: Clock, cores: float = 0.0) -> None:
        self._seconds = seconds
        self._cores = cores
        self._clock = clock
        self._owed_seconds = 0.0

    def run(self, began: float) -> None:
        if self._cores:
            self._clock.compute(self._seconds, self._cores)
        # A much shorter step would drain the pipeline's buffer as no real step does.
        repaid = min(self._owed_seconds, max(self._seconds / 4, OVERSHOOT_SECONDS))
        remaining = began + self._seconds - repaid - self._clock.now()
        if remaining > 0:
            self._clock.sleep(remaining)

    def settle(self, began: float, ended: float) -> None:
        owed = self._owed_seconds + (ended - began) - self._seconds
        self._owed_seconds = min(owed, MOST_OWED_SECONDS)
