"""The page cache and the ladder: what a dataset's storage allows."""

import os
from dataclasses import replace

import psutil

from feedrate.agent.case import Case, LocalFiles
from feedrate.agent.errors import UsageError
from feedrate.datasets import page_cache, remote
from feedrate.datasets.base import Dataset
from feedrate.datasets.engines.engine import read_options
from feedrate.datasets.ladder import ladder
from feedrate.datasets.options import ReadOptions
from feedrate.datasets.sources import DatasetSource, RungSource
from feedrate.datasets.survey import count_records

# Counting the records in more would hold up the measurement for seconds.
COUNTED_BYTES = 128 << 20


def prepare(
    dataset: Dataset, source: DatasetSource, cases: list[Case], cache: str | None, limits: bool
) -> tuple[list[Case], list[str]]:
    """The cases with their files, after the ladder's rungs if asked for; and any warnings."""
    files = _local_files(dataset, cache)
    cases = [replace(case, files=files) for case in cases]
    if not limits:
        return cases, []
    records, warnings = count(dataset)
    decode = any(read_options(source.fields, case.settings).decode for case in cases)
    rungs = [
        Case(
            name=rung.description,
            source=RungSource(source.path, source.fields, decode, rung.name, records),
            settings={"rung": rung.name},
            process=replace(cases[0].process, framework=None),
            files=files,
        )
        for rung in ladder(dataset, ReadOptions(fields=source.fields, decode=decode), records)
    ]
    return [*rungs, *cases], warnings


def _local_files(dataset: Dataset, cache: str | None) -> LocalFiles | None:
    if cache not in (None, "cold", "warm"):
        raise UsageError(f"--cache takes cold or warm, not {cache!r}.")
    paths = tuple(file.path for file in dataset.files)
    total_bytes = sum(file.size_bytes for file in dataset.files)
    if remote.is_url(paths[0]):
        if cache:
            raise UsageError("--cache controls this machine's page cache, so it needs local files.")
        return None
    if cache == "cold":
        if not hasattr(os, "posix_fadvise"):
            raise UsageError("--cache cold needs posix_fadvise, which this system lacks.")
        page_cache.settle(paths)
        return LocalFiles(total_bytes, "cold", evicted=paths)
    if cache == "warm":
        available_bytes = psutil.virtual_memory().available
        if total_bytes > available_bytes:
            raise UsageError(
                f"--cache warm needs the dataset's {total_bytes / 1e9:.1f} GB to fit in the "
                f"{available_bytes / 1e9:.1f} GB of free memory. Name some of its files by a glob."
            )
        page_cache.load(paths)
        return LocalFiles(total_bytes, "warm")
    return LocalFiles(total_bytes)


def count(dataset: Dataset) -> tuple[int, list[str]]:
    """Reading and decompressing see no records, so their rates need the dataset's total."""
    total_bytes = sum(file.size_bytes for file in dataset.files)
    if dataset.records is not None or total_bytes <= COUNTED_BYTES:
        return count_records(dataset), []
    warning = (
        "The lowest rungs' records/s rest on the size of the records in the dataset's first "
        f"{COUNTED_BYTES >> 20} MiB. Their bytes per second are measured."
    )
    return round(total_bytes * _expansion(dataset, total_bytes) / _record_bytes(dataset)), [warning]


def _expansion(dataset: Dataset, total_bytes: int) -> float:
    """Uncompressed bytes for each stored byte."""
    # Told that there are as many records as bytes, a rung counts the stored bytes that it used.
    rungs = {rung.name: rung for rung in ladder(dataset, ReadOptions(), total_bytes)}
    stored = produced = 0
    for stored_bytes, produced_bytes in rungs.get("decompress", ()):
        stored, produced = stored + stored_bytes, produced + produced_bytes
        if produced >= COUNTED_BYTES:
            break
    return produced / stored if stored else 1.0


def _record_bytes(dataset: Dataset) -> float:
    """The mean distance from one record to the next, framing included."""
    reached: dict[str, tuple[int, int]] = {}
    seen_records = seen_bytes = 0
    for chunk in dataset.all_chunks(ReadOptions()):
        reached[chunk.file.path] = (int(chunk.offsets[-1]), chunk.numbers[-1])
        seen_records, seen_bytes = seen_records + len(chunk), seen_bytes + chunk.size_bytes
        if seen_bytes >= COUNTED_BYTES:
            break
    offsets, records = map(sum, zip(*reached.values(), strict=True))
    return offsets / records if records else seen_bytes / seen_records
