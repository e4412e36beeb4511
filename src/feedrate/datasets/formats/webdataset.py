"""WebDataset: tar files in which neighbouring members with one key make a record.

They are read as streams and never extracted. A member's suffix says how its bytes are decoded.
"""

import io
import json
import re
import tarfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from feedrate.datasets.columns import Block, Column, objects, stacked, with_gaps
from feedrate.datasets.compression import content, gunzip
from feedrate.datasets.decoders.arrays import decode_npy
from feedrate.datasets.decoders.images import decode_image, describe_image
from feedrate.datasets.faults import (
    Damage,
    Fault,
    OverLimit,
    Unsupported,
    check_field_count,
    check_record_size,
)
from feedrate.datasets.format import CHUNK_BYTES, CHUNK_IMAGES, Chunk, Dataset, Format, Found, Tally
from feedrate.datasets.options import ReadOptions
from feedrate.datasets.signatures import IMAGE_SUFFIXES, is_named_as_image
from feedrate.datasets.storage import DataFile
from feedrate.datasets.synthetic import CLASSES, Plan
from feedrate.model.dataset import DatasetInfo, Field

_BLOCK = tarfile.BLOCKSIZE
_ZEROS = bytes(_BLOCK)
_PAX_ENTRY = re.compile(rb"(\d{1,9}) ([^=]+)=")
_NOT_SPARSE = "Pack it without --sparse."
_LINKS = (tarfile.LNKTYPE, tarfile.SYMTYPE)

# The suffixes that the webdataset package decodes by default. Any other, .pkl among them, stays
# bytes.
_TYPES = {
    **dict.fromkeys(("cls", "cls2", "class", "count", "index", "inx", "id"), "int64"),
    **dict.fromkeys(("txt", "text", "transcript"), "string"),
    **dict.fromkeys(("json", "jsn"), "json"),
    **dict.fromkeys(IMAGE_SUFFIXES, "image"),
    "npy": "npy",
}
_AS_STORED = "Leave the field out with --fields, or take its bytes with --set decode=False."
_DECODERS: dict[str, Callable[[bytes], Any]] = {
    "int64": lambda data: np.int64(int(data)),
    "string": bytes.decode,
    "json": json.loads,
    "image": decode_image,
    "npy": decode_npy,
    "bytes": bytes,
}

KEY_FIELD = "__key__"
# The webdataset package keeps top-level names such as __meta__ for things that are not records.
_METADATA = re.compile(r"__[^/]*__($|/)")
_SCATTERED = (
    "The members of one key do not seem to be neighbours in the tar, so each counts as a record "
    "of its own. Pack it with: tar --sort=name"
)


class Members:
    """Yields the name of each file in a tar stream, and its bytes or None for a link.

    `tarfile` parses each header. It does not drive the loop, because it takes a cut-off or corrupt
    header for the end of the archive, and remembers every member that it has seen.
    """

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._buffer, self._at = b"", 0
        self._position = 0
        self.offset = 0
        """Of the first header of the member that is being read, or was last yielded."""

    def __iter__(self) -> Iterator[tuple[str, bytes | None]]:
        closed, long_name = False, None
        extended = False
        while True:
            if not extended:
                self.offset = self._position
            block = self._read(_BLOCK)
            if closed and not block.strip(b"\0") and len(block) < _BLOCK:
                return
            if len(block) < _BLOCK:
                raise Damage("it is cut off before the archive's end marker")
            # Reading goes on past the marker: archives get joined, and gzip's checksum comes last.
            if closed := block == _ZEROS:
                continue
            try:
                header = tarfile.TarInfo.frombuf(block, "utf-8", "replace")
            except tarfile.HeaderError as error:
                raise Damage(f"a member's header is corrupt ({error})") from None
            data = b"" if header.isdir() or header.type in _LINKS else self._data(header)
            extended = True
            if header.type == tarfile.GNUTYPE_LONGNAME:
                long_name = data.rstrip(b"\0").decode(errors="replace")
            elif header.type == tarfile.XHDTYPE:
                long_name = _pax_path(data) or long_name
            elif header.type == tarfile.GNUTYPE_SPARSE:
                raise Unsupported(f"the member {header.name!r} is a sparse file", _NOT_SPARSE)
            elif header.type != tarfile.GNUTYPE_LONGLINK:
                if header.isreg() or header.type in _LINKS:
                    yield long_name or header.name, data if header.isreg() else None
                long_name, extended = None, False

    def _data(self, header: tarfile.TarInfo) -> bytes:
        if header.size < 0:
            raise Damage(f"the member {header.name!r} has a negative size")
        check_record_size(header.size)
        data = self._read(header.size)
        if len(data) < header.size:
            raise Damage(
                f"it is cut off {len(data)} bytes into the {header.size} of {header.name!r}"
            )
        self._read(-header.size % _BLOCK)
        return data

    def _read(self, size_bytes: int) -> bytes:
        """Fewer bytes only at the end of the stream."""
        data = self._buffer[self._at : self._at + size_bytes]
        self._at += len(data)
        if wanted_bytes := size_bytes - len(data):
            held = [data]
            for piece in self._pieces:
                held.append(piece[:wanted_bytes])
                self._buffer, self._at = piece, len(held[-1])
                if not (wanted_bytes := wanted_bytes - self._at):
                    break
            data = b"".join(held)
        self._position += len(data)
        return data


