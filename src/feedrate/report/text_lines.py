"""Lines that fit the terminal."""

from rich.console import Console
from rich.text import Text

from feedrate.model import figures


def headline(console: Console, verdict: str, aside: str | None) -> None:
    """The aside goes on the same line if there is room."""
    if aside and len(verdict) + len(aside) + 3 <= console.width:
        console.print(Text.assemble((verdict, "bold"), "   ", aside))
        return
    wrapped(console, verdict, "bold")
    if aside:
        wrapped(console, aside)


def wrapped(console: Console, text: str, style: str = "", label: str = "") -> None:
    indent = " " * (len(label) or 2)
    lines = figures.wrapped(figures.line(text), console.width, indent, label)
    console.print(Text(lines, style), soft_wrap=True)
