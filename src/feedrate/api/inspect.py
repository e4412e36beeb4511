"""`feedrate inspect`."""

import os

from feedrate.api import outputs, runs
from feedrate.datasets.catalog import open_dataset
from feedrate.datasets.survey import survey
from feedrate.model.run import Run
from feedrate.runners.machine import describe_machine


def inspect(
    data: str | os.PathLike[str],
    *,
    verify: bool = False,
    output: str | os.PathLike[str] | None = None,
    force: bool = False,
) -> Run:
    """Describe a dataset in the run's `dataset`. `verify` reads and checks every record."""
    started = runs.now()
    dataset = open_dataset(data)
    output, _ = outputs.checked((file.path for file in dataset.files), output, None, force)
    run = Run(
        command=runs.command_line(["inspect", os.fspath(data)], {"verify": verify}),
        started=started,
        machine=describe_machine(None),
        dataset=survey(dataset, verify),
    )
    return runs.hand_over(run, output)
