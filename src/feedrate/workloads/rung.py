"""One rung of a dataset's ladder as a workload."""

from operator import itemgetter

from feedrate.datasets.catalog import open_dataset
from feedrate.datasets.ladder import ladder
from feedrate.datasets.options import ReadOptions
from feedrate.model.case import RungSource
from feedrate.model.messages import Layout
from feedrate.workloads.items import Meter
from feedrate.workloads.workload import Workload


def build(source: RungSource) -> Workload:
    dataset = open_dataset(source.path)
    rungs = ladder(dataset, ReadOptions(fields=source.fields, decode=source.decode), source.records)
    rung = next(each for each in rungs if each.name == source.rung)
    meter = Meter("declared-batching", itemgetter(0), size_bytes=itemgetter(1))
    return Workload(
        kind=dataset.format,
        start_epoch=rung.__iter__,
        meter_for=lambda _: meter,
        layout=Layout(epoch_records=source.records),
    )
