"""A Document on the terminal: the verdict first, and no detail, so that it fits one screen."""

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TextIO

import rich.table
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.text import Text

from feedrate.model import figures
from feedrate.model.output_file import Kind
from feedrate.model.run import Run
from feedrate.report import kinds
from feedrate.report.document import (
    Card,
    Code,
    Digest,
    Document,
    Entry,
    Listing,
    Row,
    Statement,
    Table,
)

# For a stream that cannot take them. Each is as wide, so that the columns stay in line.
_IN_ASCII = str.maketrans(f"±…{figures.SPARKS}", "+~_.-=+*#@")
_COLOURS = {"good": "green", "bad": "red", "neutral": ""}
# Room for "   Where:", and a gap.
_LABEL_WIDTH = 11
# With more, the columns stand one space apart instead of two.
_MOST_SPACED_COLUMNS = 6
# Beside a symbol that is cut off: room for a figure such as 1,000,000, and the least that is kept.
_FIGURE_WIDTH = 9
_LEAST_SYMBOL_WIDTH = 8
# What a screen of 24 lines has left beside a verdict, the stages and one finding.
_MOST_SHORT_CODE_LINES = 4

# Plain text has nothing else by which a later report could tell that it may replace the file.
_LAST_LINE = "\nSaved by feedrate report.\n"

KIND = Kind("text report", lambda _, tail: tail.endswith(_LAST_LINE.encode()))


def render(document: Document) -> bytes:
    """For a file, which is the same whatever the terminal's width, or FORCE_COLOR, is."""
    screen = _set_out(document, io.StringIO(), width=80, force_terminal=False)
    return (screen + _tracebacks(document.failures) + _LAST_LINE).encode()


def draw(run: Run, file: TextIO, **options: Any) -> None:
    """All but the failures, which may go to another stream. The options are a rich Console's."""
    file.write(_set_out(kinds.document_of(run), file, **options))
    file.flush()


def draw_failures(run: Run, file: TextIO) -> None:
    file.write(_tracebacks(kinds.failures_of(run)))


def _tracebacks(failures: Iterable[tuple[str, str]]) -> str:
    """Unwrapped, so that an editor can follow their paths."""
    return "".join(
        f"\n{figures.line(name)} failed:\n{figures.plain(reason)}\n" for name, reason in failures
    )


def _set_out(document: Document, file: TextIO, **options: Any) -> str:
    console = Console(
        file=file, markup=False, emoji=False, highlight=False, force_jupyter=False, **options
    )
    first, *others = filter(None, map(list, _sections(document, console.width)))
    # Rich would pad every row of a table, and exit the process on a broken pipe.
    with console.capture() as captured:
        for part in [*first, *(each for section in others for each in (Text(), *section))]:
            # A line is already wrapped, unless it is to be copied whole.
            console.print(part, soft_wrap=isinstance(part, Text))
    text = "\n".join(line.rstrip() for line in captured.get().split("\n"))
    return text.translate(_IN_ASCII) if console.options.ascii_only else text


def _sections(document: Document, width: int) -> Iterator[Iterable[RenderableType]]:
    """An empty line stands between those that have anything to say."""
    yield [
        *_headline(document, width),
        *_statements(document.conclusions, width, "bold"),
        *_statements(document.remarks, width),
    ]
    for table in document.tables:
        if not table.is_detail:
            yield [_listing(table)] if isinstance(table, Listing) else _table(table, width)
    for number, card in enumerate(document.findings, 1):
        yield _finding(number, card, width)
    yield [
        *(_wrapped(line, width, "dim", indent=2) for line in document.tried),
        *(line for warning in document.warnings for line in _warning(warning, width)),
    ]
    yield _statements(document.next_step, width)
    yield [_wrapped(line, width, "dim", indent=2) for line in document.footer]


def _wrapped(text: str, width: int, style: str = "", label: str = "", indent: int = 0) -> Text:
    """The lines after the first are indented, as far as any label reaches."""
    return Text(
        figures.wrapped(figures.line(text), width, " " * (len(label) or indent), label), style
    )


def _headline(document: Document, width: int) -> list[Text]:
    """Its subject or its rate stands on the same line, if there is room."""
    style = f"bold {_COLOURS[document.tone]}"
    shown = [f"{each.value} {each.label}" for each in document.key_figures if not each.is_detail]
    aside = ", ".join(filter(None, [document.subject, *shown]))
    line = Text.assemble((figures.line(document.headline), style), "   ", figures.line(aside))
    if aside and len(line) <= width:
        return [line]
    return [_wrapped(document.headline, width, style), *[_wrapped(aside, width)] * bool(aside)]


