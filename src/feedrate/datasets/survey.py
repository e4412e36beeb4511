"""Describe a dataset exactly, reading as much of it as that takes."""

from collections.abc import Iterator
from dataclasses import replace

from feedrate.datasets.base import Chunk, Dataset
from feedrate.datasets.options import ReadOptions
from feedrate.model.dataset import DatasetInfo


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
