"""`feedrate demo`."""

import os

from msgspec.structs import replace

from feedrate.commands.generate import generate
from feedrate.commands.measure import measure
from feedrate.commands.runs import hand_over
from feedrate.commands.values import Duration
from feedrate.executors.parent import scratch_folder
from feedrate.experiments.observer import Observer
from feedrate.model import runfile
from feedrate.model.run import Interrupted, Run

_SETTINGS: dict[str, list[int]] = {"batch_size": [1, 8, 128]}


def demo(budget: Duration, output: str | os.PathLike[str] | None, observer: Observer) -> Run:
    """Measure a generated sample at a few batch sizes."""
    if output is not None:
        runfile.check_writable(output)
    with scratch_folder() as folder:
        sample = folder / "sparse-tfrecord"
        generate("sparse-tfrecord", sample, records=10_000)
        try:
            run = measure(sample, settings=_SETTINGS, budget=budget, _observer=observer)
        except Interrupted as interruption:
            run = interruption.run
    assert run.dataset is not None
    dataset = replace(run.dataset, path="a generated sample")
    return hand_over(replace(run, command=["feedrate", "demo"], dataset=dataset), output)
