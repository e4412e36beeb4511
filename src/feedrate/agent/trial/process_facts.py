"""What a trial's own process knows about itself, which `--python` and `--env` can change."""

from __future__ import annotations

import contextlib
import os
import platform
import socket
import sys
from types import ModuleType

from ..loaders.libraries import PRELOADABLE
from ..messages import Modules, Ready
from ..version import VERSION
from ..workload import Workload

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
        modules=_modules(),
    )


def _modules() -> Modules:
    files: dict[str, str] = {}
    standard = getattr(sys, "stdlib_module_names", ())  # from Python 3.10 on
    for name, module in sorted(sys.modules.copy().items(), key=lambda pair: len(pair[0])):
        top, parent = name.partition(".")[0], name.rpartition(".")[0]
        is_inner = top in files or parent in files or top in standard
        if is_inner or not issubclass(type(module), ModuleType):
            continue
        # Any other way of asking would load a lazy module.
        file = object.__getattribute__(module, "__dict__").get("__file__")
        if isinstance(file, str):
            files[name] = os.path.abspath(file)
    return Modules(tuple(os.path.abspath(str(each)) for each in sys.path), files)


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
