"""A dataset's layout and fields."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from feedrate.model import figures
from feedrate.model.dataset import DatasetInfo
from feedrate.report import dataset_words as words
from feedrate.report import text_lines


def draw_summary(console: Console, dataset: DatasetInfo, style: str) -> None:
    if len(summary := words.summary(dataset)) <= console.width:
        console.print(Text(summary, style))
    else:
        text_lines.wrapped(console, f"{dataset.path or 'dataset'}:", style)
        text_lines.wrapped(console, words.layout(dataset), style, "  ")


def draw_fields(console: Console, dataset: DatasetInfo) -> None:
    draw_summary(console, dataset, "bold")
    if dataset.verified:
        console.print(words.VERIFIED)
    table = Table(box=None, header_style="dim", padding=(0, 1), pad_edge=False)
    for header in ("  field", "type", "shape"):
        table.add_column(header, overflow="fold")
    table.add_column("bytes", justify="right")
    table.add_column("")
    for field in dataset.fields:
        table.add_row(*(Text(figures.line(cell)) for cell in words.cells(field)))
    console.print()
    console.print(table)
