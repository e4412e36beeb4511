"""`feedrate trace`."""

import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from feedrate.api import outputs, runs
from feedrate.model.run import Run
from feedrate.runners.machine import describe_machine
from feedrate.traces import reading, writing
from feedrate.traces.conversion import Conversion
from feedrate.traces.events import Events
from feedrate.traces.summary import summarise


def trace(
    file: str | os.PathLike[str],
    *,
    converted: str | os.PathLike[str] | None = None,
    output: str | os.PathLike[str] | None = None,
    force: bool = False,
) -> Run:
    """Summarise a trace in the run's `trace`. An XPlane profile can also be saved, `converted`."""
    started = runs.now()
    paths, notes = reading.find(Path(file))
    output, converted = outputs.checked(map(str, paths), output, converted, force)
    conversion = None if converted is None else Conversion()
    with closing(Events()) as events:
        reading.read(paths, events, conversion)
        summary = summarise(events)
    if conversion and converted is not None:
        notes += [f"{converted}: {cut}" for cut in writing.write(converted, conversion.activity())]
    run = Run(
        command=runs.command_line(["trace", os.fspath(file)], {"trace": converted}),
        started=started,
        machine=describe_machine(None),
        trace=replace(summary, notes=summary.notes + notes),
    )
    return runs.hand_over(run, output)
