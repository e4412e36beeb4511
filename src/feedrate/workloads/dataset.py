"""A dataset on disk as a workload."""

from typing import Any

from feedrate.datasets.catalog import open_dataset
from feedrate.datasets.options import ReadOptions, checked_options
from feedrate.datasets.reader import Reader
from feedrate.model.case import Case, DatasetSource
from feedrate.model.messages import Layout
from feedrate.workloads.items import Meter
from feedrate.workloads.workload import Workload


def build(source: DatasetSource, case: Case) -> Workload:
    dataset = open_dataset(source.path)
    options = read_options(source, case)
    reader = Reader(dataset, options)
    if case.records_per_item is not None:
        meter = Meter("option", case.records_per_item)
    else:
        meter = Meter("declared-batching", _batch_records if options.batch_size else 1)
    return Workload(
        kind=dataset.format,
        start_epoch=reader.__iter__,
        meter_for=lambda _: meter,
        layout=Layout(epoch_records=None if case.records_per_item else dataset.records),
        gauges=reader.queue_depths,
    )


def read_options(source: DatasetSource, case: Case) -> ReadOptions:
    settings = {key: value for key, value in case.settings.items() if key != "engine"}
    return checked_options({"fields": source.fields, **settings})


def _batch_records(batch: dict[str, Any]) -> int:
    return len(next(iter(batch.values())))
