"""Check a dataset and its settings before any trial is started."""

from msgspec.structs import replace

from feedrate.errors import UsageError
from feedrate.model.case import Case, DatasetSource
from feedrate.model.dataset import DatasetInfo

# Training reads batches, and this is Keras's default size.
DEFAULTS = {"engine": "native", "batch_size": 32}


def prepare(source: DatasetSource, cases: list[Case]) -> tuple[DatasetInfo, list[Case]]:
    """The dataset's description, and the cases with their defaults written out."""
    # Imported here: the readers take a while to import, and a pipeline's run needs none of them.
    from feedrate.datasets.catalog import open_dataset
    from feedrate.datasets.reader import check_fields
    from feedrate.workloads.dataset import read_options

    dataset = open_dataset(source.path)
    cases = [replace(case, settings={**DEFAULTS, **case.settings}) for case in cases]
    for case in cases:
        if case.settings["engine"] != "native":
            raise UsageError(f"There is no engine {case.settings['engine']!r}. Use native.")
        check_fields(dataset, read_options(source, case))
    return dataset.info(), cases
