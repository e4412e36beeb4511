"""The facts about this machine that bear on a measurement."""

import contextlib
import os
import platform
import socket
from collections.abc import Iterator
from pathlib import Path

import psutil

from feedrate.agent.messages import Ready
from feedrate.agent.version import VERSION
from feedrate.model.run import Machine


def describe_machine(ready: Ready | None, root: Path = Path("/")) -> Machine:
    visible = os.cpu_count() or 1
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    quota = quota_cores(root)
    memory_bytes = psutil.virtual_memory().total
    limit_bytes = memory_limit_bytes(root)
    return Machine(
        host=socket.gethostname(),
        system=f"{platform.system()} {platform.release()} {platform.machine()}",
        cpu=_cpu_model(root),
        visible_cores=visible,
        affinity_cores=affinity,
        quota_cores=quota,
        usable_cores=float(min(cores for cores in (visible, affinity, quota) if cores)),
        memory_bytes=memory_bytes,
        memory_limit_bytes=limit_bytes if limit_bytes and limit_bytes < memory_bytes else None,
        allocator=ready.allocator if ready else None,
        versions=ready.versions if ready else {"feedrate": VERSION},
    )


def quota_cores(root: Path) -> float | None:
    """The tightest CPU quota on this process's control group or any above it, v1 or v2."""
    quotas = []
    for folder in _control_groups(root, "cpu"):
        words = _words(folder / "cpu.max") or [
            *_words(folder / "cpu.cfs_quota_us"),
            *_words(folder / "cpu.cfs_period_us"),
        ]
        if len(words) == 2 and words[0].isdigit():  # no limit is "max" in v2, -1 in v1
            quotas.append(int(words[0]) / int(words[1]))
    return min(quotas, default=None)


def memory_limit_bytes(root: Path) -> int | None:
    words = [
        word
        for folder in _control_groups(root, "memory")
        for word in _words(folder / "memory.max") or _words(folder / "memory.limit_in_bytes")
    ]
    return min((int(word) for word in words if word.isdigit()), default=None)


def usable_memory_bytes(root: Path = Path("/")) -> int:
    """The page cache counts toward a cgroup's limit, as the processes' own memory does."""
    total_bytes: int = psutil.virtual_memory().total
    return min(total_bytes, memory_limit_bytes(root) or total_bytes)


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """Every level, because a container sees its own group at the top whatever the path says."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, names, path = line.split(":", 2)
        if not names or controller in names.split(","):
            group = Path(path.lstrip("/"))
            for mount in {names, controller if names else ""}:
                yield from (
                    root / "sys/fs/cgroup" / mount / each for each in (group, *group.parents)
                )


def _cpu_model(root: Path) -> str | None:
    for line in _text(root / "proc/cpuinfo").splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or None


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text(errors="replace")
    return ""


def _words(path: Path) -> list[str]:
    return _text(path).split()
