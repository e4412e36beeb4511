"""Confine this process to some of its CPUs, which is all that some runtimes size their pools by."""

import contextlib
import os
from collections import Counter
from pathlib import Path

AVAILABLE = hasattr(os, "sched_setaffinity")


def confine(count: int) -> list[int]:
    """Returns the CPUs, which are fewer than `count` if no more are allowed."""
    cpus = sorted(spread(os.sched_getaffinity(0))[:count])
    # The call is for one thread, and a library's import may have started others.
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), cpus)
    return cpus


def spread(cpus: set[int], root: Path = Path("/sys/devices/system/cpu")) -> list[int]:
    """One CPU of each physical core first, since two of one core share its arithmetic units."""
    taken: Counter[str] = Counter()
    turns = {}
    for cpu in sorted(cpus):
        try:
            core = (root / f"cpu{cpu}/topology/thread_siblings_list").read_text()
        except OSError:
            core = str(cpu)
        turns[cpu] = taken[core]
        taken[core] += 1
    return sorted(turns, key=turns.__getitem__)


def taskset(cpus: list[int]) -> str:
    is_range = len(cpus) > 2 and cpus[-1] - cpus[0] == len(cpus) - 1
    listed = f"{cpus[0]}-{cpus[-1]}" if is_range else ",".join(map(str, cpus))
    return f"taskset -c {listed} python ..."
