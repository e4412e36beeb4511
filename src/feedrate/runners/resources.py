"""Count the CPU time, memory, page faults and disk reads of a process tree, from outside it."""

import contextlib
import math
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import psutil

from feedrate.agent.procfs import exact_cpu_seconds, kilobyte_fields, stat_fields
from feedrate.runners.processes import ProcessTree

# Each kind of reading may use this share of one core, and is taken at most this often.
DUTY_SHARE = 0.01
SHORTEST_GAP_SECONDS = 0.04
MOST_READINGS = 1024


@dataclass
class Readings:
    """Values on `time.perf_counter`."""

    at: list[float] = field(default_factory=list)
    values: list[float] = field(default_factory=list)

    def add(self, at: float, value: float) -> None:
        self.at.append(at)
        self.values.append(value)
        if len(self.at) > MOST_READINGS:
            del self.at[1:-1:2], self.values[1:-1:2]


@dataclass
class Usage:
    cpu_seconds: Readings = field(default_factory=Readings)
    # What came from a device, and all that was asked for by a read.
    disk_bytes: Readings = field(default_factory=Readings)
    asked_bytes: Readings = field(default_factory=Readings)
    written_bytes: Readings = field(default_factory=Readings)
    page_faults: Readings = field(default_factory=Readings)
    memory_bytes: Readings = field(default_factory=Readings)
    peak_memory_bytes: int | None = None
    # The thread that runs the timing loop: its CPU time, and how often it has gone to sleep.
    loop_cpu_seconds: Readings = field(default_factory=Readings)
    loop_sleeps: Readings = field(default_factory=Readings)
    # When the set-up was over.
    began_at: float = 0.0

    def change_clock(self, converted: Callable[[float], float]) -> None:
        self.began_at = converted(self.began_at)
        for readings in vars(self).values():
            if isinstance(readings, Readings):
                readings.at = list(map(converted, readings.at))


