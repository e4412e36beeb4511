"""A trace's summary: the verdict, then where the time went."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from feedrate.model import figures
from feedrate.model.trace import TraceSummary
from feedrate.report import trace_words as words

# What fits on one screen. The run file has more.
_OPERATIONS = 8
_TRACKS = 4
_CONSUMERS = 8


def draw(console: Console, summary: TraceSummary) -> None:
    console.print(Text(words.verdict(summary), "bold"))
    if line := words.waits_in(summary):
        console.print(line)
    console.print(Text(figures.line(summary.reason or ""), "dim" if summary.consumers else ""))
    if len(summary.consumers) > 1:
        rows = [words.consumer_cells(each) for each in summary.consumers[:_CONSUMERS]]
        _table(console, {"consumer": 0, "waits": 6, "steps": 9}, rows)
    if summary.top:
        rows = [words.operation_cells(each) for each in summary.top[:_OPERATIONS]]
        _table(console, {"operation": 0, "self time": 9, "calls": 9}, rows)
    for kind, tracks in (("device", summary.devices), ("thread", summary.threads)):
        if len(tracks) > 1:
            rows = [
                words.track_cells(track, len(summary.devices) > 1) for track in tracks[:_TRACKS]
            ]
            _table(console, {kind: 0, "its top operation": 0, "self time": 9}, rows)
    console.print()
    console.print(Text(words.events(summary), "dim"))


def _table(console: Console, widths: dict[str, int], rows: list[list[str]]) -> None:
    """A column of width 0 holds names, and shares the room that the figures leave."""
    room = console.width - sum(widths.values()) - 2 * len(widths)
    longest = max(8, room // sum(not width for width in widths.values()))
    table = Table(box=None, header_style="dim", padding=(0, 0, 0, 2))
    for header, width in widths.items():
        if width:
            table.add_column(header, justify="right", no_wrap=True)
        else:
            table.add_column(header, max_width=longest, no_wrap=True, overflow="ellipsis")
    for row in rows:
        table.add_row(*(Text(figures.line(cell)) for cell in row))
    console.print()
    console.print(table)
