"""How this process and its threads spend their time. Core waits are known only on Linux."""

import glob
import os
import sys
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    core_wait_seconds: float | None

    @property
    def wait_per_cpu_second(self) -> float:
        return (self.core_wait_seconds or 0.0) / self.cpu_seconds if self.cpu_seconds else 0.0


class Stopwatch:
    def __init__(self) -> None:
        self._waits = _core_waits()
        self._cpu = time.process_time()
        self._start = time.perf_counter()

    def read(self) -> Usage:
        seconds, cpu = time.perf_counter() - self._start, time.process_time() - self._cpu
        waits = [now - self._waits.get(thread, 0.0) for thread, now in _core_waits().items()]
        return Usage(seconds, cpu, sum(waits) if waits else None)


def own_core_wait() -> float:
    return _core_wait("/proc/thread-self/schedstat") or 0.0


def cpu_seconds(thread_id: int) -> float | None:
    if sys.platform != "linux":
        return None
    try:
        # Linux's name for a thread's clock. `pthread_getcpuclockid` may crash once it has ended.
        return time.clock_gettime(~thread_id << 3 | 6)
    except OSError:
        return None


def is_blocked(thread_id: int) -> bool | None:
    status = _text(f"/proc/self/task/{thread_id}/stat")
    return status.rpartition(b") ")[2][:1] != b"R" if status else None


def _core_waits() -> dict[str, float]:
    waits = {path: _core_wait(path) for path in glob.glob("/proc/self/task/*/schedstat")}
    return {path: wait for path, wait in waits.items() if wait is not None}


def _core_wait(path: str) -> float | None:
    fields = _text(path).split()
    return int(fields[1]) / 1e9 if fields else None


def _text(path: str) -> bytes:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, 256)
        finally:
            os.close(descriptor)
    except OSError:
        return b""
