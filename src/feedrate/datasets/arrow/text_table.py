"""Tables stored as lines of text, which declare no types: the first records suggest them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from feedrate.datasets.arrow.conversion import describe
from feedrate.datasets.arrow.reading import ARROW_ERRORS, fault_of
from feedrate.datasets.arrow.schemas import check_same_table
from feedrate.datasets.arrow.table_dataset import TableDataset, partition_values
from feedrate.datasets.compression import content
from feedrate.datasets.faults import (
    Damage,
    Fault,
    Unsupported,
    check_field_count,
    check_record_size,
)
from feedrate.datasets.format import CHUNK_BYTES, TABLE_BYTES, Chunk, Found, Tally, same_offset
from feedrate.datasets.options import ReadOptions
from feedrate.datasets.storage import DataFile
from feedrate.model.dataset import DatasetInfo, Field

_BOM = b"\xef\xbb\xbf"
# Also the text that the types are taken from.
_CHUNK_BYTES = TABLE_BYTES // 2
MIXED = b"feedrate.mixed"
"""A key in the metadata of a column whose values share no type, and are held as JSON text."""


class BadLine(Exception):
    """A fault in the record that starts this many bytes into the text being parsed."""

    def __init__(self, at: int, fault: Fault) -> None:
        super().__init__(str(fault))
        self.at, self.fault = at, fault


class Parser(ABC):
    """Of one file's text, piece by piece. The types of earlier pieces hold for later ones."""

    def __init__(self, types: dict[str, Any], threads: bool) -> None:
        self.types, self.threads = dict(types), threads
        self.warnings: list[str] = []

    def block_bytes(self, text: bytes) -> int:
        """How much of the text each of pyarrow's threads takes. No line may be longer."""
        starts = range(0, len(text) - CHUNK_BYTES // 2, CHUNK_BYTES // 2)
        is_short = all(text.find(b"\n", at, at + CHUNK_BYTES // 2) >= 0 for at in starts)
        return CHUNK_BYTES if self.threads and is_short else len(text) + 1

    @abstractmethod
    def end(self, text: bytes) -> int:
        """Where the last whole record ends, or 0."""

    @abstractmethod
    def parse(self, text: bytes) -> Any:
        """A table of whole records, or None if there are none. It may raise a BadLine."""


class TextDataset(TableDataset):
    declares_fields = False
    splitting = ("parse", "parse the text")
    parser: Callable[[dict[str, Any], bool], Parser]

    def __init__(self, found: Found) -> None:
        super().__init__(found, {})
        self._stored_types: dict[str, Any] = {}
        self._first_file = found.files[0]
        for file in self.parts():
            parser = self.parser({}, False)
            if first := next(self._parsed(file, parser, ReadOptions(pool="none")), None):
                break
        else:
            raise self.empty()
        self._stored_types, self._first_file = parser.types, file
        schema = first.items.schema
        self.types = dict(zip(schema.names, schema.types, strict=True)) | {
            name: kind for name, kind in self.types.items() if name not in schema.names
        }
        self.found = replace(found, warnings=(*found.warnings, *dict.fromkeys(parser.warnings)))
        self.fields = self._fields([first], complete=False)

    def parts(self) -> list[DataFile]:
        """An empty file must not be all that a shard is given."""
        return [file for file in self.files if file.size_bytes]

    def chunks(self, part: DataFile, options: ReadOptions) -> Iterator[Chunk]:
        return self._parsed(part, self.parser(self._stored_types, options.requests > 1), options)

    def scan(self, chunks: Iterable[Chunk]) -> DatasetInfo:
        return replace(self.info(), fields=self._fields(chunks, complete=True))

    def _parsed(self, file: DataFile, parser: Parser, options: ReadOptions) -> Iterator[Chunk]:
        done = offset = lines = 0
        inflated = file.compression != "none"
        try:
            pieces = content(file, options.requests)
            start = next(pieces, b"")
            offset = len(_BOM) * start.startswith(_BOM)
            for text in _whole_records(chain([start[offset:]], pieces), parser.end):
                table, bad = _up_to_a_fault(parser, text)
                if table:
                    check_field_count(table.num_columns)
                    if self._stored_types:
                        check_same_table(file, table.schema.names, self._first_file, self.types)
                    (batch,) = table.combine_chunks().to_batches()
                    numbers = range(done, done + len(batch))
                    yield Chunk(file, numbers, same_offset(offset, len(batch)), batch, len(text))
                    done += len(batch)
                if bad:
                    line = lines + len(text[: bad.at].splitlines()) + 1
                    offset += bad.at
                    raise bad.fault.within(f"in line {line}")
                offset, lines = offset + len(text), lines + _line_count(text)
        except ARROW_ERRORS as error:
            fault = fault_of(file, error, "the text")
            raise fault.at(file.name, offset, done, inflated) from None

    def _fields(self, chunks: Iterable[Chunk], complete: bool) -> list[Field]:
        tally, order = Tally(), dict.fromkeys(self.types)
        seen: dict[str, set[str]] = {}
        for chunk in chunks:
            schema = chunk.items.schema
            for column, array in zip(schema, chunk.items.columns, strict=True):
                type_name, shape = ("mixed", None) if is_mixed(column) else describe(column.type)
                field = Field(name=column.name, type=type_name, shape=shape)
                tally.add(field, len(array) - array.null_count, 0)
                seen.setdefault(column.name, set()).add(type_name)
            for name, value in partition_values(chunk.file).items():
                if name not in schema.names:
                    field = Field(name=name, type=describe(self.types[name])[0], shape=())
                    tally.add(field, 0 if value is None else len(chunk), 0)
            tally.close_chunk(chunk)
        fields = {
            name: Field(name=name, type=describe(self.types[name])[0], shape=()) for name in order
        }
        for field in tally.fields(complete):
            # Text writes a whole float as an integer, so that is no mixture.
            names = seen.get(field.name, set()) - {"null"}
            names = {"float64"} if names == {"int64", "float64"} else names
            fields[field.name] = replace(field, type=names.pop()) if len(names) == 1 else field
        return list(fields.values())


def is_mixed(column: Any) -> bool:
    return MIXED in (column.metadata or ())


def _whole_records(pieces: Iterator[bytes], end: Callable[[bytes], int]) -> Iterator[bytes]:
    """Those before a fault of the stream are delivered, and then it is raised."""
    held, held_bytes, wanted_bytes = [], 0, _CHUNK_BYTES
    try:
        for piece in pieces:
            held.append(piece)
            held_bytes += len(piece)
            if held_bytes >= wanted_bytes:
                text = b"".join(held)
                if cut := end(text):
                    yield text[:cut]
                held, held_bytes = [text[cut:]], len(text) - cut
                check_record_size(held_bytes)
                # Doubling keeps the search for the end of a very long record linear.
                wanted_bytes = max(_CHUNK_BYTES, 2 * held_bytes)
    except Damage:
        text = b"".join(held)
        yield text[: end(text)]
        raise
    yield b"".join(held)


def _line_count(text: bytes) -> int:
    """Several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n"))) or text.count(b"\r")


def _up_to_a_fault(parser: Parser, text: bytes) -> tuple[Any, BadLine | None]:
    bad = None
    try:
        text.isascii() or text.decode()
    except UnicodeDecodeError as error:
        fault = Unsupported(f"the byte {text[error.start]:#04x} is not UTF-8", "Save it as UTF-8.")
        bad = BadLine(parser.end(text[: error.start]), fault)
    while True:
        try:
            return parser.parse(text[: bad.at] if bad else text), bad
        except BadLine as earlier:
            bad = earlier