def _pax_path(data: bytes) -> str | None:
    """Each entry is "<its own length> key=value" and a newline."""
    path, at = None, 0
    while entry := _PAX_ENTRY.match(data, at):
        at += int(entry[1])
        if not entry.end() < at <= len(data):
            raise Damage("an extended header is corrupt")
        if entry[2] == b"path":
            path = data[entry.end() : at - 1].decode(errors="replace")
        elif entry[2] == b"size" and (size := data[entry.end() : at - 1]).isdigit():
            # Only a size that the plain header cannot hold differs from it, and that is 8 GiB.
            check_record_size(int(size[:20]))
        elif entry[2].startswith(b"GNU.sparse"):
            raise Unsupported("a member is a sparse file", _NOT_SPARSE)
    return path


def _value_type(name: str) -> tuple[str, bool]:
    """Also whether the member is gzipped."""
    name = name.lower()
    suffix = name.removesuffix(".gz").rpartition(".")[2]
    return _TYPES.get(suffix, "bytes"), name.endswith(".gz")


def _decoder(name: str) -> Callable[[bytes], Any]:
    type_name, gzipped = _value_type(name)

    def decode(data: bytes) -> Any:
        try:
            return _DECODERS[type_name](gunzip(data) if gzipped else data)
        except RecursionError:
            raise OverLimit("the JSON nests deeper than Python can parse", _AS_STORED) from None
        except (ValueError, OverflowError) as error:
            reason = f"the bytes are no {type_name} ({str(error)[:100]})"
            # A class's name in a .cls, or Latin-1 in a .txt, breaks only a convention.
            fault = Damage(reason) if type_name == "json" else Unsupported(reason, _AS_STORED)
            raise fault from None

    return decode


def _as_column(name: str, values: list[Any], options: ReadOptions) -> Column:
    type_name, _ = _value_type(name)
    if type_name == "int64":
        present = np.array([value for value in values if value is not None], np.int64)
        return with_gaps(present, np.array([value is None for value in values]))
    return stacked(values, options) if type_name in ("image", "npy") else objects(values)


def _describe(name: str, data: bytes) -> Field:
    type_name, gzipped = _value_type(name)
    if type_name == "image":
        return describe_image(name, gunzip(data) if gzipped else data)
    if type_name == "npy":
        array = _decoder(name)(data)
        return Field(name=name, type=array.dtype.name, shape=array.shape, encoding="npy")
    return Field(name=name, type=type_name, shape=(), encoding="gzip" if gzipped else None)


@dataclass
class _Record:
    key: str
    offset: int
    members: dict[str, bytes] = field(default_factory=dict)
    size_bytes: int = 0
    passed_over: int = 0
    """Members next to this record that belong to none."""


