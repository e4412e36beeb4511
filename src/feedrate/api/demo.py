"""`feedrate demo`."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from feedrate.api import outputs, runs
from feedrate.api.diagnose import diagnose
from feedrate.model.redact import with_texts
from feedrate.model.run import Interrupted, Run
from feedrate.model.values import Duration
from feedrate.runners.janitor import scratch_folder
from feedrate.timing.observer import Observer

STEP_TIME = "25ms"
DEFAULT_BUDGET = "20s"


def demo(
    budget: Duration | None, output: str | os.PathLike[str] | None, force: bool, observer: Observer
) -> Run:
    """Diagnose a slow sample pipeline."""
    output, _ = outputs.checked((), output, None, force)
    with scratch_folder() as folder:
        # A copy, since a diagnosis points only at the user's own code, and feedrate's is not that.
        sample = shutil.copy(Path(__file__).with_name("demo_sample.py"), folder / "sample.py")
        try:
            run = diagnose(
                f"{sample}:batches",
                step_time=STEP_TIME,
                budget=DEFAULT_BUDGET if budget is None else budget,
                _observer=observer,
            )
        except Interrupted as interruption:
            run = interruption.run
    run = with_texts(run, lambda text: text.replace(f"{folder}{os.sep}", ""))
    command = runs.command_line(["demo"], {"budget": budget})
    return runs.hand_over(replace(run, command=command), output)
