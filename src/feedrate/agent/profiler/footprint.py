"""Watch the memory and threads of a trial's processes from a thread, while it is profiled."""

from __future__ import annotations

import contextlib
import os
import shutil
import statistics
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

from ..procfs import kilobyte_fields, with_descendants
from ..spans import Counter
from .growth import lasting_slope

# Reading a large process's memory takes milliseconds, which may be this share of a core.
_DUTY_SHARE = 0.05
_SHORTEST_GAP_SECONDS = 0.08
_FEWEST_READINGS = 4


@dataclass(frozen=True)
class Reading:
    at: float
    records: int
    pids: frozenset[int]
    # Anonymous memory, with each shared page divided among its holders, so a copied page adds.
    private_bytes: int
    shared_bytes: int


class Footprint:
    """Takes its readings for as long as a `with` block runs."""

    def __init__(self, records: Callable[[], int], seconds: float) -> None:
        """It is read often enough to show a trend within `seconds`."""
        self._longest_gap = seconds / (3 * _FEWEST_READINGS)
        self.readings: list[Reading] = []
        self._records = records
        self._shared_before = _shared_memory_used()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    @property
    def private_bytes(self) -> int | None:
        sizes = [each.private_bytes for each in self.readings]
        return int(statistics.median(sizes)) if sizes else None

    @property
    def blind_spots(self) -> list[str]:
        with contextlib.suppress(OSError):
            shows_workers = os.path.exists("/proc/thread-self/children")
            if shows_workers and "Pss_Anon" in kilobyte_fields("/proc/self/smaps_rollup"):
                return []
        return ["This system does not show a process's private memory, so growth was not checked."]

    def counters(self) -> list[Counter]:
        at = [each.at for each in self.readings]
        private = [float(each.private_bytes) for each in self.readings]
        shared = [float(each.shared_bytes) for each in self.readings]
        named = {"private memory, bytes": private, "shared memory, bytes": shared}
        return [Counter(name, "consumer", at, values) for name, values in named.items() if at]

    def _watch(self) -> None:
        gap = 0.0
        while not self._stop.wait(gap):
            began = time.thread_time()
            with contextlib.suppress(OSError, KeyError):
                self._read()
            affordable = (time.thread_time() - began) / _DUTY_SHARE
            gap = max(_SHORTEST_GAP_SECONDS, min(affordable, self._longest_gap))

    def _read(self) -> None:
        pids = frozenset(with_descendants(os.getpid()))
        records = self._records()
        sizes = [kilobyte_fields(f"/proc/{pid}/smaps_rollup") for pid in pids]
        # A batch in a queue is mapped by no one, and others may use the folder too: take the more.
        mapped = sum(each["Pss_Shmem"] for each in sizes)
        shared = max(mapped, _shared_memory_used() - self._shared_before)
        private = sum(each["Pss_Anon"] for each in sizes)
        self.readings.append(Reading(time.perf_counter(), records, pids, private, shared))


def growth_per_record(readings: list[Reading]) -> float | None:
    """How fast memory kept growing, over the longest stretch in which no worker came or went.

    The stretch's thirds are each reduced to their lowest reading, which passing buffers do not
    move. Warm-up lifts only the second of those, so the lesser of the two slopes is taken.
    """
    stretches = [list(group) for _, group in groupby(readings, key=lambda each: each.pids)]
    stretch = max(stretches, key=len, default=[])
    if len(stretch) < _FEWEST_READINGS:
        return None
    stretch = stretch[1:]  # its workers may have only just started
    third = len(stretch) // 3
    parts = (stretch[:third], stretch[third:-third], stretch[-third:])
    lows = [min(part, key=lambda each: each.private_bytes) for part in parts]
    return lasting_slope([(each.records, each.private_bytes) for each in lows])


def _shared_memory_used() -> int:
    try:
        return shutil.disk_usage("/dev/shm").used
    except OSError:
        return 0
