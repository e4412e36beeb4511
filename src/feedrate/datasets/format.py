"""What every format provides: a `Format` that knows its files, and a `Dataset` that reads them.

Reading is two steps. `chunks` does what must happen in order: fetching, inflating and splitting
into records. `decode` does the rest for one chunk, and can run in any thread or process.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from feedrate.agent.errors import DataError
from feedrate.datasets.columns import Block
from feedrate.datasets.faults import Fault, check_field_count
from feedrate.datasets.options import ReadOptions
from feedrate.datasets.storage import DataFile
from feedrate.model.dataset import DatasetInfo, Field

# Measured: smaller chunks pay numpy's cost per call, and larger ones fall out of the cache.
CHUNK_BYTES = 512 << 10
# A picture can decode to hundreds of times its stored size, so their count is bounded too.
CHUNK_IMAGES = 64
# A table's chunk costs several calls for each column. Measured: they tell below this size.
TABLE_BYTES = 4 << 20
# Dictionary and run-length encoding hide the true size of rows, so their count is bounded too.
TABLE_ROWS = 65_536
# How far to look for records unlike the first: 64 to 256 MB, or about a second.
CHUNKS_SEARCHED = 128
# Larger than the arrays of a chunk, and under the 32 MiB past which glibc takes no notice.
_KEPT_BYTES = 8 << 20

Shape = tuple[int | None, ...]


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


@dataclass(frozen=True, eq=False, kw_only=True)
class Format:
    """A format's module has one, as `FORMAT`, and `formats/table.py` lists the module.

    Every such module is imported to tell what a file is, so one that needs a large library imports
    it only in `open`.
    """

    name: str
    title: str
    """As it follows "feedrate reads"."""
    recognises: Callable[[bytes, str], bool]
    """Whether a file with these first bytes and this relative path is one."""
    open: "Callable[[Found], Dataset]"
    suffixes: tuple[str, ...] = ()
    """Regexes. Content decides the format, but an unknown file with such a suffix is damaged."""
    trailer: bytes = b""
    """The last bytes of every file, by which one with a damaged start is known too."""
    may_be_compressed: bool = False
    """Whether a whole file may be gzip or zlib. `recognises` then also sees the inflated start."""
    may_be_empty: bool = False
    """Whether a file without any bytes is a sound shard."""
    is_text: bool = False
    """Such files are the data only where nothing else is, and may have any usual compression."""
    gives_way: bool = False
    """A few such files beside another format are strays, as its caches and samples are."""
    side_file_of: str | None = None
    """The name of a format whose files it only describes, where it is named like one of them."""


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
        return self.cut(slice((first - self.numbers.start) % step, None, step))

    def cut(self, kept: slice) -> "Chunk":
        numbers = self.numbers[kept]
        size_bytes = self.size_bytes * len(numbers) // len(self)
        items = self.items[kept] if numbers else self.items[:0]
        return Chunk(self.file, numbers, self.offsets[kept], items, size_bytes)

    def joined(self, later: "Chunk") -> "Chunk":
        """With the next chunk of the same file. Only for items in a list."""
        numbers = range(self.numbers.start, later.numbers.stop, self.numbers.step)
        offsets, size_bytes = [*self.offsets, *later.offsets], self.size_bytes + later.size_bytes
        return Chunk(self.file, numbers, offsets, self.items + later.items, size_bytes)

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


def same_offset(offset: int, records: int) -> Sequence[int]:
    """`Chunk.offsets` for records that are stored together, in no memory."""
    return np.ndarray(records, np.int64, np.int64(offset).data, strides=(0,))  # type: ignore[return-value]


def _keep_freed_memory() -> None:
    """glibc returns freed memory to the system until it has seen a larger block freed, as in any
    training job. Each chunk would fault its pages in again, which slows a read by up to a third.
    """
    np.empty(_KEPT_BYTES, np.uint8)


class Dataset(ABC):
    """A format writes `chunks`, `decode` and `scan`, and sets `fields` on opening.

    By default each file is a stream of records. It is pickled to reach a worker process.
    """

    format: ClassVar[str]
    declares_fields: ClassVar[bool] = False
    """Whether `fields` is complete. If not, it describes the first records."""
    fields_on_request: tuple[str, ...] = ()
    """Names delivered only when a pattern selects them, such as where a record came from."""
    declares_shapes: ClassVar[bool] = False
    """Whether a field's shape is promised for every record, and not only seen in the first."""
    has_a_file_per_record: ClassVar[bool] = False
    splitting: ClassVar[tuple[str, str]] = ("split", "split into records and check them")
    """What `chunks` does to the bytes: a verb, and in full."""

    def __init__(self, found: Found) -> None:
        _keep_freed_memory()
        self.found = found
        self.files = found.files
        self.records: int | None = None
        self.fields: list[Field] = []

    def __repr__(self) -> str:
        return f"<{self.format} dataset at {self.found.name}>"

    @property
    def stored_bytes(self) -> int:
        return sum(file.size_bytes for file in self.files)

    @property
    def size(self) -> tuple[int, int]:
        """Its files and their bytes."""
        return len(self.files), self.stored_bytes

    def info(self) -> DatasetInfo:
        """What is known without a scan."""
        return DatasetInfo(
            path=self.found.name,
            format=self.format,
            records=self.records,
            fields=list(self.fields),
            files=len(self.files),
            disk_bytes=self.stored_bytes,
            compression=sorted({file.compression for file in self.files}),
            files_passed_over=self.found.passed_over,
            warnings=list(self.found.warnings),
        )

    def complete(self, info: DatasetInfo) -> DatasetInfo:
        """Add what the metadata says but would take too long to gather on opening."""
        return info

    @property
    def decoding(self) -> str | None:
        """The verb for what `decode` does, or None where it leaves every record as stored."""
        return "decode"

    def decodes_quickly(self, options: ReadOptions) -> bool:
        """Whether handing a chunk to another thread would cost more than it could save."""
        return False

    def decodes_into_batches(self, options: ReadOptions) -> bool:
        """Whether chunks should end where batches do, because joining their columns would copy
        much. Their items must then be lists.
        """
        return False

    def is_encoded(self, field: Field) -> bool:
        """Whether the field is delivered as its stored bytes when `decode` is off."""
        return field.encoding is not None

    def check_options(self, options: ReadOptions) -> None:  # noqa: B027
        """Refuse what this format cannot do."""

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


