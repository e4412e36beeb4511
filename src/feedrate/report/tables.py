"""The plain tables that several reports use."""

from collections.abc import Iterable

from rich.table import Table
from rich.text import Text

from feedrate.model import figures


def of_figures(first: str, *others: str) -> Table:
    """A column of names, which may wrap, and columns of figures, which do not."""
    table = Table(box=None, header_style="dim", padding=(0, 1), pad_edge=False)
    table.add_column(f"  {first}", overflow="fold")
    for header in others:
        table.add_column(header, justify="right", no_wrap=True)
    return table


def of_labels(rows: Iterable[tuple[str, str]]) -> Table:
    grid = Table.grid(padding=(0, 3))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in rows:
        grid.add_row(f"  {label}", Text(figures.line(text)))
    return grid
