"""Which code builds which kind of source."""

from feedrate.model.case import Case, DatasetSource, NamedSource
from feedrate.workloads import pipeline, sources
from feedrate.workloads.workload import Workload


def build(case: Case) -> Workload:
    source = case.source
    if isinstance(source, DatasetSource):
        # Imported here, since the user's code must be the first to import numpy: it may set
        # the variables that size numpy's thread pool.
        from feedrate.workloads import dataset

        return dataset.build(source, case)
    if isinstance(source, NamedSource):
        return pipeline.build(*sources.load_named(source), case)
    return pipeline.build(*sources.load_live(source), case)