class ColumnarDataset(Dataset):
    """Each field is stored and compressed by itself, so one that is not selected costs nothing.

    A part has a `file` and a count of `rows`.
    """

    @abstractmethod
    def stored_ranges(self, part: Any, options: ReadOptions) -> list[tuple[int, int]]:
        """The start and size of each selected column of a part, in its seekable file."""


class Tally:
    """Works out the fields of a format that declares none, from the records seen."""

    def __init__(self) -> None:
        self._records = 0
        self._fields: dict[str, Field] = {}
        self._present: Counter[str] = Counter()
        self._stored_bytes: Counter[str] = Counter()

    def add(self, field: Field, present: int, stored_bytes: int) -> None:
        """`present` more records have a value that `field` describes."""
        if not self._present[field.name]:
            self._fields[field.name] = field
        elif present and field != (known := self._fields[field.name]):
            self._fields[field.name] = replace(
                known,
                type=known.type if known.type == field.type else "mixed",
                shape=_common_shape(known.shape, field.shape),
                encoding=known.encoding if known.encoding == field.encoding else "mixed",
            )
        self._present[field.name] += present
        self._stored_bytes[field.name] += stored_bytes

    def close_chunk(self, chunk: Chunk) -> None:
        self._records += len(chunk)
        try:
            check_field_count(len(self._fields))
        except Fault as fault:
            raise chunk.error(0, fault) from None

    def fields(self, complete: bool = True) -> list[Field]:
        """From only the first records, shares and the absence of gaps are not known."""
        total_bytes = sum(self._stored_bytes.values())
        return [
            replace(
                field,
                optional=self._present[name] < self._records or (False if complete else None),
                share=self._stored_bytes[name] / total_bytes if complete and total_bytes else None,
            )
            for name, field in sorted(self._fields.items())
        ]


def _common_shape(first: Shape | None, second: Shape | None) -> Shape | None:
    if first is None or second is None:
        return None
    # A scalar is a list of one, and a grey picture has one channel.
    rank = max(len(first), len(second))
    first, second = ((*shape, *[1] * (rank - len(shape))) for shape in (first, second))
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))


def survey(dataset: Dataset, verify: bool = False) -> DatasetInfo:
    """The record count and the fields. With `verify`, every record is also decoded.

    A format that declares its count and fields is not read unless `verify` is set.
    """
    if dataset.records is not None and dataset.declares_fields and not verify:
        return dataset.complete(dataset.info())
    options, records = ReadOptions(), 0

    def counted() -> Iterator[Chunk]:
        nonlocal records
        for chunk in dataset.all_chunks(options):
            if verify:
                dataset.decode(chunk, options)
            records += len(chunk)
            yield chunk

    info = dataset.complete(dataset.scan(counted()))
    return replace(info, records=records, scanned=True, verified=verify)


def count_records(dataset: Dataset) -> int:
    """From the metadata if it says; else by splitting the files into records, without parsing."""
    if dataset.records is not None:
        return dataset.records
    return sum(map(len, dataset.all_chunks(ReadOptions())))
