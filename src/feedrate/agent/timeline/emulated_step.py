"""The clock, and an emulated accelerator that runs on it."""

from __future__ import annotations

import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

# Linux wakes a sleeper 50 to 100 microseconds late, so this much can always be made up.
OVERSHOOT_SECONDS = 200e-6
# A longer delay is the machine stopping, which later steps should not hurry to undo.
MOST_OWED_SECONDS = 0.05


@dataclass(frozen=True)
class Clock:
    now: Callable[[], float] = time.perf_counter
    sleep: Callable[[float], None] = time.sleep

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

    Late wake-ups and the loop's own work are taken off the next sleeps, so that the steps
    average the time asked for, and none of the harness's cost is counted as a stall.
    """

    def __init__(self, seconds: float, clock: Clock) -> None:
        self._seconds = seconds
        self._clock = clock
        self._owed_seconds = 0.0

    def run(self, began: float) -> None:
        # A much shorter step would drain the pipeline's buffer as no real step does.
        repaid = min(self._owed_seconds, max(self._seconds / 4, OVERSHOOT_SECONDS))
        remaining = began + self._seconds - repaid - self._clock.now()
        if remaining > 0:
            self._clock.sleep(remaining)

    def settle(self, began: float, ended: float) -> None:
        owed = self._owed_seconds + (ended - began) - self._seconds
        self._owed_seconds = min(owed, MOST_OWED_SECONDS)
