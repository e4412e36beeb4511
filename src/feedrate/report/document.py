"""What a report says, before it is set out as text, Markdown or a page.

Every text in a Document is plain, and may be the user's: escaping is the job of each renderer.
Whatever `is_detail` is left out of a report that has to fit one screen, and of no other.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from feedrate.report.charts import Chart

Tone: TypeAlias = Literal["good", "bad", "neutral"]


@dataclass(frozen=True)
class Code:
    """Lines to be copied, which no output may wrap."""

    lines: Sequence[str]
    # What a screen shows in their place, if anything.
    on_screen: Sequence[str] = ()

    @property
    def text(self) -> str:
        return "\n".join(self.lines)


@dataclass(frozen=True)
class Entry:
    """A labelled statement, such as a fix or its proof."""

    label: str
    content: str | Code
    # The file and line at which the content belongs.
    place: str = ""
    note: str = ""
    tone: Tone = "neutral"


Statement: TypeAlias = str | Code | Entry


@dataclass(frozen=True)
class KeyFigure:
    """The value and the label read as one phrase: 464 records/s."""

    value: str
    label: str
    is_detail: bool = True


@dataclass(frozen=True)
class Card:
    """A finding, with its fix and its proof."""

    summary: str
    cause: str
    evidence: str
    is_proven: bool
    entries: Sequence[Entry]


@dataclass(frozen=True)
class Column:
    header: str
    # Where room is short, text is wrapped, a symbol is cut off, and a place loses its folders.
    # Figures and words stay whole.
    holds: Literal["figure", "word", "text", "symbol", "place"] = "figure"
    is_detail: bool = False


@dataclass(frozen=True)
class Row:
    # A case that has no figures may give fewer cells than there are columns.
    cells: Sequence[str]
    # What singles this row out, such as "best".
    mark: str = ""
    tone: Tone = "neutral"
    is_detail: bool = False


@dataclass(frozen=True)
class Digest:
    """A table that is too long for a screen, folded by its view into lines of fixed width."""

    lead: Sequence[str]
    headings: Sequence[str]
    lines: Sequence[str]


@dataclass(frozen=True)
class Listing:
    """Labels, each with its text."""

    title: str
    rows: Sequence[tuple[str, str]]
    is_detail: bool = False


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[Column]
    rows: Sequence[Row]
    notes: Sequence[str] = ()
    # More notes, which are detail.
    details: Sequence[str] = ()
    # What a screen says in place of the rows that are detail, if anything.
    left_out: str = ""
    digest: Digest | None = None
    # What a screen shows in its place.
    summary: Listing | None = None
    is_detail: bool = False
    # A chart has all of its figures, so an output that draws leaves it out.
    is_charted: bool = False

    @property
    def grid(self) -> list[list[str]]:
        """A cell for every row and column, with each mark in words."""
        grid = []
        for row in self.rows:
            name, *others = self._filled(row)
            grid.append([f"{name} ({row.mark})" if row.mark else name, *others])
        return grid

    def without_detail(self) -> "Table":
        kept = [index for index, column in enumerate(self.columns) if not column.is_detail]
        rows = [
            replace(row, cells=[self._filled(row)[index] for index in kept])
            for row in self.rows
            if not row.is_detail
        ]
        left_out = [self.left_out] if self.left_out and len(rows) < len(self.rows) else []
        columns = [self.columns[index] for index in kept]
        return replace(self, columns=columns, rows=rows, notes=[*left_out, *self.notes], details=())

    def _filled(self, row: Row) -> list[str]:
        return [*row.cells, *[""] * (len(self.columns) - len(row.cells))]


@dataclass(frozen=True, kw_only=True)
class Document:
    """The parts are named for their roles, so that each output can order them as suits it."""

    # The answer: one sentence, the case that it is about, and any further answers.
    headline: str
    subject: str = ""
    conclusions: Sequence[Statement] = ()
    tone: Tone = "neutral"
    # What qualifies the answer.
    remarks: Sequence[str] = ()
    key_figures: Sequence[KeyFigure] = ()

    findings: Sequence[Card] = ()
    # Changes that were tried, and are not recommended.
    tried: Sequence[str] = ()
    next_step: Sequence[Statement] = ()
    # Any lines after a warning's first are verbatim.
    warnings: Sequence[str] = ()
    # Each failed case's name, and its traceback.
    failures: Sequence[tuple[str, str]] = ()

    tables: Sequence[Table | Listing] = ()
    # Called only by an output that draws, so that a watched job does not pay for charts.
    charts: Callable[[], Iterable[Chart]] = tuple

    # Where and how the run was made. A screen has only the footer.
    footer: Sequence[str] = ()
    title: str = ""
    started: str = ""
    machine: Sequence[tuple[str, str]] = ()
    command: str = ""

    @property
    def heading(self) -> str:
        return f"{self.headline} from {self.subject}" if self.subject else self.headline


def columns(first: str, *figures: str) -> list[Column]:
    """The usual ones: names, and then figures."""
    return [Column(first, "text"), *map(Column, figures)]


def present(*texts: str | None) -> list[str]:
    return [text for text in texts if text]
