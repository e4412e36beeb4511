"""A trace's summary: the verdict, then where the time went."""

from collections.abc import Iterable, Iterator

from feedrate.model import figures
from feedrate.model.run import Run
from feedrate.model.trace import Operation, TraceSummary, Track
from feedrate.report import charts
from feedrate.report.charts import Bar, BarChart
from feedrate.report.document import Column, Document, Row, Table, present
from feedrate.report.views import cases

# What fits one screen.
_MOST_LOOPS = 8
_MOST_OPERATIONS = 8
_MOST_TRACKS = 4
# More would be too long to take in.
_MOST_BARS = 12


def document(run: Run) -> Document:
    summary = run.trace
    assert summary is not None
    is_waiting = summary.input_op and summary.verdict == "input-bound"
    events = figures.counted(summary.events, "timed event")
    return Document(
        headline=_headline(summary),
        tone=cases.TONES[summary.verdict],
        remarks=present(f"It waits in {summary.input_op}." if is_waiting else None, summary.reason),
        tables=list(_tables(summary, events)),
        charts=lambda: [_self_times(summary.top)],
        footer=[events],
    )


def _headline(summary: TraceSummary) -> str:
    if not summary.consumers:
        return "No verdict on input."
    worst = summary.consumers[0]
    label = "Input-bound" if summary.verdict == "input-bound" else "Not input-bound"
    step = figures.duration(worst.seconds / worst.steps)
    steps = f"{figures.counted(worst.steps, 'step')} of {step}"
    share = f"{'up to ' * (len(summary.consumers) > 1)}{_waiting(worst.stall_share)}"
    return f"{label}: {share} of step time waits for input ({steps})."


def _waiting(stall_share: float) -> str:
    """To a tenth, as it is counted from the file's events and is no estimate."""
    return f"{stall_share:.1%}"


def _tables(summary: TraceSummary, events: str) -> Iterator[Table]:
    if len(summary.consumers) > 1:
        columns = [Column("loop", "symbol"), Column("waiting"), Column("steps")]
        cells = ([e.name, _waiting(e.stall_share), f"{e.steps:,}"] for e in summary.consumers)
        yield Table("Loops", columns, _rows(cells, _MOST_LOOPS))

    columns = [Column("operation", "symbol"), Column("self time"), Column("calls")]
    cells = (
        [each.name, figures.duration(each.seconds), figures.or_dash(each.count, "{:,}".format)]
        for each in summary.top
    )
    yield Table("Operations", columns, _rows(cells, _MOST_OPERATIONS), details=[events])

    for kind, tracks in (("device", summary.devices), ("thread", summary.threads)):
        if len(tracks) > 1:
            columns = [
                Column(kind, "symbol"),
                Column("its top operation", "symbol"),
                Column("self time"),
            ]
            cells = (_track_cells(each, len(summary.devices) > 1) for each in tracks)
            yield Table(f"{kind.title()}s", columns, _rows(cells, _MOST_TRACKS))


def _rows(cells: Iterable[list[str]], most_on_screen: int) -> list[Row]:
    return [Row(each, is_detail=index >= most_on_screen) for index, each in enumerate(cells)]


def _track_cells(track: Track, with_device: bool) -> list[str]:
    name = track.thread or track.device
    name += f", {track.device}" if track.thread and with_device else ""
    return [name, track.top[0].name if track.top else "", figures.duration(track.seconds)]


def _self_times(top: list[Operation]) -> BarChart:
    unit = charts.time_unit(max((each.seconds for each in top), default=0.0))
    bars = [
        Bar(
            each.name,
            charts.exact(each.seconds / unit.size),
            figures.duration(each.seconds),
            ", ".join(present(each.category, f"{each.count:,} calls" if each.count else None)),
        )
        for each in top[:_MOST_BARS]
    ]
    caption = "Self time leaves out the operations inside."
    return BarChart("Where the time went", f"self time ({unit.name})", bars, caption)
