"""A dataset on disk as a workload."""

from feedrate.agent.case import Case, Rank
from feedrate.agent.errors import DataError
from feedrate.agent.items.meter import Meter
from feedrate.agent.loaders.loader import Layout
from feedrate.agent.settings import Settings
from feedrate.agent.workload import Workload
from feedrate.datasets.base import Dataset
from feedrate.datasets.catalog import open_dataset
from feedrate.datasets.engines import engine as engines
from feedrate.datasets.engines.table import engine_for


def build(path: str, fields: tuple[str, ...], case: Case) -> Workload:
    """`case` is one that `commands.datasets.prepare` returned."""
    dataset = open_dataset(path)
    engine = engine_for(case.settings, dataset.format)
    options = engines.read_options(fields, engine.used() | _shard(dataset, case.rank))
    feed = engine.start(dataset, options)
    if case.records_per_item is not None:
        meter = Meter("option", case.records_per_item)
    else:
        meter = Meter("declared-batching", feed.records if engine.yields_batches else 1)
    is_whole = options.shard_count == 1 and not case.records_per_item
    return Workload(
        kind=dataset.format,
        start_epoch=feed.epoch,
        meter_for=lambda _: meter,
        layout=Layout(
            epoch_records=dataset.records if is_whole else None,
            buffer_records=int(engine.used().get("capacity") or options.shuffle_buffer),
        ),
        gauges=feed.depths,
    )


def _shard(dataset: Dataset, rank: Rank | None) -> Settings:
    if rank is None:
        return {}
    if rank.dataset_size and (here := dataset.size) != rank.dataset_size:
        raise DataError(
            f"{dataset.found.name} has {here[0]:,} file(s) and {here[1]:,} bytes there, but "
            f"{rank.dataset_size[0]:,} and {rank.dataset_size[1]:,} where feedrate was started. "
            "Every node needs the whole dataset, at the same path."
        )
    return {"shard_index": rank.index, "shard_count": rank.count}
