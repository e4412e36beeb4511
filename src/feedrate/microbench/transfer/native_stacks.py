"""Sample the native stacks of a workload's processes, with gperftools' CPU profiler.

A framework copies on threads of its own, which a sampler of Python's threads never sees.
"""

import array
import ctypes
import os
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from feedrate.agent.case import Build, Case
from feedrate.agent.errors import CaseFailedError
from feedrate.agent.scratch import scratch
from feedrate.microbench.transfer import native_symbols

# A common tick of the kernel, which cannot interrupt more often than that.
SAMPLES_PER_SECOND = 250
# The words before the first record, in gperftools' "CPU Profiler Binary Data File Format".
_HEADER_WORDS = 5


@dataclass(frozen=True)
class NativeStacksTask:
    """Sample the native stacks of the workload's processes, with the profiler at this path."""

    library: str
    seconds: float

    def perform(self, case: Case, build: Build) -> dict[str, dict[str, int]]:
        return sample(case, self, build)


def sample(case: Case, task: NativeStacksTask, build: Build) -> dict[str, dict[str, int]]:
    """For each process, the samples of each stack, whose frames are joined by semicolons."""
    workload = build(case)
    items, worker = workload.start_epoch(), workload.pipeline
    next(items)
    paths = {"worker": worker.call(_start, task.library)} if worker else {}
    paths["client"] = _start(task.library)
    deadline = time.perf_counter() + task.seconds
    for _ in items:
        if time.perf_counter() >= deadline:
            break
    _stop(task.library)
    if worker:
        worker.call(_stop, task.library)
    stacks = {"client": _read(paths["client"])}
    return stacks | ({"worker": worker.call(_read, paths["worker"])} if worker else {})


def _start(library: str) -> str:
    os.environ["CPUPROFILE_FREQUENCY"] = str(SAMPLES_PER_SECOND)
    handle, path = tempfile.mkstemp(dir=scratch())
    os.close(handle)
    if not ctypes.CDLL(library).ProfilerStart(os.fsencode(path)):
        raise CaseFailedError("gperftools' profiler did not start. Is CPUPROFILE set?")
    return path


def _stop(library: str) -> None:
    ctypes.CDLL(library).ProfilerStop()


def _read(path: str) -> dict[str, int]:
    with open(path, "rb") as file:
        records = list(_records(file.read()))
    names = native_symbols.names({address for _, stack in records for address in stack})
    stacks: Counter[str] = Counter()
    for samples, stack in records:
        stacks[";".join(names[address].replace(";", ",") for address in stack[::-1])] += samples
    return dict(stacks)


def _records(content: bytes) -> Iterator[tuple[int, list[int]]]:
    """Each stack with its samples, the innermost frame first."""
    words = array.array("L")
    words.frombytes(content[: len(content) - len(content) % words.itemsize])
    at = _HEADER_WORDS
    while samples := words[at]:
        innermost, *returns = words[at + 2 : at + 2 + words[at + 1]]
        # A call that never returns is its function's last instruction, so look one byte back.
        yield samples, [innermost, *(address - 1 for address in returns)]
        at += 2 + words[at + 1]
