"""Sample the native stacks of a workload's processes, with gperftools' CPU profiler.

A framework copies on threads of its own, which a sampler of Python's threads never sees.
The functions are named from the libraries' own symbol tables.
"""

import array
import contextlib
import ctypes
import functools
import mmap
import os
import re
import struct
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from feedrate.agent.case import Build, Case
from feedrate.agent.errors import CaseFailedError
from feedrate.agent.scratch import scratch

# A common tick of the kernel, which cannot interrupt more often than that.
SAMPLES_PER_SECOND = 250
# The words before the first record, in gperftools' "CPU Profiler Binary Data File Format".
_HEADER_WORDS = 5
# From elf.h, for 64-bit little-endian files.
_MAGIC = b"\x7fELF\x02\x01"
_SECTION = struct.Struct("<4xI16xQQI20x")  # type, offset, size, link
_SEGMENT = struct.Struct("<I4xQQ8xQ16x")  # type, offset, address, size
_SYMBOL = np.dtype(
    [("name", "<u4"), ("info", "u1"), ("", "V3"), ("address", "<u8"), ("size", "<u8")]
)
_SYMTAB, _DYNSYM, _LOAD, _FUNCTION = 2, 11, 1, 2
# glibc picks one of many unnamed versions of each for the processor. They are where a copy's time
# goes. A version's entry point jumps into code that lies within this distance after it.
_PICKED = ("memcpy", "memset", "memcmp")
_PICKED_BYTES = 2048
LONGEST_NAME = 200


@dataclass(frozen=True)
class NativeStacksTask:
    """Sample the native stacks of the workload's processes, with the profiler at this path."""

    library: str
    seconds: float

    def perform(self, case: Case, build: Build) -> dict[str, dict[str, int]]:
        return _sample(case, self, build)


def _sample(case: Case, task: NativeStacksTask, build: Build) -> dict[str, dict[str, int]]:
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
    names = _function_names({address for _, stack in records for address in stack})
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


def _function_names(addresses: Iterable[int]) -> dict[int, str]:
    """An address in no known function is named by its library, in brackets."""
    with open("/proc/self/maps", errors="surrogateescape") as file:
        rows = [line.rstrip("\n").split(maxsplit=5) for line in file]
    spans = [([int(end, 16) for end in row[0].split("-")], row) for row in rows if "x" in row[1]]
    found: dict[int, str] = {}
    offsets: defaultdict[str, dict[int, int]] = defaultdict(dict)
    for address in addresses:
        found[address] = "[generated code]"
        for (start, end), row in spans:
            if start <= address < end and len(row) > 5:
                found[address] = _picked(address) or f"[{os.path.basename(row[5]).strip('[]')}]"
                offsets[row[5]][address] = address - start + int(row[2], 16)
    for path, wanted in offsets.items():
        with contextlib.suppress(OSError, ValueError, struct.error):
            found |= _in_library(path, wanted)
    return found


def _in_library(path: str, offsets: dict[int, int]) -> dict[int, str]:
    """Takes the place in the file of each address."""
    with open(path, "rb") as file:
        elf = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if elf[: len(_MAGIC)] != _MAGIC:
        return {}
    segments_at, sections_at, segment_count, section_count = struct.unpack_from("<32xQQ8xH2xH", elf)
    segments = [
        _SEGMENT.unpack_from(elf, segments_at + index * _SEGMENT.size)
        for index in range(segment_count)
    ]
    sections = [
        _SECTION.unpack_from(elf, sections_at + index * _SECTION.size)
        for index in range(section_count)
    ]
    # The full table sorts first. A stripped library has only that of its exported functions.
    _, table_at, size_bytes, link = min(each for each in sections if each[0] in (_SYMTAB, _DYNSYM))
    symbols = np.frombuffer(elf, _SYMBOL, size_bytes // _SYMBOL.itemsize, table_at)
    symbols = symbols[(symbols["info"] & 0xF == _FUNCTION) & (symbols["size"] > 0)]
    order = np.argsort(symbols["address"])
    starts = symbols["address"][order].astype(np.int64)
    found = {}
    for address, offset in offsets.items():
        for kind, file_start, start, length in segments:
            if kind == _LOAD and file_start <= offset < file_start + length:
                place = offset - file_start + start
                index = int(np.searchsorted(starts, place, "right")) - 1
                if index >= 0 and place - starts[index] < (symbol := symbols[order[index]])["size"]:
                    name_at = sections[link][1] + int(symbol["name"])
                    found[address] = _readable(elf[name_at : elf.find(b"\0", name_at)])
    return found


def _picked(address: int) -> str | None:
    libc = ctypes.CDLL(None)
    starts = {name: ctypes.cast(libc[name], ctypes.c_void_p).value or 0 for name in _PICKED}
    return next((name for name, at in starts.items() if 0 <= address - at < _PICKED_BYTES), None)


@functools.cache
def _readable(symbol: bytes) -> str:
    """Without the template and function arguments, which can fill a page."""
    name = _demangled(symbol).decode(errors="replace").replace("(anonymous namespace)::", "")
    changes = 1
    while changes:
        name, changes = re.subn(r"<[^<>]*>|\([^()]*\)", "", name)
    return name.replace(" const", "").removeprefix("void ")[:LONGEST_NAME]


def _demangled(symbol: bytes) -> bytes:
    with contextlib.suppress(OSError):
        demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
        demangle.restype = ctypes.c_char_p
        if symbol.startswith(b"_Z"):
            return demangle(symbol, None, None, None) or symbol
    return symbol
