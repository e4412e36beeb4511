"""Transfers: each path against memcpy, and the change that was measured to help."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from feedrate.model import figures
from feedrate.model.figures import or_dash
from feedrate.model.result import Estimate, Result
from feedrate.model.rows import labels_of
from feedrate.model.run import Run
from feedrate.model.transfer import DIRECTIONS, Transfer, is_memcpy
from feedrate.report import charts
from feedrate.report.charts import Axis, BarChart, Panel, Plot
from feedrate.report.document import Digest, Document, Row, Table, columns
from feedrate.report.views import cases, context
from feedrate.report.views.transfer_answer import (
    MEGABYTES,
    WAYS,
    conclusions,
    largest,
    megabytes,
    memcpy_share,
    what,
)

# Two cells and a label fill 80 columns.
_CELL_WIDTH = 26
_LABEL_WIDTH = 28


def document(run: Run) -> Document:
    results = run.results or []
    headline, *others = conclusions(run)
    assert isinstance(headline, str)
    return Document(
        headline=headline,
        conclusions=others,
        warnings=cases.warnings(results, left_out=["zero-copy", "wide-interval", "one-trial"]),
        tables=[_table(results)],
        charts=lambda: [
            _rate_chart(results),
            Plot("Transfer rate against size", charts.WHISKERS, list(_against_size(results))),
        ],
        footer=[context.machine_line(run.machine)],
    )


def _share_bounds(transfer: Transfer) -> str:
    low, high = transfer.memcpy_share_low, transfer.memcpy_share_high
    return f"{figures.interval(100 * low, 100 * high)}%" if low and high else "-"


def _faults(result: Result) -> str:
    return or_dash(result.page_faults_per_item, "{:,.0f}".format)


def _table(results: list[Result]) -> Table:
    headers = columns(
        "case",
        "MB/s",
        "95% interval",
        "per call",
        "of memcpy",
        "its interval",
        "faults per call",
        "fixed cost",
    )
    rows = [
        Row([label, *_cells(result)])
        for label, result in zip(labels_of(results), results, strict=True)
    ]
    reasons = dict.fromkeys(each.reason for each in results if each.status == "skipped")
    notes = [f"Skipped: {reason}" for reason in reasons]
    return Table("Cases", headers, rows, notes, digest=_digest(results))


def _cells(result: Result) -> list[str]:
    if result.transfer is None:
        return [result.status]
    rate = MEGABYTES.of(result.rate) if result.rate else None
    return [
        figures.count(rate.value) if rate else "zero-copy",
        figures.interval(rate.low, rate.high) if rate else "-",
        figures.duration(result.transfer.latency_seconds),
        memcpy_share(result),
        _share_bounds(result.transfer),
        _faults(result),
        or_dash(result.transfer.fixed_seconds, figures.duration),
    ]


def _digest(results: list[Result]) -> Digest:
    """A default run has some fifty cases. They fit a screen with the directions side by side."""
    planned = [each for each in results if "path" in each.settings]
    copies = [_memcpy_line(each) for each in planned if is_memcpy(each.settings)]
    paths = [each for each in planned if not is_memcpy(each.settings)]
    if not paths:
        return Digest(copies, [], [])
    ways = [way for way in DIRECTIONS if any(each.settings["direction"] == way for each in paths)]
    rows = list(_digest_rows(paths, ways, is_curve=len(copies) > 1))
    width = max(len(label) for label, cells in rows if cells)

    def line(label: str, cells: list[str]) -> str:
        return (label.ljust(width) + "".join(cell.ljust(_CELL_WIDTH) for cell in cells)).rstrip()

    headings = [
        line("", [WAYS[way].rjust(_CELL_WIDTH - 8) for way in ways]),
        line("", [_aligned("MB/s", "95%", "memcpy", "faults")] * len(ways)),
    ]
    return Digest(copies, headings, [line(*row) for row in rows])


def _memcpy_line(copy: Result) -> str:
    what = f"memcpy of {copy.settings['size_mb']:,g} MB of {copy.settings['dtype']}"
    if copy.rate is None:
        return f"{what}: {copy.status}"
    spread = _spread(copy.rate)
    in_words = {"once": "(one trial)", "wide": "(a wide interval)"}.get(spread, spread)
    return f"{what}: {megabytes(copy.rate)} MB/s {in_words}"


def _digest_rows(
    paths: list[Result], ways: Sequence[str], is_curve: bool
) -> Iterator[tuple[str, list[str]]]:
    """A path stands beside its first allocator if there is room, and otherwise above it."""
    firsts = {str(each.settings["path"]): str(each.settings["allocator"]) for each in paths[::-1]}
    path_width, room = max(map(len, firsts)), _LABEL_WIDTH - 3
    is_above = is_curve or any(len(path + allocator) > room for path, allocator in firsts.items())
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
            width = min(path_width, room - len(allocator))
            first = size.rjust(10) if is_curve else (path if path != above else "").ljust(width)
            label = f"  {allocator}" if is_above and not is_curve else f"  {first} {allocator}"
            above = path
            yield label, [_digest_cell(line[way]) if way in line else "" for way in ways]
            if any(each.transfer and each.transfer.fixed_seconds for each in line.values()):
                fixed[f"  fixed cost {allocator}"] = [_fixed_cost(line.get(way)) for way in ways]
        yield from fixed.items()


def _digest_cell(result: Result) -> str:
    if result.transfer is None:
        return f"  {result.status}"
    if (rate := result.rate) is None:
        return f"  zero-copy, {figures.duration(result.transfer.latency_seconds)}"
    return _aligned(megabytes(rate), _spread(rate), memcpy_share(result), _faults(result))


def _fixed_cost(result: Result | None) -> str:
    seconds = result.transfer.fixed_seconds if result and result.transfer else None
    return f"  {figures.duration(seconds)} a call" if seconds else "  -"


def _aligned(rate: str, spread: str, share: str, faults: str) -> str:
    return f" {rate:>6} {spread:>4}{share:>7} {faults:>6}"


def _spread(rate: Estimate) -> str:
    """The interval's upper side, which is the longer."""
    if rate.high is None:
        return "once"
    share = rate.high / rate.value - 1
    return f"±{max(share, 0.01):.0%}" if share < 0.995 else "wide"


