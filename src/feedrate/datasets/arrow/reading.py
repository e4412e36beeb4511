"""Hand a file to pyarrow, and tell which kind of fault an error of pyarrow's is."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from feedrate.datasets.faults import Damage, Fault, OverLimit, Unsupported
from feedrate.datasets.storage import DataFile

# pyarrow reports damage as any of these; a name that is not UTF-8 is a ValueError.
ARROW_ERRORS = (pa.ArrowException, OSError, ValueError, OverflowError, IndexError, Fault)


@contextmanager
def opened(file: DataFile) -> Iterator[Any]:
    """The file as pyarrow reads it fastest."""
    with file.open() as stream:
        if file.is_remote:
            yield stream
            return
        with pa.OSFile(file.path) as source:
            if source.size() < file.size_bytes:
                raise file.shrunk()
            yield source


def fault_of(file: DataFile, error: Exception, subject: str) -> Fault:
    """Which kind pyarrow's error is. That of the storage is raised."""
    if isinstance(error, Fault):
        return error
    # Its parsers raise OSError too, but only the system's come with a number.
    if isinstance(error, OSError) and error.errno:
        raise file.failed(error) from None
    if isinstance(error, pa.ArrowNotImplementedError):
        return Unsupported(f"{subject} uses a feature that pyarrow lacks ({error})")
    if isinstance(error, MemoryError | pa.ArrowCapacityError):
        return OverLimit(f"{subject} is too large to hold ({error})")
    return Damage(f"{subject} is cut off or corrupt ({str(error).strip().rstrip('.')})")
