"""The plain table that several reports use."""

from rich.table import Table


def of_figures(first: str, *others: str) -> Table:
    """A column of names, which may wrap, and columns of figures, which do not."""
    table = Table(box=None, header_style="dim", padding=(0, 1), pad_edge=False)
    table.add_column(f"  {first}", overflow="fold")
    for header in others:
        table.add_column(header, justify="right", no_wrap=True)
    return table
