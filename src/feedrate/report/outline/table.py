"""A table of plain text."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    title: str
    # None for a list of labels and their values.
    headers: Sequence[str] | None
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    # The other columns hold figures, and are aligned to the right.
    text_columns: tuple[int, ...] = (0,)

    @property
    def filled_rows(self) -> list[list[str]]:
        """A case that has no figures gives a short row."""
        width = len(self.headers) if self.headers else 2
        return [[*row, *[""] * (width - len(row))] for row in self.rows]


def listing(title: str, rows: Sequence[Sequence[str]]) -> Table:
    return Table(title, None, rows, text_columns=(0, 1))
