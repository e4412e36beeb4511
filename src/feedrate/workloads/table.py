"""Which code builds which kind of source."""

import dataclasses
from functools import partial

from feedrate.datasets import page_cache
from feedrate.model.case import (
    Case,
    ConfinedSource,
    DatasetSource,
    DispatchSource,
    LiveSource,
    MicroSource,
    NamedSource,
    ProductSource,
)
from feedrate.model.transfer import TransferSource
from feedrate.workloads import cores, micro, pipeline, sources, stepping
from feedrate.workloads.workload import Workload


def build(case: Case) -> Workload:
    workload = _of_source(case)
    if case.step is None:
        return workload
    return stepping.with_step(workload, stepping.load(case.step.source), case.step.replay)


def _of_source(case: Case) -> Workload:
    source = case.source
    if isinstance(source, NamedSource):
        return pipeline.build(*sources.load_named(source), case)
    if isinstance(source, LiveSource):
        return pipeline.build(*sources.load_live(source), case)
    if isinstance(source, MicroSource | DispatchSource):
        return micro.build(source, case)
    if isinstance(source, ProductSource | ConfinedSource):
        return cores.build(source, case.name)
    if isinstance(source, TransferSource):
        from feedrate.workloads import transfer

        return transfer.build(source, case.process.allocator)
    # Imported here, since the user's code must be the first to import numpy: it may set the
    # variables that size numpy's thread pool.
    from feedrate.workloads import dataset, rung

    workload = (
        dataset.build(source, case) if isinstance(source, DatasetSource) else rung.build(source)
    )
    if case.files and case.files.evicted:
        return dataclasses.replace(
            workload, before_epoch=partial(page_cache.evict, case.files.evicted)
        )
    return workload