def _rate_chart(results: list[Result]) -> BarChart:
    """Of the largest size. The plot against size has the others."""
    size, shown = largest(results)
    copy = next((each.rate for each in shown if is_memcpy(each.settings)), None)
    is_any_shared = any(each.rate is None for each in shown)
    return BarChart(
        f"Transfer rates at {figures.size(size)}",
        "rate (MB/s)",
        cases.rate_bars(shown, list(map(_bar_label, shown))),
        "A path that only shares memory has no rate, and is in the table." * is_any_shared,
        reference=(MEGABYTES.of(copy).value, "memcpy") if copy else None,
    )


def _bar_label(result: Result) -> str:
    if is_memcpy(result.settings):
        return "memcpy"
    return f"{what(result)} {result.settings['allocator'] or ''}".rstrip()


def _against_size(results: list[Result]) -> Iterator[Panel]:
    """A panel for each framework and direction."""
    copies: dict[float, Estimate] = {}
    panels: dict[str, dict[str, dict[float, Estimate]]] = defaultdict(lambda: defaultdict(dict))
    for result in results:
        if result.transfer and result.rate:
            given = result.settings
            path = " ".join(str(given[key]) for key in ("path", "allocator") if given.get(key))
            panel = f"{given['framework']} {given['direction']}"
            curve = copies if is_memcpy(result.settings) else panels[panel][path]
            curve[result.transfer.size_bytes / 1e6] = result.rate
    for name, paths in panels.items():
        sizes = sorted({size for curve in (copies, *paths.values()) for size in curve})
        if len(sizes) > 1:
            lines = [_by_size(path, curve) for path, curve in paths.items()]
            lines.append(replace(_by_size("memcpy", copies), style="reference", estimates=()))
            rates = [rate for line in lines for rate in line.y]
            y_axis = charts.spanning("rate (MB/s)", rates)
            if y_axis.scale != "log":
                y_axis = replace(y_axis, end=charts.WIDEST_AXIS * max(rates))
            yield Panel(name, Axis(f"{name}: size (MB)", "log", sizes), y_axis, lines)


def _by_size(name: str, curve: dict[float, Estimate]) -> charts.Line:
    sizes = sorted(curve)
    tips = [f"{size:,g} MB: {MEGABYTES.words(curve[size])}" for size in sizes]
    return charts.with_whiskers(name, sizes, [MEGABYTES.of(curve[size]) for size in sizes], tips)
