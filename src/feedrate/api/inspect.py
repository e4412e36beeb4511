"""`feedrate inspect`."""

from typing import TYPE_CHECKING, Annotated

from feedrate.api import options
from feedrate.api.options import SOURCE, Option, switch

if TYPE_CHECKING:
    from feedrate.model.run import Run

_DATA = "A file, a folder, a glob, a shard spec or a URL."


def inspect(
    data: Annotated[options.Path, Option(_DATA, "DATA", SOURCE)],
    *,
    verify: Annotated[bool, switch("Read and check every record.")] = False,
    output: options.Output = None,
    force: options.Force = False,
) -> "Run":
    """Describe a dataset in the run's `dataset`. `verify` reads and checks every record."""
    from feedrate.api.invocation import Invocation
    from feedrate.datasets.catalog import open_dataset
    from feedrate.datasets.format import survey
    from feedrate.model.measured import Measured

    call = Invocation(inspect, locals())
    dataset = open_dataset(data)
    call.check_outputs(file.path for file in dataset.files)
    return call.finish(Measured(dataset=survey(dataset, verify)))
