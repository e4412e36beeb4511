"""What a trial's own process knows about itself, which `--python` and `--env` can change."""

import contextlib
import os
import platform
import socket
import sys

from feedrate.frameworks.table import PRELOADABLE
from feedrate.model.messages import Ready
from feedrate.version import VERSION
from feedrate.workloads.workload import Workload

_ALLOCATORS = ("tcmalloc", "jemalloc", "mimalloc")


def ready(workload: Workload, setup_seconds: float) -> Ready:
    loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in PRELOADABLE}
    versions = {name: str(version) for name, version in loaded.items() if version}
    return Ready(
        kind=workload.kind,
        layout=workload.layout,
        restartable=workload.restartable,
        setup_seconds=setup_seconds,
        node=socket.gethostname(),
        versions={"feedrate": VERSION, "python": platform.python_version(), **versions},
        allocator=allocator(),
        facts=workload.facts,
        verifies=workload.verify is not None,
    )


def allocator() -> str | None:
    """Read from the process's maps, since the loader ignores a preload that it cannot find."""
    try:
        with open("/proc/self/maps", errors="replace") as maps:
            libraries = {os.path.basename(line.split()[-1]) for line in maps}
    except OSError:
        return None
    for name in _ALLOCATORS:
        if any(library.startswith(f"lib{name}") for library in libraries):
            return name
    with contextlib.suppress(ValueError, OSError):
        if os.confstr("CS_GNU_LIBC_VERSION"):
            huge = "glibc.malloc.hugetlb=1" in os.environ.get("GLIBC_TUNABLES", "")
            return "glibc-hugepages" if huge else "glibc"
    return None
