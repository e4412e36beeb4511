"""Find memory allocators on this system, and give a case the variables that load one."""

import contextlib
import os
import re
import shlex
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from feedrate.agent.case import ALLOCATORS, Case
from feedrate.agent.errors import CaseSkippedError, UsageError
from feedrate.model.values import SweptSettings, one_of, words

_HUGE_PAGES = "glibc.malloc.hugetlb"
_HUGE_PAGES_SINCE = (2, 35)
_HUGE_PAGES_SWITCH = Path("/sys/kernel/mm/transparent_hugepage/enabled")
_SYSTEM_FOLDERS = ("/usr/lib64", "/usr/local/lib", "/usr/lib")


@dataclass(frozen=True)
class _Library:
    files: tuple[str, ...]
    debian_package: str
    fedora_package: str


_LIBRARIES = {
    "tcmalloc": _Library(
        ("libtcmalloc.so.4", "libtcmalloc_minimal.so.4"), "google-perftools", "gperftools-libs"
    ),
    "jemalloc": _Library(("libjemalloc.so.2",), "libjemalloc2", "jemalloc"),
    "mimalloc": _Library(("libmimalloc.so.3", "libmimalloc.so.2"), "libmimalloc2.0", "mimalloc"),
}


def installed() -> list[str]:
    """The alternatives to glibc's allocator that can be used here, the likeliest to help first."""
    return [name for name in ALLOCATORS if name != "glibc" and why_absent(name) is None]


def why_absent(name: str) -> str | None:
    """Why an allocator cannot be used here, with the remedy."""
    if sys.platform != "linux":
        return "Choosing an allocator needs Linux."
    if library := _LIBRARIES.get(name):
        if find_library(library.files):
            return None
        return (
            f"{name} is not installed. Install it with: apt install {library.debian_package} "
            f"(or: dnf install {library.fedora_package})"
        )
    version = _glibc_version()
    if version is None:
        return "This system's C library is not glibc."
    if name == "glibc-hugepages" and version < _HUGE_PAGES_SINCE:
        return "glibc-hugepages needs glibc 2.35 or later. Use tcmalloc."
    if name == "glibc-hugepages" and not _has_huge_pages():
        return f"glibc-hugepages needs transparent huge pages: madvise in {_HUGE_PAGES_SWITCH}."
    return None


def shell_line(name: str) -> str:
    """What to put before a command to run it under this allocator."""
    chosen = _variables(name, os.environ).items()
    return " ".join(f"{key}={shlex.quote(value)}" for key, value in chosen)


def applied(case: Case) -> Case:
    """The case with its `allocator` setting turned into a process that has that allocator.

    Any other value is left where it is, since it may be meant for the user's own function.
    """
    settings = dict(case.settings)
    name = settings.pop("allocator", None)
    if not isinstance(name, str) or name not in ALLOCATORS:
        return case
    if reason := why_absent(name):
        raise CaseSkippedError(reason)
    env = dict(case.process.env)
    env |= _variables(name, {**os.environ, **env})
    process = replace(case.process, env=tuple(env.items()), allocator=name)
    return replace(case, settings=settings, process=process)


def _variables(name: str, present: Mapping[str, str]) -> dict[str, str]:
    """Those that must change. Another allocator is taken out, and all else in them is kept."""
    others = tuple(f"lib{each}" for each in _LIBRARIES)
    preloads = [
        path
        for path in re.split("[ :]", present.get("LD_PRELOAD", ""))
        if path and not os.path.basename(path).startswith(others)
    ]
    tunables = [
        each
        for each in present.get("GLIBC_TUNABLES", "").split(":")
        if each and not each.startswith(f"{_HUGE_PAGES}=")
    ]
    own = None
    if name in _LIBRARIES:
        preloads.insert(0, find_library(_LIBRARIES[name].files) or _LIBRARIES[name].files[0])
        own = "LD_PRELOAD"
    elif name == "glibc-hugepages":
        tunables.append(f"{_HUGE_PAGES}=1")
        own = "GLIBC_TUNABLES"
    wanted = {"LD_PRELOAD": ":".join(preloads), "GLIBC_TUNABLES": ":".join(tunables)}
    return {key: text for key, text in wanted.items() if key == own or text != present.get(key, "")}


def find_library(files: Sequence[str]) -> str | None:
    """The path of the first of these shared libraries that is installed."""
    folders = [
        *filter(os.path.isabs, os.environ.get("LD_LIBRARY_PATH", "").split(":")),
        f"/usr/lib/{sysconfig.get_config_var('MULTIARCH') or f'{os.uname().machine}-linux-gnu'}",
        *_SYSTEM_FOLDERS,
        os.path.join(sys.base_prefix, "lib"),  # where conda installs them
    ]
    paths = (os.path.join(folder, file) for folder in folders for file in files)
    # The loader splits LD_PRELOAD at spaces, and has no way to quote one.
    return next((path for path in paths if os.path.isfile(path) and " " not in path), None)


def _glibc_version() -> tuple[int, ...] | None:
    with contextlib.suppress(ValueError, OSError):
        if text := os.confstr("CS_GNU_LIBC_VERSION"):
            return tuple(map(int, re.findall(r"\d+", text)))
    return None


def _has_huge_pages() -> bool:
    with contextlib.suppress(OSError):
        return "[never]" not in _HUGE_PAGES_SWITCH.read_text()
    return False


def known(name: object) -> str:
    return one_of("allocator", name, ALLOCATORS)


def chosen(given: str | Sequence[str] | None) -> list[str]:
    """The names, also from a text with commas. Those that are absent are skipped when run."""
    names = list(map(known, words(given)))
    reasons = [why_absent(name) for name in names]
    if names and all(reasons):
        raise UsageError("\n".join(dict.fromkeys(filter(None, reasons))))
    return names


def among_settings(
    given: str | Sequence[str] | None, settings: SweptSettings | None, is_local: bool
) -> SweptSettings:
    """Whether a cluster's nodes have an allocator is for them to say."""
    names, settings = list(map(known, words(given))), settings or {}
    if names and "allocator" in settings:
        raise UsageError("--allocator and --set allocator=... do the same. Give one of them.")
    wanted = names or words(settings.get("allocator"))
    # Any other value may be meant for the user's own function.
    if is_local and set(wanted) <= set(ALLOCATORS):
        chosen(wanted)
    return {**settings, "allocator": names} if names else settings
