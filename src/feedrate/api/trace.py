"""`feedrate trace`."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from feedrate.api import options
from feedrate.api.options import SOURCE, Option

if TYPE_CHECKING:
    from feedrate.model.run import Run

_FILE = "A Chrome trace, gzipped or not, an XPlane file, or a profile's folder."


def trace(
    file: Annotated[options.Path, Option(_FILE, "FILE", SOURCE)],
    *,
    converted: options.Trace = None,
    output: options.Output = None,
    force: options.Force = False,
) -> "Run":
    """Summarise a trace in the run's `trace`. An XPlane profile can also be saved, `converted`."""
    from feedrate.api.invocation import Invocation
    from feedrate.model.measured import Measured
    from feedrate.traces import perfetto, trace_files
    from feedrate.traces.conversion import Conversion
    from feedrate.traces.events import Events
    from feedrate.traces.summary import summarise

    call = Invocation(trace, locals())
    paths, notes = trace_files.find(Path(file))
    call.check_outputs(map(str, paths))
    conversion = None if call.trace is None else Conversion()
    with closing(Events()) as events:
        trace_files.read(paths, events, conversion)
        summary = summarise(events)
    if conversion and call.trace is not None:
        notes += [
            f"{converted}: {cut}" for cut in perfetto.write(call.trace, conversion.activity())
        ]
    return call.finish(Measured(trace=replace(summary, notes=summary.notes + notes)))
