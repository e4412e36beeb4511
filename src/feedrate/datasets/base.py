"""What every format provides.

Reading is two steps. `chunks` does what must happen in order: fetching, inflating and splitting
into records. `decode` does the rest for one chunk, and can run in any thread or process.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from feedrate.agent.errors import DataError
from feedrate.datasets.blocks import Block
from feedrate.datasets.faults import Fault
from feedrate.datasets.options import ReadOptions
from feedrate.datasets.storage import DataFile
from feedrate.model.dataset import DatasetInfo, Field

# Measured: smaller chunks pay numpy's cost per call, and larger ones fall out of the cache.
CHUNK_BYTES = 512 << 10
# A picture can decode to hundreds of times its stored size, so their count is bounded too.
CHUNK_IMAGES = 64
# How far to look for records unlike the first: some 64 MB, or about a second.
CHUNKS_SEARCHED = 128


@dataclass(frozen=True)
class Found:
    """The files of one format, and how they were come by."""

    name: str
    root: str
    files: tuple[DataFile, ...]
    passed_over: int
    warnings: tuple[str, ...]
    exact: bool
    """The user named each file."""


@dataclass(frozen=True)
class Chunk:
    """Neighbouring records as they are stored."""

    file: DataFile
    numbers: range
    """Each record's position in the file."""
    offsets: Sequence[int]
    """Where each record, or its row group, starts in the file's uncompressed content."""
    items: Any
    """One for each record, in a sequence of the format's choice."""
    size_bytes: int

    def __len__(self) -> int:
        return len(self.numbers)

    def every(self, step: int, first: int) -> "Chunk":
        """The records whose position leaves the remainder `first` when divided by `step`."""
        kept = slice((first - self.numbers.start) % step, None, step)
        numbers = self.numbers[kept]
        size_bytes = self.size_bytes * len(numbers) // len(self)
        items = self.items[kept] if numbers else self.items[:0]
        return Chunk(self.file, numbers, self.offsets[kept], items, size_bytes)

    def error(self, index: int, fault: Fault) -> DataError:
        return fault.at(self.file.name, int(self.offsets[index]), self.numbers[index])

    def decoded(self, name: str, cells: Iterable[Any], decode: Callable[[Any], Any]) -> list[Any]:
        """Decode one field of each record. A missing value skips the decoder."""
        values: list[Any] = []
        try:
            for cell in cells:
                values.append(None if cell is None else decode(cell))
        except Fault as fault:
            raise self.error(len(values), fault.within(f"in the field {name!r}")) from None
        return values


class Dataset(ABC):
    format: ClassVar[str]
    declares_fields: ClassVar[bool] = False
    """Whether `fields` is complete. If not, it describes the first records."""
    fields_on_request: ClassVar[tuple[str, ...]] = ()
    """Facts about where a record came from, delivered only when a pattern selects them."""

    def __init__(self, found: Found) -> None:
        self.found = found
        self.files = found.files
        self.records: int | None = None
        self.fields: list[Field] = []

    def __repr__(self) -> str:
        return f"<{self.format} dataset at {self.found.name}>"

    @property
    def size(self) -> tuple[int, int]:
        """Its files and their bytes."""
        return len(self.files), sum(file.size_bytes for file in self.files)

    def info(self) -> DatasetInfo:
        """What is known without a scan."""
        return DatasetInfo(
            path=self.found.name,
            format=self.format,
            records=self.records,
            fields=list(self.fields),
            files=len(self.files),
            disk_bytes=sum(file.size_bytes for file in self.files),
            compression=sorted({file.compression for file in self.files}),
            files_passed_over=self.found.passed_over,
            warnings=list(self.found.warnings),
        )

    def complete(self, info: DatasetInfo) -> DatasetInfo:
        """Add what the metadata says but would take too long to gather on opening."""
        return info

    def parts(self) -> Sequence[Any]:
        """The pieces that can be read apart from each other, and so shuffled and shared out."""
        return self.files

    def bundle(self, parts: Sequence[Any]) -> Iterable[Any]:
        """What `chunks` takes. A format whose parts are tiny joins neighbours here."""
        return parts

    @abstractmethod
    def chunks(self, part: Any, options: ReadOptions) -> Iterator[Chunk]: ...

    @abstractmethod
    def decode(self, chunk: Chunk, options: ReadOptions) -> Block: ...

    @abstractmethod
    def scan(self, chunks: Iterable[Chunk]) -> DatasetInfo:
        """`info`, with the fields as these chunks show them."""

    def all_chunks(self, options: ReadOptions) -> Iterator[Chunk]:
        for part in self.bundle(self.parts()):
            yield from self.chunks(part, options)

    def first_chunk(self) -> Chunk:
        for chunk in self.all_chunks(ReadOptions()):
            return chunk
        raise self.empty()

    def empty(self) -> DataError:
        return DataError(f"{self.found.name} holds no records. Check that it was written in full.")
