"""How many of this process's threads were ready to run, where the probe cannot follow them."""

from __future__ import annotations

import os
import time

from ..loaders.thread_pools import largest_pool
from .background import Background
from .kernel import allowed_cores, kernel, thread_ids

_GAP_SECONDS = 0.1


class NativeThreads(Background):
    def __init__(self) -> None:
        # When, and all threads' time on a core or waiting for one until then.
        self._readings: list[tuple[float, float]] = []
        self._by_thread: dict[int, float] = {}

    def runnable(self, seconds: float) -> float | None:
        """The mean over the busiest stretch of that length: the one in which the pipeline ran."""
        means = []
        for began, before in self._readings:
            later = [each for each in self._readings if each[0] >= began + seconds]
            if later:
                means.append((later[0][1] - before) / (later[0][0] - began))
        if not means and len(self._readings) > 1:
            (began, before), (ended, after) = self._readings[0], self._readings[-1]
            return (after - before) / (ended - began)
        return max(means, default=None)

    def allowed_cores(self) -> int | None:
        return len(allowed_cores(os.getpid())) or None

    def largest_pool(self) -> int | None:
        return largest_pool()

    def _watch(self) -> None:
        while linux := kernel():
            for thread in thread_ids():
                if times := linux.times(thread):
                    self._by_thread[thread] = sum(times)
            self._readings.append((time.perf_counter(), sum(self._by_thread.values())))
            if self._stop.wait(_GAP_SECONDS):
                return
