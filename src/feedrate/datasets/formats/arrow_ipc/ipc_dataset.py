"""A dataset of Arrow IPC files and streams, each read from end to end, a record batch at a time."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from feedrate.agent.errors import DataError
from feedrate.datasets.arrow.reading import ARROW_ERRORS, fault_of, opened
from feedrate.datasets.arrow.schemas import Schemas
from feedrate.datasets.arrow.table_dataset import TableDataset
from feedrate.datasets.discovery import file_size
from feedrate.datasets.faults import Damage, Unsupported, check_field_count
from feedrate.datasets.format import (
    CHUNK_BYTES,
    CHUNK_IMAGES,
    TABLE_BYTES,
    TABLE_ROWS,
    Chunk,
    Found,
    same_offset,
)
from feedrate.datasets.options import ReadOptions
from feedrate.datasets.signatures import ARROW_MAGIC
from feedrate.datasets.storage import DataFile, map_files

# Hugging Face's names for a saved shard, and for what `map` or `filter` made of one.
_SAVED_SHARD = re.compile(r"(.*/)?data-\d+-of-\d+\.arrow")
_CACHE_FILE = re.compile(r"(.*/)?cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow")


class IpcDataset(TableDataset):
    format = "arrow"

    def __init__(self, found: Found) -> None:
        found, schemas = found if found.exact else _as_saved(found), Schemas()
        for file, schema in zip(found.files, map_files(_schema, found.files), strict=True):
            schemas.add(file, schema)
        super().__init__(found, schemas.types)
        self.first_chunk()
        self.fields = self._declare(schemas.required)

    def chunks(self, part: DataFile, options: ReadOptions) -> Iterator[Chunk]:
        done = offset = 0
        with opened(part) as source:
            try:
                _, batches = _batches(part, source)
                for batch, end in batches:
                    batch = batch.select([n for n in batch.schema.names if options.selects(n)])
                    # The format has no checksums, and pyarrow trusts the offsets of lists and text.
                    batch.validate(full=True)
                    for start, piece in self._pieces(batch, end - offset):
                        numbers = range(done + start, done + start + len(piece))
                        size_bytes = (end - offset) * len(piece) // len(batch)
                        yield Chunk(
                            part, numbers, same_offset(offset, len(piece)), piece, size_bytes
                        )
                    done, offset = done + len(batch), end
            except ARROW_ERRORS as error:
                raise fault_of(part, error, "a record batch").at(part.name, offset, done) from None

    def _pieces(self, batch: Any, size_bytes: int) -> Iterator[tuple[int, Any]]:
        is_packed = not self.packed.isdisjoint(batch.schema.names)
        most_bytes, most_rows = (
            (CHUNK_BYTES, CHUNK_IMAGES) if is_packed else (TABLE_BYTES, TABLE_ROWS)
        )
        rows = max(1, min(most_bytes * len(batch) // max(size_bytes, 1), most_rows))
        return ((start, batch.slice(start, rows)) for start in range(0, len(batch), rows))


def _batches(file: DataFile, source: Any) -> tuple[Any, Iterator[tuple[Any, int]]]:
    """The schema, and each record batch with the position at which it ends."""
    is_file = source.read(len(ARROW_MAGIC)) == ARROW_MAGIC
    source.seek(0)
    options = pa.ipc.IpcReadOptions(use_threads=False)
    if not is_file:
        stream = pa.ipc.open_stream(source, options=options)
        return stream.schema, _streamed(file, source, stream, options)
    reader = pa.ipc.open_file(source, options=options)
    count = reader.num_record_batches
    # pyarrow does not show the footer's offsets, so the batches are taken to be of one size.
    ends = (file.size_bytes * (index + 1) // count for index in range(count))
    return reader.schema, zip(map(reader.get_batch, range(count)), ends, strict=True)


def _streamed(file: DataFile, source: Any, stream: Any, options: Any) -> Iterator[tuple[Any, int]]:
    """pyarrow stops at the first end marker, and takes the end of the file for one."""
    schema = stream.schema
    while True:
        end = source.tell()
        for batch in stream:
            yield batch, (end := source.tell())
        if source.tell() == end:
            raise Damage("it is cut off before the stream's end marker")
        if source.tell() >= file.size_bytes:
            return
        stream = pa.ipc.open_stream(source, options=options)
        if not stream.schema.equals(schema):
            raise Unsupported("it joins streams with different columns", "Save them apart.")


def _schema(file: DataFile) -> Any:
    with opened(file) as source:
        try:
            schema, _ = _batches(file, source)
            check_field_count(len(schema.names))
        except ARROW_ERRORS as error:
            raise fault_of(file, error, "its schema").at(file.name, 0, 0) from None
    return schema


def _as_saved(found: Found) -> Found:
    """Without the files that lie in a Hugging Face folder and yet are no part of its dataset."""
    files = [file for file in found.files if not _CACHE_FILE.fullmatch(file.relative)]
    folders: dict[str, list[DataFile]] = defaultdict(list)
    for file in files or found.files:
        folders[file.path.rpartition("/")[0]].append(file)
    files, saved = [], []
    splits = _listed(found.root, "dataset_dict.json", lambda state: state["splits"])
    for folder, within in folders.items():
        if splits is not None and folder.removeprefix(f"{found.root}/") not in splits:
            continue
        is_saved = any(_SAVED_SHARD.fullmatch(file.relative) for file in within)
        names = _listed(folder, "state.json", _shard_names) if is_saved else None
        # Saving again into a folder leaves the shards of another count behind.
        files += [f for f in within if names is None or f.path.rpartition("/")[2] in names]
        saved += [] if names is None else [within[0].relative.rpartition("/")[0]]
    if not files:
        raise DataError(f"{found.name} has none of the files that its state.json lists.")
    warnings = found.warnings
    if len(saved) > 1:
        warnings += (f"This is {', '.join(saved)} together. Name one's folder to read it alone.",)
    passed_over = found.passed_over + len(found.files) - len(files)
    return replace(found, files=tuple(files), passed_over=passed_over, warnings=warnings)


def _shard_names(state: Any) -> Iterable[str]:
    return (each["filename"] for each in state["_data_files"])


def _listed(folder: str, name: str, names: Callable[[Any], Iterable[str]]) -> set[str] | None:
    """None if the folder has no such file."""
    if (size_bytes := file_size(path := f"{folder}/{name}")) is None:
        return None
    file = DataFile(path, size_bytes, name)
    try:
        return set(names(json.loads(file.head(size_bytes))))
    except (ValueError, LookupError, TypeError, RecursionError):
        raise Damage("it does not list the data").of(file.name) from None
