"""The levels of a read: each stops after one more kind of work, to show which kind costs the most.

The lowest only fetches the stored bytes. Those above decompress them, split them into records, and
decode those.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import itemgetter

from msgspec import structs

from feedrate.agent.items.meter import Meter
from feedrate.agent.loaders.loader import Layout
from feedrate.agent.workload import Workload
from feedrate.datasets.catalog import open_dataset
from feedrate.datasets.compression import inflate
from feedrate.datasets.faults import Fault
from feedrate.datasets.format import ColumnarDataset, Dataset, count_records
from feedrate.datasets.options import ReadOptions
from feedrate.datasets.reader import check_fields

Piece = tuple[int, int]
"""Records, and bytes: as stored on the first level, and after decompression on the others."""

# Counting the records in more would hold up the measurement for seconds.
COUNTED_BYTES = 128 << 20


@dataclass(frozen=True)
class Level:
    """Each `iter()` is one pass over the dataset on the caller's thread, doing the levels below."""

    name: str
    description: str
    _pieces: Callable[[], Iterator[Piece]]

    def __iter__(self) -> Iterator[Piece]:
        return self._pieces()


def levels_of(dataset: Dataset, options: ReadOptions, records: int | None = None) -> list[Level]:
    """Those that apply, lowest first. Of the options, only `fields` and `decode` count.

    Levels that see no record borders share out `records` by stored bytes. Where that total is
    neither given nor declared, starting such a level for the first time counts it.
    """
    check_fields(dataset, options)
    options = structs.replace(options, pool="none")
    split = partial(_chunks, dataset, options, False)
    if dataset.has_a_file_per_record:
        levels = [Level("read", "read the files", split)]
    elif isinstance(dataset, ColumnarDataset):
        levels = [
            Level("read", "read the stored columns", partial(_columns, dataset, options)),
            Level("decompress", "decompress and unpack the pages", split),
        ]
    else:
        streams = _Streams(dataset, records)
        levels = [Level("read", "read the files", partial(streams.pieces, False))]
        if any(file.compression != "none" for file in dataset.files):
            levels.append(Level("decompress", "decompress them", partial(streams.pieces, True)))
        levels.append(Level(*dataset.splitting, split))
    if options.decode and (verb := dataset.decoding):
        levels.append(Level(verb, f"{verb} the values", partial(_chunks, dataset, options, True)))
    return levels


def _chunks(dataset: Dataset, options: ReadOptions, decode: bool) -> Iterator[Piece]:
    for chunk in dataset.all_chunks(options):
        if decode:
            dataset.decode(chunk, options)
        yield len(chunk), chunk.size_bytes


def _columns(dataset: ColumnarDataset, options: ReadOptions) -> Iterator[Piece]:
    for part in dataset.parts():
        if part.file.is_seekable:
            ranges = dataset.stored_ranges(part, options)
            total_bytes, pieces = sum(size for _, size in ranges), part.file.ranges(ranges)
        else:
            total_bytes, pieces = part.file.size_bytes, part.file.pieces()
        yield from _shared_out(part.rows, total_bytes, ((len(p), len(p)) for p in pieces))


class _Streams:
    def __init__(self, dataset: Dataset, records: int | None) -> None:
        self._dataset, self._records = dataset, records

    def pieces(self, decompress: bool) -> Iterator[Piece]:
        if self._records is None:
            self._records = count_records(self._dataset)
        return _shared_out(self._records, self._dataset.stored_bytes, self._sizes(decompress))

    def _sizes(self, decompress: bool) -> Iterator[tuple[int, int]]:
        for file in self._dataset.files:
            if not decompress or file.compression == "none":
                yield from ((len(piece), len(piece)) for piece in file.pieces())
                continue
            try:
                for output, used_bytes in inflate(file.pieces, file.compression):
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


def workload(path: str, fields: tuple[str, ...], decode: bool, name: str, records: int) -> Workload:
    """The level of this name, to be timed in a trial."""
    dataset = open_dataset(path)
    levels = levels_of(dataset, ReadOptions(fields=fields, decode=decode), records)
    level = next(each for each in levels if each.name == name)
    meter = Meter("declared-batching", itemgetter(0), size_bytes=itemgetter(1))
    return Workload(
        kind=dataset.format,
        start_epoch=level.__iter__,
        meter_for=lambda _: meter,
        layout=Layout(epoch_records=records),
    )


def count(dataset: Dataset) -> tuple[int, list[str]]:
    """Reading and decompressing see no records, so their rates need the dataset's total."""
    total_bytes = dataset.stored_bytes
    if dataset.records is not None or total_bytes <= COUNTED_BYTES:
        return count_records(dataset), []
    warning = (
        "The records/s of reading and decompressing rest on the size of the records in the "
        f"dataset's first {COUNTED_BYTES >> 20} MiB. Their bytes per second are measured."
    )
    return round(total_bytes * _expansion(dataset, total_bytes) / _record_bytes(dataset)), [warning]


def _expansion(dataset: Dataset, total_bytes: int) -> float:
    """Uncompressed bytes for each stored byte."""
    # Told that there are as many records as bytes, a level counts the stored bytes that it used.
    levels = {level.name: level for level in levels_of(dataset, ReadOptions(), total_bytes)}
    stored = produced = 0
    for stored_bytes, produced_bytes in levels.get("decompress", ()):
        stored, produced = stored + stored_bytes, produced + produced_bytes
        if produced >= COUNTED_BYTES and stored_bytes:
            break
    return produced / stored if stored else 1.0


def _record_bytes(dataset: Dataset) -> float:
    """The mean distance from one record to the next, framing included."""
    reached: dict[str, tuple[int, int]] = {}
    seen_records = seen_bytes = 0
    for chunk in dataset.all_chunks(ReadOptions()):
        # Records that are stored together share an offset, which is that of the first of them.
        if (offset := int(chunk.offsets[-1])) > reached.setdefault(chunk.file.path, (0, 0))[0]:
            reached[chunk.file.path] = (offset, chunk.numbers[bisect_left(chunk.offsets, offset)])
        seen_records, seen_bytes = seen_records + len(chunk), seen_bytes + chunk.size_bytes
        if seen_bytes >= COUNTED_BYTES:
            break
    offsets, records = map(sum, zip(*reached.values(), strict=True))
    return offsets / records if records else seen_bytes / seen_records
