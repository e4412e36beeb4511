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
_LABELS = {
    "input-bound": "Input-bound",
    "not-input-bound": "Not input-bound",
    "unknown": "May be input-bound",
}


def document(run: Run) -> Document:
    summary = run.trace
    assert summary is not None
    is_waiting = summary.input_op and summary.verdict != "not-input-bound"
    events = figures.counted(summary.events, "timed event")
    return Document(
        headline=_headline(summary),
        tone=cases.TONES[summary.verdict],
        remarks=present(
            f"It waits in {summary.input_op}." if is_waiting else None,
            *_about_the_device(summary),
            summary.reason,
        ),
        tables=list(_tables(summary, events)),
        charts=lambda: [_self_times(summary.top)],
        footer=[events],
    )


def _headline(summary: TraceSummary) -> str:
    if not summary.consumers:
        return "No verdict on input."
    worst = summary.consumers[0]
    step = figures.duration(worst.seconds / worst.steps)
    steps = f"{figures.counted(worst.steps, 'step')} of {step}"
    bound = "at most " if summary.upper_bound else "up to " * (len(summary.consumers) > 1)
    share = f"{bound}{_waiting(worst.stall_share)}"
    return f"{_LABELS[summary.verdict]}: {share} of step time waits for input ({steps})."


def _about_the_device(summary: TraceSummary) -> Iterator[str]:
    for worst in summary.consumers[:1]:
        if worst.host_wait_share is not None:
            host = _waiting(worst.host_wait_share)
            yield f"That is the device's idle time in the waits. The host waits for {host}."
        if worst.upper_bound:
            yield f"The share is an upper bound: {worst.upper_bound}."
        if worst.least_stall_share is not None:
            yield f"It is at least {_waiting(worst.least_stall_share)}."


def _waiting(stall_share: float) -> str:
    """To a tenth, as it is counted from the file's events and is no estimate."""
    return f"{stall_share:.1%}"


def _tables(summary: TraceSummary, events: str) -> Iterator[Table]:
    if len(summary.consumers) > 1:
        columns = [Column("loop", "symbol"), Column("waiting"), Column("steps")]
        cells = (
            [e.name, "at most " * bool(e.upper_bound) + _waiting(e.stall_share), f"{e.steps:,}"]
            for e in summary.consumers
        )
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
            # A screen has room for one of the two.
            is_detail = kind == "thread" and len(summary.devices) > 1
            yield Table(
                f"{kind.title()}s", columns, _rows(cells, _MOST_TRACKS), is_detail=is_detail
            )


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
