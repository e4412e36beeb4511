"""Reading a dataset, cut short after each kind of work, to show which kind costs the most."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec import structs

from feedrate.datasets.base import Dataset
from feedrate.datasets.compression import inflate
from feedrate.datasets.faults import Fault
from feedrate.datasets.options import ReadOptions
from feedrate.datasets.reader import check_fields
from feedrate.datasets.survey import count_records

Piece = tuple[int, int]
"""Records, and bytes: as stored on the first rung, and after decompression on the others."""


@dataclass(frozen=True)
class Rung:
    """Each `iter()` is one pass over the dataset on the caller's thread, doing the rungs below."""

    name: str
    description: str
    _pieces: Callable[[], Iterator[Piece]]

    def __iter__(self) -> Iterator[Piece]:
        return self._pieces()


def ladder(dataset: Dataset, options: ReadOptions, records: int | None = None) -> list[Rung]:
    """The rungs that apply, lowest first. Of the options, only `fields` and `decode` count.

    Rungs that see no record borders share out `records` by stored bytes. Where that total is
    neither given nor declared, starting such a rung for the first time counts it.
    """
    check_fields(dataset, options)
    options = structs.replace(options, pool="none")
    split = partial(_chunks, dataset, options, False)
    if dataset.format == "image-folder":
        rungs = [Rung("read", "read the files", split)]
    elif dataset.format in ("parquet", "petastorm"):
        rungs = [
            Rung("read", "read the stored columns", partial(_columns, dataset, options)),
            Rung("decompress", "decompress and unpack the pages", split),
        ]
    else:
        streams = _Streams(dataset, records)
        rungs = [Rung("read", "read the files", partial(streams.pieces, False))]
        if any(file.compression != "none" for file in dataset.files):
            rungs.append(Rung("decompress", "decompress them", partial(streams.pieces, True)))
        rungs.append(Rung("split", "split into records and check them", split))
    if options.decode and dataset.info().message != "other":
        name = "parse" if dataset.format == "tfrecord" else "decode"
        rungs.append(Rung(name, f"{name} the values", partial(_chunks, dataset, options, True)))
    return rungs


def _chunks(dataset: Dataset, options: ReadOptions, decode: bool) -> Iterator[Piece]:
    for chunk in dataset.all_chunks(options):
        if decode:
            dataset.decode(chunk, options)
        yield len(chunk), chunk.size_bytes


def _columns(dataset: Any, options: ReadOptions) -> Iterator[Piece]:
    for part in dataset.parts():
        total_bytes, pieces = dataset.stored_pieces(part, options)
        yield from _shared_out(part.rows, total_bytes, ((len(p), len(p)) for p in pieces))


class _Streams:
    def __init__(self, dataset: Dataset, records: int | None) -> None:
        self._dataset, self._records = dataset, records

    def pieces(self, decompress: bool) -> Iterator[Piece]:
        if self._records is None:
            self._records = count_records(self._dataset)
        total_bytes = sum(file.size_bytes for file in self._dataset.files)
        return _shared_out(self._records, total_bytes, self._sizes(decompress))

    def _sizes(self, decompress: bool) -> Iterator[tuple[int, int]]:
        for file in self._dataset.files:
            if not decompress or file.compression == "none":
                yield from ((len(piece), len(piece)) for piece in file.pieces())
                continue
            try:
                for output, used_bytes in inflate(file.pieces(), file.compression):
                    yield used_bytes, len(output)
            except Fault as fault:
                raise fault.of(file.name) from None


def _shared_out(
    records: int, total_bytes: int, sizes: Iterable[tuple[int, int]]
) -> Iterator[Piece]:
    """From (stored bytes, bytes produced) to whole numbers of records that add up exactly."""
    done_bytes = given = 0
    for stored_bytes, produced_bytes in sizes:
        done_bytes += stored_bytes
        due = min(records, records * done_bytes // max(total_bytes, 1))
        yield due - given, produced_bytes
        given = due
    if given < records:
        yield records - given, 0
