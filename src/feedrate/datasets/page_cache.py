"""Put local files into the page cache, or take them out. Neither needs root or writes to them."""

import contextlib
import os
from collections.abc import Iterable

_READ_BYTES = 1 << 20


def evict(paths: Iterable[str]) -> None:
    for path in paths:
        # A file that has gone is the reader's to report.
        with contextlib.suppress(OSError), open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def settle(paths: Iterable[str]) -> None:
    """Wait for freshly written files to reach the disk: until then they cannot be evicted."""
    for path in paths:
        with contextlib.suppress(OSError), open(path, "rb") as file:
            os.fsync(file.fileno())


def load(paths: Iterable[str]) -> None:
    buffer = bytearray(_READ_BYTES)
    for path in paths:
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
