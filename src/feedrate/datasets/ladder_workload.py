"""One rung of a dataset's ladder as a workload."""

from operator import itemgetter

from feedrate.agent.items.meter import Meter
from feedrate.agent.loaders.loader import Layout
from feedrate.agent.workload import Workload
from feedrate.datasets.catalog import open_dataset
from feedrate.datasets.ladder import ladder
from feedrate.datasets.options import ReadOptions


def build(path: str, fields: tuple[str, ...], decode: bool, name: str, records: int) -> Workload:
    dataset = open_dataset(path)
    rungs = ladder(dataset, ReadOptions(fields=fields, decode=decode), records)
    rung = next(each for each in rungs if each.name == name)
    meter = Meter("declared-batching", itemgetter(0), size_bytes=itemgetter(1))
    return Workload(
        kind=dataset.format,
        start_epoch=rung.__iter__,
        meter_for=lambda _: meter,
        layout=Layout(epoch_records=records),
    )