class WebDataset(Dataset):
    format = "webdataset"
    fields_on_request = (KEY_FIELD,)

    def __init__(self, found: Found) -> None:
        super().__init__(found)
        tally, sample = Tally(), self.first_chunk()
        self._passed_over = _count(tally, sample)
        self.fields = tally.fields(complete=False)
        self._scattered = _looks_scattered(sample.items)

    def info(self) -> DatasetInfo:
        return self._warning(self._passed_over, "at least ")

    def is_encoded(self, field: Field) -> bool:
        """Even a number is stored as text."""
        return True

    def chunks(self, part: DataFile, options: ReadOptions) -> Iterator[Chunk]:
        members = Members(content(part, options.requests))
        held: list[_Record] = []
        done = held_bytes = 0
        failure = None
        try:
            for record in _records(members):
                held.append(record)
                held_bytes += record.size_bytes
                if held_bytes >= CHUNK_BYTES or len(held) == CHUNK_IMAGES:
                    yield _chunk(part, done, held)
                    done, held, held_bytes = done + len(held), [], 0
        except Fault as fault:
            inflated = part.compression != "none"
            failure = fault.at(part.name, members.offset, done + len(held), inflated)
        if held:
            yield _chunk(part, done, held)
        if failure:
            raise failure

    def decode(self, chunk: Chunk, options: ReadOptions) -> Block:
        records: list[_Record] = chunk.items
        names = {known.name for known in self.fields}.union(*(r.members for r in records))
        columns = {}
        for name in filter(options.selects, sorted(names)):
            cells = [record.members.get(name) for record in records]
            if options.decode:
                columns[name] = _as_column(
                    name, chunk.decoded(name, cells, _decoder(name)), options
                )
            else:
                columns[name] = objects(cells)
        if options.fields and options.selects(KEY_FIELD):
            columns[KEY_FIELD] = objects([record.key for record in records])
        return Block(len(chunk), columns)

    def scan(self, chunks: Iterable[Chunk]) -> DatasetInfo:
        tally = Tally()
        passed_over = sum(_count(tally, chunk) for chunk in chunks)
        return replace(self._warning(passed_over, ""), fields=tally.fields())

    def _warning(self, passed_over: int, qualifier: str) -> DatasetInfo:
        info = super().info()
        if self._scattered:
            info = replace(info, warnings=[*info.warnings, _SCATTERED])
        warning = (
            f"Passed over {qualifier}{passed_over} of the tar members, "
            "whose names are not key.field."
        )
        return replace(info, warnings=[*info.warnings, warning]) if passed_over else info


def _records(members: Members) -> Iterator[_Record]:
    record, passed_over = None, 0
    for path, data in members:
        folder, slash, base = path.rpartition("/")
        stem, _, name = base.partition(".")
        if not (stem and name) or _METADATA.match(path):
            passed_over += 1
            continue
        if record is None or record.key != folder + slash + stem:
            if record:
                yield record
            record = _Record(folder + slash + stem, members.offset)
        if data is None:
            raise Unsupported(
                f"the member {path!r} is a link, which a stream cannot follow",
                "Pack it with: tar --dereference --hard-dereference",
            )
        if name in record.members:
            raise Unsupported(
                f"the member {path!r} occurs twice in one record", "Pack each name once."
            )
        record.members[name] = data
        record.size_bytes += len(data)
        record.passed_over, passed_over = record.passed_over + passed_over, 0
        check_record_size(record.size_bytes)
        check_field_count(len(record.members))
    if record:
        record.passed_over += passed_over
        yield record


def _looks_scattered(records: list[_Record]) -> bool:
    """Whether there are several kinds of field, and yet most members stand alone."""
    kinds = {
        "picture" if is_named_as_image(name) else name
        for record in records
        for name in record.members
    }
    alone = sum(len(record.members) == 1 for record in records)
    return len(kinds) > 1 and len(records) > 3 and alone > 0.8 * len(records)


def _chunk(file: DataFile, first: int, records: list[_Record]) -> Chunk:
    offsets, size_bytes = [r.offset for r in records], sum(r.size_bytes for r in records)
    return Chunk(file, range(first, first + len(records)), offsets, records, size_bytes)


def _count(tally: Tally, chunk: Chunk) -> int:
    """Returns how many members were passed over."""
    records: list[_Record] = chunk.items
    for name in sorted({name for record in records for name in record.members}):
        cells = [record.members.get(name) for record in records]
        forms = chunk.decoded(name, cells, partial(_describe, name))
        for cell, form in zip(cells, forms, strict=True):
            if cell is not None:
                tally.add(form, 1, len(cell))
    tally.close_chunk(chunk)
    return sum(record.passed_over for record in records)


def _is_tar(head: bytes, path: str) -> bool:
    if head.startswith(_ZEROS):
        # A tar without members is only zeros, which say nothing by themselves.
        return path.endswith((".tar", ".tgz", ".tar.gz"))
    # The oldest tar format has no magic word, but all have the checksum, taken with itself blank.
    stored = head[148:156].strip(b"\0 ")
    total = sum(head[:148]) + sum(b" " * 8) + sum(head[156:_BLOCK])
    return head[257:262] == b"ustar" or stored.lstrip(b"0") == b"%o" % total


def write_sample(folder: Path, plan: Plan) -> None:
    for name, numbers, random in plan.shards():
        with tarfile.open(folder / f"shard-{name}.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
            for number in numbers:
                label = b"%d" % random.integers(CLASSES)
                for suffix, data in (("cls", label), (plan.image_suffix, plan.picture(random))):
                    member = tarfile.TarInfo(f"{number:09d}.{suffix}")
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))


FORMAT = Format(
    name=WebDataset.format,
    title="WebDataset tars",
    recognises=_is_tar,
    open=WebDataset,
    suffixes=("tar", "tgz"),
    may_be_compressed=True,
)
