"""An engine in a trial's process: the workload to time, and a trace of what happens inside it."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from feedrate.agent.case import Case, Rank
from feedrate.agent.errors import DataError
from feedrate.agent.items.meter import Meter
from feedrate.agent.loaders.loader import Layout
from feedrate.agent.profiler.trace_task import MOST_PROFILED_RECORDS, SpanLog, trace
from feedrate.agent.settings import Settings
from feedrate.agent.spans import Activity
from feedrate.agent.workload import Workload
from feedrate.datasets.catalog import open_dataset
from feedrate.datasets.engines.engine import Engine, read_options
from feedrate.datasets.engines.table import engine_for
from feedrate.datasets.format import Dataset
from feedrate.datasets.pools import Decoders


def build(path: str, fields: tuple[str, ...], case: Case) -> Workload:
    """`case` is one that `cases.prepare` returned."""
    dataset = open_dataset(path)
    engine = engine_for(case.settings, dataset.format)
    options = read_options(fields, engine.used() | _shard(dataset, case.rank))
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


def activity(path: str, workload: Workload, case: Case, seconds: float) -> Activity | None:
    """Run what `build` returned for about this long, and record when each thing happens."""
    dataset = open_dataset(path)
    engine = engine_for(case.settings, dataset.format)
    most_records = MOST_PROFILED_RECORDS if engine.framework == "tensorflow" else math.inf
    return trace(workload, case, seconds, _inside(dataset, engine), most_records).activity


@contextmanager
def _inside(dataset: Dataset, engine: Engine) -> Iterator[list[Activity]]:
    """A list that is filled as the context ends."""
    with ExitStack() as cleanup:
        log = SpanLog(cleanup)
        log.patch(type(dataset), "chunks", partial(log.timed_items, "read"))
        log.patch(type(dataset), "decode", partial(log.timed, "decode"))
        log.patch(Decoders, "decode", partial(log.timed, "decode in a worker process"))
        parts = cleanup.enter_context(engine.traced(log))
        yield parts
        parts.insert(0, Activity(log.spans(), notes=engine.untraced()))