def _statements(statements: Sequence[Statement], width: int, style: str = "") -> Iterator[Text]:
    for each in statements:
        if isinstance(each, Entry):
            yield from _entry(each, width)
        elif isinstance(each, Code):
            yield from (Text(f"  {figures.line(line)}", "bold") for line in each.lines)
        else:
            yield _wrapped(each, width, style)


def _finding(number: int, card: Card, width: int) -> Iterator[Text]:
    yield _wrapped(f"{card.summary} [{card.cause}]", width, "bold", f"{number}. ")
    yield _wrapped(card.evidence, width, label="   ")
    # Long code follows its proof, so that the proof is still on the first screen.
    entries = card.entries
    if any(map(_is_long, entries)):
        entries = sorted(entries, key=lambda each: each.label not in ("Where", "Proof"))
    yield from _statements(entries, width)


def _is_long(entry: Entry) -> bool:
    code = entry.content
    return isinstance(code, Code) and len(code.on_screen or code.lines) > _MOST_SHORT_CODE_LINES


def _entry(entry: Entry, width: int) -> list[Text]:
    label, margin = f"   {entry.label}:".ljust(_LABEL_WIDTH), " " * _LABEL_WIDTH
    if isinstance(entry.content, Code):
        lines = [
            Text.assemble(margin if index else label, (figures.line(line), _COLOURS[entry.tone]))
            for index, line in enumerate(entry.content.on_screen or entry.content.lines)
        ]
    else:
        lines = [_wrapped(entry.content, width, label=label)]
    if entry.place:
        place = f"({figures.line(entry.place)})"
        if len(lines) == 1 and len(lines[0]) + 2 + len(place) <= width:
            lines[0].append(f"  {place}")
        else:
            lines.append(Text(margin + place))
    if entry.note:
        lines.append(_wrapped(entry.note, width, "dim", margin))
    return lines


def _warning(warning: str, width: int) -> list[Text]:
    first, _, rest = warning.rstrip().partition("\n")
    verbatim = [Text(figures.plain(rest), "yellow")] if rest else []
    return [_wrapped(first, width, "yellow", "! "), *verbatim]


def _listing(listing: Listing) -> rich.table.Table:
    grid = rich.table.Table.grid(padding=(0, 3))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in listing.rows:
        grid.add_row(Text(f"  {figures.line(label)}"), Text(figures.line(text)))
    return grid


def _table(table: Table, width: int) -> Iterator[RenderableType]:
    table = table.without_detail()
    if table.summary:
        yield _listing(table.summary)
    elif table.digest:
        yield from _digest(table.digest)
    elif table.rows:
        yield _grid(table, width)
    yield from (_wrapped(note, width, "dim", "  ") for note in table.notes)


def _digest(digest: Digest) -> Iterator[Text]:
    gap = [""] if digest.lead and digest.lines else []
    for lines, style in (([*digest.lead, *gap], ""), (digest.headings, "dim"), (digest.lines, "")):
        yield from (Text(figures.line(line), style) for line in lines)


def _grid(table: Table, width: int) -> rich.table.Table:
    padding = (0, 1, 0, 1 if len(table.columns) <= _MOST_SPACED_COLUMNS else 0)
    grid = rich.table.Table(box=None, header_style="dim", padding=padding, pad_edge=False)
    # Symbols share the room that the figures leave.
    symbols = sum(column.holds == "symbol" for column in table.columns)
    room = width - 2 * len(table.columns) - _FIGURE_WIDTH * (len(table.columns) - symbols)
    symbol_width = max(_LEAST_SYMBOL_WIDTH, room // (symbols or 1))
    for index, column in enumerate(table.columns):
        header = Text(figures.line(column.header))
        grid.add_column(
            header if index else Padding.indent(header, 2),
            justify="right" if column.holds == "figure" else "left",
            no_wrap=column.holds in ("figure", "word", "symbol"),
            overflow="fold" if column.holds in ("text", "place") else "ellipsis",
            max_width=symbol_width + (0 if index else 2) if column.holds == "symbol" else None,
        )
    for row in table.rows:
        grid.add_row(*_cells(table, row), style="bold" if row.mark else _COLOURS[row.tone])
    return grid


def _cells(table: Table, row: Row) -> list[RenderableType]:
    name, *others = (
        Text(figures.line(os.path.basename(cell) if column.holds == "place" else cell))
        for column, cell in zip(table.columns, row.cells, strict=True)
    )
    return [Text("* ") + name if row.mark else Padding.indent(name, 2), *others]
