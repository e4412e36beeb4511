"""Tar files in which neighbouring members with one key make a record."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from feedrate.datasets.base import CHUNK_BYTES, CHUNK_IMAGES, Chunk, Dataset, Found
from feedrate.datasets.blocks import Block
from feedrate.datasets.columns import objects
from feedrate.datasets.compression import content
from feedrate.datasets.faults import Fault, Unsupported
from feedrate.datasets.limits import check_field_count, check_record_size
from feedrate.datasets.options import ReadOptions
from feedrate.datasets.sniff import IMAGE_SUFFIXES
from feedrate.datasets.storage import DataFile
from feedrate.datasets.tally import Tally
from feedrate.datasets.webdataset.members import Members
from feedrate.datasets.webdataset.values import as_column, decoder, describe
from feedrate.model.dataset import DatasetInfo

KEY_FIELD = "__key__"
# The webdataset package keeps top-level names such as __meta__ for things that are not records.
_METADATA = re.compile(r"__[^/]*__($|/)")
_SCATTERED = (
    "The members of one key do not seem to be neighbours in the tar, so each counts as a record "
    "of its own. Pack it with: tar --sort=name"
)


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
                columns[name] = as_column(name, chunk.decoded(name, cells, decoder(name)), options)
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
        "picture" if name.rpartition(".")[2].lower() in IMAGE_SUFFIXES else name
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
        forms = chunk.decoded(name, cells, partial(describe, name))
        for cell, form in zip(cells, forms, strict=True):
            if cell is not None:
                tally.add(form, 1, len(cell))
    tally.close_chunk(chunk)
    return sum(record.passed_over for record in records)


def load(found: Found) -> Dataset:
    return WebDataset(found)
