"""One file of a dataset, local or remote, opened only for reading."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import BinaryIO, TypeVar

import msgspec

from feedrate.datasets import remote
from feedrate.errors import DataError

T = TypeVar("T")

# Large enough to hide the cost of a call, small enough to stay in a core's cache.
READ_BYTES = 256 << 10
# Remote files are opened this many at a time, since each open is mostly waiting.
_REMOTE_REQUESTS = 32


class DataFile(msgspec.Struct, frozen=True):
    path: str
    """An absolute path, or a URL. It may hold credentials, so messages use `name`."""
    size_bytes: int
    relative: str
    """The path below the folder that the user named."""
    compression: str = "none"
    """Of the file as a whole: none, gzip or zlib."""

    def __repr__(self) -> str:
        return f"DataFile({self.name!r})"

    @property
    def name(self) -> str:
        return remote.redact(self.path)

    @property
    def read_bytes(self) -> int:
        """How much to ask for at once, when nothing reads ahead."""
        return remote.REQUEST_BYTES if remote.is_url(self.path) else READ_BYTES

    @contextmanager
    def open(self, read_ahead: bool = True) -> Iterator[BinaryIO]:
        if remote.is_url(self.path):
            with remote.opened(self.path, read_ahead) as stream:
                yield stream
            return
        try:
            with open(self.path, "rb") as stream:
                yield stream
        except OSError as error:
            raise DataError(f"Cannot read {self.name}: {error.strerror or error}.") from error

    def head(self, size_bytes: int) -> bytes:
        size_bytes = min(size_bytes, self.size_bytes)
        if not size_bytes:
            return b""
        if remote.is_url(self.path):
            return remote.head(self.path, size_bytes)
        with self.open() as stream:
            return stream.read(size_bytes)

    def pieces(self) -> Iterator[bytes]:
        """The stored bytes, in order."""
        with self.open() as stream:
            while piece := stream.read(READ_BYTES):
                yield piece

    def ranges(self, starts_and_sizes: Sequence[tuple[int, int]]) -> Iterator[bytes]:
        step = self.read_bytes
        with self.open(read_ahead=False) as stream:
            for start, size_bytes in starts_and_sizes:
                stream.seek(start)
                for left_bytes in range(min(size_bytes, self.size_bytes), 0, -step):
                    yield stream.read(min(left_bytes, step))


def map_files(function: Callable[[DataFile], T], files: Sequence[DataFile]) -> Iterator[T]:
    """Take a quick look at each file, with the answers in order."""
    if len(files) < 2 or not remote.is_url(files[0].path):
        yield from map(function, files)
        return
    with ThreadPoolExecutor(_REMOTE_REQUESTS) as threads:
        yield from threads.map(function, files)
