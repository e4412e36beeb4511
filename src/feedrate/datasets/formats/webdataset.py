"""WebDataset: tar files in which neighbouring members with one key make a record.

They are read as streams and never extracted. A member's suffix says how its bytes are decoded.
"""

import io
import json
import math
import re
import tarfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from feedrate.datasets.columns import Block, Column, objects, stacked, with_gaps
from feedrate.datasets.compression import content, gunzip
from feedrate.datasets.decoders.arrays import decode_npy
from feedrate.datasets.decoders.images import decode_alike, decode_image, describe_image
from feedrate.datasets.faults import (
    Damage,
    Fault,
    OverLimit,
    Unsupported,
    check_field_count,
    check_record_size,
)
from feedrate.datasets.format import CHUNK_BYTES, CHUNK_IMAGES, Chunk, Dataset, Format, Found, Tally
from feedrate.datasets.formats.tar import Members, is_tar
from feedrate.datasets.options import ReadOptions
from feedrate.datasets.signatures import IMAGE_SUFFIXES, is_named_as_image
from feedrate.datasets.storage import DataFile
from feedrate.datasets.synthetic import CLASSES, Plan
from feedrate.model.dataset import DatasetInfo, Field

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

# 256 colour pictures of 256 pixels a side, and some. Each worker would hold a batch of this size.
_MOST_BATCH_VALUES = 64 << 20

KEY_FIELD = "__key__"
# The webdataset package keeps top-level names such as __meta__ for things that are not records.
_METADATA = re.compile(r"__[^/]*__($|/)")
_SCATTERED = (
    "The members of one key do not seem to be neighbours in the tar, so each counts as a record "
    "of its own. Pack it with: tar --sort=name"
)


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


def _column(chunk: Chunk, name: str, cells: list[bytes | None], options: ReadOptions) -> Column:
    type_name, _ = _value_type(name)
    if type_name == "image" and options.batch_size and (alike := decode_alike(cells)) is not None:
        return alike
    values = chunk.decoded(name, cells, _decoder(name))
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

    def __init__(self, found: Found) -> None:
        super().__init__(found)
        self._spellings: dict[str, str] = {}
        """The field that a name belongs to, by that name in lower case."""
        self._spellings = _spellings(self.first_chunk().items)
        capitals = (lower for lower, name in self._spellings.items() if lower != name)
        self.fields_on_request = (KEY_FIELD, *capitals)
        tally, sample = Tally(), self.first_chunk()
        self._passed_over = _count(tally, sample)
        self.fields = tally.fields(complete=False)
        self._scattered = _looks_scattered(sample.items)

    def info(self) -> DatasetInfo:
        return self._warning(self._passed_over, "at least ")

    def is_encoded(self, field: Field) -> bool:
        """Even a number is stored as text."""
        return True

    def decodes_into_batches(self, options: ReadOptions) -> bool:
        shapes = [f.shape for f in self.fields if f.shape and options.selects(f.name)]
        values = sum(math.prod(filter(None, shape)) for shape in shapes if None not in shape)
        return options.decode and 0 < values * (options.batch_size or 0) <= _MOST_BATCH_VALUES

    def chunks(self, part: DataFile, options: ReadOptions) -> Iterator[Chunk]:
        members = Members(content(part, options.requests))
        held: list[_Record] = []
        done = held_bytes = 0
        failure = None
        try:
            for record in _records(members, self._spellings):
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
        for stored in sorted(names):
            # The webdataset package puts every name in lower case, so its users ask for that.
            name = stored if options.selects(stored) or stored.lower() in names else stored.lower()
            if not options.selects(name):
                continue
            cells = [record.members.get(stored) for record in records]
            columns[name] = (
                _column(chunk, name, cells, options) if options.decode else objects(cells)
            )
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


def _spellings(records: list[_Record]) -> dict[str, str]:
    """Names that differ only in letter case are one field, unless a record has two of them."""
    seen: dict[str, set[str]] = defaultdict(set)
    for record in records:
        for name in record.members:
            seen[name.lower()].add(name)
    return {
        lower: min(names) if len(names) == 1 else lower
        for lower, names in seen.items()
        if all(len(names & record.members.keys()) < 2 for record in records)
    }


def _records(members: Members, spellings: dict[str, str]) -> Iterator[_Record]:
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
        name = spellings.get(name.lower(), name)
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
    recognises=is_tar,
    open=WebDataset,
    suffixes=("tar", "tgz"),
    may_be_compressed=True,
)
