"""Transfers as a table, with the two directions side by side."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.console import Console
from rich.text import Text

from feedrate.model import figures
from feedrate.model.result import Result
from feedrate.model.transfer import DIRECTIONS, MEMCPY

_HEADINGS = {"to-python": "to Python", "from-python": "from Python"}
# Two cells and a label fill 80 columns.
CELL_WIDTH = 26
LABEL_WIDTH = 28


def draw(console: Console, results: list[Result]) -> None:
    planned = [each for each in results if "path" in each.settings]
    copies = [each for each in planned if each.name == MEMCPY.path]
    paths = [each for each in planned if each.name != MEMCPY.path]
    for copy in copies:
        what = f"memcpy of {copy.settings['size_mb']:,g} MB of {copy.settings['dtype']}"
        rate = f"{_megabytes(copy)} MB/s {_in_words(_spread(copy))}" if copy.rate else copy.status
        console.print(Text(figures.line(f"{what}: {rate}".rstrip()), "bold"))
    if paths:
        ways = [
            way for way in DIRECTIONS if any(each.settings["direction"] == way for each in paths)
        ]
        rows = list(_rows(paths, ways, is_curve=len(copies) > 1))
        headings = [
            ("", [_HEADINGS[way].rjust(CELL_WIDTH - 8) for way in ways]),
            ("", [_cell("MB/s", "95%", "memcpy", "faults")] * len(ways)),
        ]
        width = max(len(label) for label, cells in rows if cells)
        console.print()
        for number, (label, cells) in enumerate([*headings, *rows]):
            line = label.ljust(width) + "".join(cell.ljust(CELL_WIDTH) for cell in cells)
            style = "dim" if number < len(headings) else ""
            console.print(Text(figures.line(line.rstrip()), style), soft_wrap=True)
    for reason in dict.fromkeys(each.reason for each in results if each.status == "skipped"):
        console.print(Text(figures.line(f"Skipped: {reason}"), "dim"))


def _rows(
    paths: list[Result], ways: Sequence[str], is_curve: bool
) -> Iterator[tuple[str, list[str]]]:
    """A path stands beside its allocators if there is room, and otherwise above them."""
    path_width = max(len(str(each.settings["path"])) for each in paths)
    longest = max(len(str(each.settings["allocator"])) for each in paths)
    is_above = is_curve or path_width + longest + 3 > LABEL_WIDTH
    group_by = ("framework", "path") if is_above else ("framework",)
    for heading, grouped in groupby(paths, lambda each: [each.settings[key] for key in group_by]):
        yield " ".join(map(str, heading)), []
        lines: dict[tuple[str, str, str], dict[object, Result]] = {}
        for result in grouped:
            given = result.settings
            key = (str(given["path"]), f"{given['size_mb']:,g} MB", str(given["allocator"] or ""))
            lines.setdefault(key, {})[given["direction"]] = result
        fixed, above = {}, None
        for (path, size, allocator), line in lines.items():
            first = (
                size.rjust(10) if is_curve else (path if path != above else "").ljust(path_width)
            )
            label = f"  {allocator}" if is_above and not is_curve else f"  {first} {allocator}"
            above = path
            yield label, [_figures(line[way]) if way in line else "" for way in ways]
            if any(each.transfer and each.transfer.fixed_seconds for each in line.values()):
                fixed[f"  fixed cost {allocator}"] = [_fixed_cost(line.get(way)) for way in ways]
        yield from fixed.items()


def _figures(result: Result) -> str:
    transfer, faults = result.transfer, result.page_faults_per_item
    if transfer is None:
        return f"  {result.status}"
    if result.rate is None:
        return f"  zero-copy, {figures.duration(transfer.latency_seconds)}"
    share = transfer.memcpy_share
    return _cell(
        _megabytes(result),
        _spread(result),
        "-" if share is None else f"{share:.0%}" if share >= 0.1 else figures.share(share),
        "-" if faults is None else f"{faults:,.0f}",
    )


def _fixed_cost(result: Result | None) -> str:
    seconds = result.transfer.fixed_seconds if result and result.transfer else None
    return f"  {figures.duration(seconds)} a call" if seconds else "  -"


def _cell(rate: str, spread: str, share: str, faults: str) -> str:
    return f" {rate:>6} {spread:>4}{share:>7} {faults:>6}"


def _megabytes(result: Result) -> str:
    assert result.rate is not None
    return figures.count(result.rate.value / 1e6)


def _in_words(spread: str) -> str:
    return {"once": "(one trial)", "wide": "(a wide interval)"}.get(spread, spread)


def _spread(result: Result) -> str:
    """The interval's upper side, which is the longer."""
    rate = result.rate
    assert rate is not None
    if rate.high is None:
        return "once"
    share = rate.high / rate.value - 1
    return f"±{max(share, 0.01):.0%}" if share < 0.995 else "wide"
