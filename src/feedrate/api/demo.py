"""`feedrate demo`: the diagnosis of a sample training script, as of any other command."""

import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from feedrate.api import options
from feedrate.api.diagnose import DEFAULT_BUDGET, diagnose
from feedrate.model import values

if TYPE_CHECKING:
    from feedrate.model.run import Run
    from feedrate.timing.observer import Observer

SAMPLE = Path(__file__).with_name("demo_sample.py")


def demo(
    *,
    budget: Annotated[values.Duration | None, options.budget(DEFAULT_BUDGET, in_all=True)] = None,
    output: options.Output = None,
    force: options.Force = False,
    _observer: "Observer | None" = None,
) -> "Run":
    """Diagnose a sample training script, and prove a fix in its own loop."""
    from feedrate.api.invocation import Invocation, hand_over
    from feedrate.model.run import Interrupted
    from feedrate.model.secrets.redaction import with_texts
    from feedrate.report.views.demo import LOADER, SCRIPT
    from feedrate.runners.supervisor import scratch_folder

    call = Invocation(demo, locals())
    call.check_outputs([str(SAMPLE)])
    values.budget_seconds(budget, DEFAULT_BUDGET)  # a bad one is refused before anything is said
    call.observer.phase(f"this takes about 20 s. {SCRIPT} is a temporary copy of {SAMPLE}")
    with scratch_folder() as folder:
        # A copy, since a diagnosis points only at the user's own code, and feedrate's is not that.
        script = shutil.copy(SAMPLE, folder / SCRIPT)
        try:
            run = diagnose(
                values.TrainingCommand([sys.executable, str(script)]),
                loader=f"{script}:{LOADER}",
                stop=True,
                budget=budget,
                _observer=_observer,
            )
        except Interrupted as interruption:
            run = interruption.run
    run = with_texts(run, lambda text: text.replace(f"{folder}{os.sep}", ""))
    return hand_over(replace(run, command=call.command), call.output)
