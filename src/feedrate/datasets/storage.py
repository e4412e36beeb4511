"""One file of a dataset, local or remote, opened only for reading.

Whatever keeps its bytes from arriving is a StorageError here, so no parser takes that for damage.
"""

import io
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, TypeVar

from feedrate.agent.errors import StorageError
from feedrate.datasets import remote

T = TypeVar("T")

# Measured: each read passes the GIL to another thread, which slows a pool below this size.
READ_BYTES = 1 << 20
# Each column of a table has a buffer of this size.
_RANGE_BYTES = 256 << 10


@dataclass(frozen=True)
class DataFile:
    path: str
    """An absolute path, or a URL. It may hold credentials, so messages use `name`."""
    size_bytes: int
    relative: str
    """The path below the folder that the user named."""
    compression: str = "none"
    """Of the file as a whole: none, gzip or zlib, and for text a few others."""

    def __repr__(self) -> str:
        return f"DataFile({self.name!r})"

    @property
    def name(self) -> str:
        return remote.redact(self.path)

    @property
    def is_remote(self) -> bool:
        return remote.is_url(self.path)

    @property
    def is_seekable(self) -> bool:
        """Whether a part of it can be had without all that comes before."""
        return not self.is_remote or remote.serves_ranges(self.path)

    @property
    def read_bytes(self) -> int:
        """How much to ask for at once, when nothing reads ahead."""
        return remote.REQUEST_BYTES if self.is_remote else _RANGE_BYTES

    def failed(self, error: OSError) -> StorageError:
        return StorageError.reading(self.name, error.strerror or error)

    def shrunk(self) -> StorageError:
        reason = f"it ended before the {self.size_bytes} bytes that it had when it was listed"
        return StorageError.reading(self.name, reason)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """For reading in any order. A file that comes only whole is kept on disk meanwhile."""
        if self.is_remote and self.is_seekable:
            with _Ranges(self) as ranges:
                yield ranges  # type: ignore[misc]
            return
        try:
            with self._downloaded() if self.is_remote else open(self.path, "rb") as stream:
                yield stream
        except OSError as error:
            raise self.failed(error) from error

    @contextmanager
    def _downloaded(self) -> Iterator[IO[bytes]]:
        # It has no name, so not even a kill leaves it behind.
        with tempfile.TemporaryFile() as copy:
            try:
                copy.writelines(self.pieces())
                copy.seek(0)
            except OSError as error:
                raise StorageError(
                    f"Cannot copy {self.name} to {tempfile.gettempdir()}: {error.strerror}. Its "
                    "server has no Range requests, so set TMPDIR to a folder with room for it."
                ) from None
            yield copy

    def head(self, size_bytes: int) -> bytes:
        size_bytes = min(size_bytes, self.size_bytes)
        if not size_bytes:
            return b""
        if self.is_remote:
            return remote.read(self.path, range(size_bytes))
        with self.open() as stream:
            data = stream.read(size_bytes)
        if len(data) < size_bytes:
            raise self.shrunk()
        return data

    def pieces(self, requests: int = 1) -> Iterator[bytes]:
        """The stored bytes, in order. Up to this many requests fetch those of a remote file."""
        done_bytes = 0
        if self.is_remote:
            for fetched in remote.pieces(self.path, self.size_bytes, requests):
                done_bytes += len(fetched)
                yield from (fetched[n : n + READ_BYTES] for n in range(0, len(fetched), READ_BYTES))
        else:
            with self.open() as stream:
                while piece := stream.read(READ_BYTES):
                    done_bytes += len(piece)
                    yield piece
        if done_bytes < self.size_bytes:
            raise self.shrunk()

    def ranges(self, starts_and_sizes: Sequence[tuple[int, int]]) -> Iterator[bytes]:
        step = self.read_bytes
        with self.open() as stream:
            for start, size_bytes in starts_and_sizes:
                stream.seek(start)
                for left_bytes in range(min(size_bytes, self.size_bytes), 0, -step):
                    yield stream.read(min(left_bytes, step))


class Positioned(io.RawIOBase):
    """A stream of a known length, whose subclass says how to read at a position."""

    def __init__(self, size_bytes: int) -> None:
        self._size_bytes, self._position = size_bytes, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size_bytes)[whence]
        return self._position

    def tell(self) -> int:
        return self._position


class _Ranges(Positioned):
    """Each read is one request."""

    def __init__(self, file: DataFile) -> None:
        super().__init__(file.size_bytes)
        self._url = file.path
        self._failure: StorageError | None = None

    def read(self, size: int = -1) -> bytes:
        span = range(self._size_bytes)[self._position :][: None if size < 0 else size]
        try:
            data = remote.read(self._url, span) if span else b""
        except StorageError as error:
            self._failure = error
            raise
        self._position += len(data)
        return data

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # On the way out, native code may have turned the failure into an error of its own.
        if self._failure and isinstance(error, Exception):
            raise self._failure from None


def map_files(function: Callable[[DataFile], T], files: Sequence[DataFile]) -> Iterator[T]:
    """Take a quick look at each file, with the answers in order."""
    if len(files) < 2 or not files[0].is_remote:
        yield from map(function, files)
        return
    with ThreadPoolExecutor(remote.LOOKS_AT_ONCE) as threads:
        yield from threads.map(function, files)
