"""What Linux tells of processes, and lets one ask for itself. Elsewhere there is nothing to tell.

The controller has psutil for most of this, and a training environment need not.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36  # from linux/prctl.h
_SA_NOCLDSTOP = 1  # from asm-generic/signal-defs.h
# Stopped, stopped by a debugger, a zombie, and dead: see proc_pid_stat(5).
_HALTED = (b"T", b"t", b"Z", b"X")
THIS_THREAD = "/proc/thread-self"


def stat_fields(path: str) -> list[bytes]:
    """Those after the program's name, which may hold anything. The first is the state."""
    return Path(path).read_bytes().rpartition(b")")[2].split()


def kilobyte_fields(path: str) -> dict[str, int]:
    """In bytes."""
    with open(path, errors="replace") as file:
        rows = [line.split() for line in file if line.endswith(" kB\n")]
    return {row[0].rstrip(":"): int(row[1]) * 1024 for row in rows}


def storage_bytes(folder: str) -> int:
    """What a process or a thread has had fetched from storage. `folder` is its own in /proc."""
    return _io_fields(folder).get("read_bytes:", 0)


def read_bytes(*folders: str) -> int:
    """What they have read of files, cached or not. What one writes, another reads from a pipe."""
    counts = [_io_fields(folder) for folder in folders]
    fetched, read, written = (
        sum(each.get(name, 0) for each in counts) for name in ("read_bytes:", "rchar:", "wchar:")
    )
    return max(fetched, read - written)


def counts_reads() -> bool:
    return "read_bytes:" in _io_fields(THIS_THREAD)


def _io_fields(folder: str) -> dict[str, int]:
    with contextlib.suppress(OSError, ValueError):
        words = Path(folder, "io").read_text().split()
        return dict(zip(words[::2], map(int, words[1::2])))
    return {}


def file_system(path: str) -> str | None:
    """The type of the one that holds a file, such as ext4: see proc_pid_mountinfo(5)."""
    with contextlib.suppress(OSError, IndexError):
        device = os.stat(path).st_dev
        for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
            if line.split()[2] == f"{os.major(device)}:{os.minor(device)}":
                return line.partition(" - ")[2].split()[0]
    return None


def exact_cpu_seconds(pid: int) -> float | None:
    """Of all its threads. /proc rounds it to ticks of 10 ms."""
    clock = ctypes.c_int()
    if sys.platform == "linux" and _libc().clock_getcpuclockid(pid, ctypes.byref(clock)) == 0:
        with contextlib.suppress(OSError):
            return time.clock_gettime(clock.value)
    return None


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def wait_until_halted(pid: int, most_seconds: float) -> None:
    """After a SIGSTOP, a process stops only once it is out of the kernel."""
    deadline = time.monotonic() + most_seconds
    with contextlib.suppress(OSError, IndexError):
        while stat_fields(f"/proc/{pid}/stat")[0] not in _HALTED and time.monotonic() < deadline:
            time.sleep(0.0002)


def with_descendants(pid: int) -> list[int]:
    found = [pid]
    for each in found:
        for thread in _listed(f"/proc/{each}/task"):
            with contextlib.suppress(OSError):
                found += map(int, Path(thread, "children").read_bytes().split())
    return found


def open_files(pid: int) -> Iterator[tuple[str, int]]:
    """The path of each regular file, and the flags that it was opened with."""
    for link in _listed(f"/proc/{pid}/fd"):
        with contextlib.suppress(OSError, IndexError):
            path = os.readlink(link)
            if os.path.isabs(path) and os.path.isfile(path):
                # It begins "pos: 0 flags: 0100002", in octal.
                words = Path(link.replace("/fd/", "/fdinfo/")).read_bytes().split()
                yield path, int(words[3], 8)


def open_paths(pid: int) -> Iterator[str]:
    """Of all that it has open, devices too."""
    for link in _listed(f"/proc/{pid}/fd"):
        with contextlib.suppress(OSError):
            yield os.readlink(link)


def _listed(folder: str) -> list[str]:
    with contextlib.suppress(OSError):
        return [f"{folder}/{name}" for name in os.listdir(folder)]
    return []


def adopt_orphans() -> None:
    """Make this process the parent of any descendant whose own parent ends."""
    if sys.platform == "linux":
        _libc().prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


class _SignalAction(ctypes.Structure):
    """As glibc and musl lay out `struct sigaction` on x86-64 and 64-bit ARM."""

    _fields_ = (
        ("handler", ctypes.c_void_p),
        ("mask", ctypes.c_byte * 128),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


def overlook_suspended_children() -> None:
    """The handler of SIGCHLD, which stays, then runs only for a child that has ended.

    PyTorch has one. A signal for it may wake an idle OpenMP thread, which then spins for 8 ms.
    """
    if sys.platform == "linux" and os.uname().machine in ("x86_64", "aarch64"):
        sigaction, action = _libc().sigaction, _SignalAction()
        if sigaction(signal.SIGCHLD, None, ctypes.byref(action)) == 0:
            action.flags |= _SA_NOCLDSTOP
            sigaction(signal.SIGCHLD, ctypes.byref(action), None)


def offer_to_the_oom_killer() -> None:
    """When memory runs out, Linux is to kill this process, and not the one with the results."""
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")


def return_free_memory() -> None:
    """glibc keeps what has been freed in the middle of its heap."""
    with contextlib.suppress(AttributeError, OSError):
        _libc().malloc_trim(0)


def keep_to_core(number: int) -> None:
    """Only the calling thread, and only on Linux."""
    with contextlib.suppress(AttributeError, OSError):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cores[number % len(cores)]])
