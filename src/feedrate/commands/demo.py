"""`feedrate demo`."""

import os
import shutil
from pathlib import Path

from msgspec.structs import replace

from feedrate.commands.diagnose import diagnose
from feedrate.commands.runs import hand_over
from feedrate.commands.values import Duration
from feedrate.executors.janitor import scratch_folder
from feedrate.experiments.observer import Observer
from feedrate.model import runfile
from feedrate.model.redact import with_texts
from feedrate.model.run import Interrupted, Run

STEP_TIME = "25ms"


def demo(budget: Duration, output: str | os.PathLike[str] | None, observer: Observer) -> Run:
    """Diagnose a slow sample pipeline."""
    if output is not None:
        runfile.check_writable(output)
    with scratch_folder() as folder:
        # A copy, since a diagnosis points only at the user's own code, and feedrate's is not that.
        sample = shutil.copy(Path(__file__).with_name("demo_sample.py"), folder / "sample.py")
        try:
            run = diagnose(
                f"{sample}:batches", step_time=STEP_TIME, budget=budget, _observer=observer
            )
        except Interrupted as interruption:
            run = interruption.run
    run = with_texts(run, lambda text: text.replace(f"{folder}{os.sep}", ""))
    return hand_over(replace(run, command=["feedrate", "demo"]), output)
