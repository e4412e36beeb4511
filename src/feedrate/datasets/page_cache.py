"""Put local files into the page cache, or take them out. Neither needs root or writes to them."""

import contextlib
import os
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import psutil

from feedrate.agent.case import LocalFiles
from feedrate.agent.errors import UsageError
from feedrate.agent.workload import Workload
from feedrate.datasets.format import Dataset

_READ_BYTES = 1 << 20


def prepare(dataset: Dataset, cache: str | None) -> LocalFiles | None:
    """Make the page cache ready, as `--cache` asks. None for files that are not local."""
    if cache not in (None, "cold", "warm"):
        raise UsageError(f"--cache takes cold or warm, not {cache!r}.")
    if dataset.files[0].is_remote:
        if cache:
            raise UsageError("--cache controls this machine's page cache, so it needs local files.")
        return None
    paths, total_bytes = tuple(file.path for file in dataset.files), dataset.stored_bytes
    if cache == "cold":
        if not hasattr(os, "posix_fadvise"):
            raise UsageError("--cache cold needs posix_fadvise, which this system lacks.")
        _settle(paths)
        return LocalFiles(total_bytes, "cold", evicted=paths)
    if cache == "warm":
        available_bytes = psutil.virtual_memory().available
        if total_bytes > available_bytes:
            raise UsageError(
                f"--cache warm needs the dataset's {total_bytes / 1e9:.1f} GB to fit in the "
                f"{available_bytes / 1e9:.1f} GB of free memory. Name some of its files by a glob."
            )
        _load(paths)
        return LocalFiles(total_bytes, "warm")
    return LocalFiles(total_bytes)


def evicting(workload: Workload, files: LocalFiles | None) -> Workload:
    """The workload, with a cold cache at the start of each epoch if that was asked for."""
    if not (files and files.evicted):
        return workload
    return replace(workload, before_epoch=partial(_evict, files.evicted))


def _evict(paths: Iterable[str]) -> None:
    for path in paths:
        # A file that has gone is the reader's to report.
        with contextlib.suppress(OSError), open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _settle(paths: Iterable[str]) -> None:
    """Wait for freshly written files to reach the disk: until then they cannot be evicted."""
    for path in paths:
        with contextlib.suppress(OSError), open(path, "rb") as file:
            os.fsync(file.fileno())


def _load(paths: Iterable[str]) -> None:
    buffer = bytearray(_READ_BYTES)
    for path in paths:
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