class ResourceMeter:
    def __init__(self, pid: int, parent_pid: int | None = None) -> None:
        """`parent_pid` is the process that `pid` was forked from, and still shares pages with."""
        self.usage = Usage()
        self.tree = ProcessTree(pid)
        self._parent_pid = parent_pid
        self._members = self.tree.refresh()
        self._high_marks: dict[int, int] = {}
        self._latest_cpu_seconds: dict[int, float] = {}
        self._departed_cpu_seconds = 0.0
        self._counters_due = self._memory_due = 0.0
        self._reads_memory = True

    @property
    def due_in_seconds(self) -> float:
        return min(self._counters_due, self._memory_due) - time.perf_counter()

    def read_if_due(self) -> None:
        if time.perf_counter() >= self._counters_due:
            self.read_counters()
        if time.perf_counter() >= self._memory_due:
            self.read_memory()

    def stop_reading_memory(self) -> None:
        self._reads_memory = False

    def read_at_start(self) -> None:
        self.read_counters()
        if self.usage.cpu_seconds.at and not self.usage.began_at:
            self.usage.began_at = self.usage.cpu_seconds.at[-1]

    def read_all(self) -> None:
        self.read_counters()
        self.read_memory()

    def read_counters(self) -> None:
        """A child that has ended is in its parent's counters, once the parent has reaped it."""
        cost = time.thread_time()
        self._members = self.tree.refresh()
        usage = self.usage
        cpu_seconds, counters, faults = {}, [], []
        for process in self._members:
            # macOS has no io_counters, and psutil cannot parse those of some sandboxes.
            with contextlib.suppress(psutil.Error, AttributeError, RuntimeError, ValueError):
                cpu_seconds[process.pid] = _cpu_seconds(process)
                faults.append(_page_faults(process.pid))
                counters.append(process.io_counters())
        now = time.perf_counter()
        for readings, values in (
            (usage.cpu_seconds, self._with_the_departed(cpu_seconds)),
            # Every process faults as it starts, so a system that says 0 does not count them.
            (usage.page_faults, faults if any(faults) else []),
            (usage.disk_bytes, [each.read_bytes for each in counters]),
            (usage.asked_bytes, [each.read_chars for each in counters]),
            (usage.written_bytes, [each.write_chars for each in counters]),
        ):
            # A child reaped between two of these reads is missed once, never counted twice.
            if values:
                readings.add(now, max([sum(values), *readings.values[-1:]]))
        self._read_main_thread(now)
        self._counters_due = _next_due(cost)

    def _with_the_departed(self, cpu_seconds: dict[int, float]) -> list[float]:
        """Only Linux tells of reaped children. Elsewhere their last readings stand in."""
        if sys.platform == "linux" or not cpu_seconds:
            return list(cpu_seconds.values())
        latest = self._latest_cpu_seconds
        latest |= cpu_seconds
        for pid in latest.keys() - {process.pid for process in self._members}:
            self._departed_cpu_seconds += latest.pop(pid)
        return [self._departed_cpu_seconds, *latest.values()]

    def _read_main_thread(self, now: float) -> None:
        with contextlib.suppress(psutil.Error, OSError, IndexError):  # only Linux has the file
            main = self._members[0]
            ticks = sum(map(int, stat_fields(f"/proc/{main.pid}/task/{main.pid}/stat")[11:13]))
            self.usage.loop_cpu_seconds.add(now, ticks / os.sysconf("SC_CLK_TCK"))
            self.usage.loop_sleeps.add(now, main.num_ctx_switches().voluntary)

    def read_memory(self) -> None:
        if not self._reads_memory:
            self._memory_due = math.inf
            return
        cost = time.thread_time()
        total = spike = 0
        pids = {process.pid for process in self._members}
        self._high_marks = {pid: high for pid, high in self._high_marks.items() if pid in pids}
        for process in self._members:
            with contextlib.suppress(psutil.Error, OSError, KeyError):
                total += _proportional_bytes(process)
                spike = max(spike, self._missed_spike_bytes(process.pid))
        if total:
            total += self._inherited_bytes()
            self.usage.memory_bytes.add(time.perf_counter(), total)
            self.usage.peak_memory_bytes = max(self.usage.peak_memory_bytes or 0, total + spike)
        self._memory_due = _next_due(cost)

    def _missed_spike_bytes(self, pid: int) -> int:
        """How far above its present size a process went since the last reading."""
        status = kilobyte_fields(f"/proc/{pid}/status")
        high = status.get("VmHWM", 0)
        rose = high > self._high_marks.get(pid, high)
        self._high_marks[pid] = high
        return high - status["VmRSS"] if rose else 0

    def _inherited_bytes(self) -> int:
        """The parent's part of the framework's pages, which a process on its own would hold whole.

        The parent's private dirty pages are the originals of those that the trial has copied.
        """
        with contextlib.suppress(OSError, KeyError):
            fields = kilobyte_fields(f"/proc/{self._parent_pid}/smaps_rollup")
            return fields["Pss"] - fields["Private_Dirty"]
        return 0


def _next_due(cost_began: float) -> float:
    gap_seconds = (time.thread_time() - cost_began) / DUTY_SHARE
    return time.perf_counter() + max(gap_seconds, SHORTEST_GAP_SECONDS)


def _cpu_seconds(process: psutil.Process) -> float:
    """With that of the children that it has reaped."""
    times = process.cpu_times()
    own_seconds = exact_cpu_seconds(process.pid) or times.user + times.system
    return float(own_seconds + times.children_user + times.children_system)


def _page_faults(pid: int) -> int:
    """Minor and major, with those of the children that it has reaped: see proc_pid_stat(5)."""
    try:
        return sum(map(int, stat_fields(f"/proc/{pid}/stat")[7:11]))
    except OSError:
        return 0


def _proportional_bytes(process: psutil.Process) -> int:
    """PSS, which counts a shared page once over the tree. Only Linux has it."""
    return int(getattr(process.memory_full_info(), "pss", 0))
