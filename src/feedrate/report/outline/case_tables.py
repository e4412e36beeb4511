"""Tables with a row for each result."""

from collections.abc import Iterator

from feedrate.model import figures
from feedrate.model.labels import labels_of
from feedrate.model.result import Result
from feedrate.report import cores_words, micro_words, result_words, watch_words
from feedrate.report.outline.table import Table, listing
from feedrate.report.result_words import or_dash, skipped


def of_sweep(results: list[Result], title: str = "Cases") -> Table:
    stepped = any(result.step_seconds for result in results)
    units = "/s or ".join(dict.fromkeys(result.unit for result in results))
    headers = ["case", f"{units}/s", *result_words.sweep_headers(stepped)[1:]]
    rows = [
        [label + " (best)" * result.best, *result_words.sweep_cells(result, stepped)]
        for label, result in zip(labels_of(results), results, strict=True)
    ]
    return Table(title, headers, rows, result_words.sweep_notes(results))


def of_calls(results: list[Result]) -> Table:
    rows = [[result.name, *micro_words.cells(result)] for result in results]
    profiles = [" ".join(line.split()) for each in results for line in micro_words.profiles(each)]
    notes = [*micro_words.notes(results), *profiles]
    return Table("Cases", ("case", *micro_words.HEADERS), rows, notes)


def of_cores(results: list[Result]) -> Table:
    rows = [
        [
            cores_words.series_of(each)
            + " (use this)" * bool(each.scaling and each.scaling.recommended),
            str(each.settings["cores"]),
            *cores_words.cells(each),
        ]
        for each in results
        if "cores" in each.settings
    ]
    headers = ["case", *cores_words.headers(results)]
    return Table("Cases", headers, rows, cores_words.notes_on(results))


def of_transfers(results: list[Result]) -> Table:
    headers = ("case", "MB/s", "95% interval", "a call", "of memcpy", "faults a call", "fixed cost")
    rows = [
        [label, *_transfer_cells(result)]
        for label, result in zip(labels_of(results), results, strict=True)
    ]
    return Table("Cases", headers, rows, skipped(results))


def of_loaders(results: list[Result]) -> Iterator[Table]:
    timed = [result for result in results if result.rate]
    if timed and timed[0].loop and timed[0].loop.main:
        yield listing("The main loader", watch_words.details(timed[0], timed))
    if len(timed) > 1:
        rows = [[result.name, *watch_words.cells(result)] for result in timed]
        yield Table("Loaders", ("loader", *watch_words.HEADERS), rows)


def _transfer_cells(result: Result) -> list[str]:
    transfer, rate = result.transfer, result.rate
    if transfer is None:
        return [result.status]
    low, high = (
        (rate.low / 1e6, rate.high / 1e6) if rate and rate.low and rate.high else (None, None)
    )
    return [
        figures.count(rate.value / 1e6) if rate else "zero-copy",
        figures.interval(low, high) if rate else "-",
        figures.duration(transfer.latency_seconds),
        or_dash(transfer.memcpy_share, "{:.1%}".format),
        or_dash(result.page_faults_per_item, "{:,.0f}".format),
        or_dash(transfer.fixed_seconds, figures.duration),
    ]
