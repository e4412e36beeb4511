"""A measurement: one case in detail or a sweep as a table, and with `--limits` what work costs."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise

from feedrate.model import figures
from feedrate.model.result import Estimate, Result
from feedrate.model.run import Run
from feedrate.report.charts import BarChart, Chart
from feedrate.report.document import Document, Listing, Row, Table, columns, present
from feedrate.report.views import cases, context, course, page_cache
from feedrate.timing.intervals import clearly_highest


def document(run: Run) -> Document:
    results = run.results or []
    delivered, levels = _delivered_and_levels(results)
    only = delivered[0] if len(delivered) == 1 and delivered[0].rate else None
    best = next((each for each in delivered if each.best), only)
    return Document(
        headline=_headline(delivered),
        subject=only.name if only else "",
        remarks=present(
            _step(only) if only else None,
            *page_cache.remarks(run.dataset, delivered),
            _costliest(levels),
        ),
        key_figures=cases.key_figures(best, is_rate_said=True),
        warnings=cases.warnings(results),
        tables=tables(results),
        charts=lambda: charts(results),
        footer=present(
            context.dataset_line(run.dataset) if run.dataset else None,
            *context.footer(run),
        ),
    )


def tables(results: list[Result]) -> list[Table | Listing]:
    delivered, levels = _delivered_and_levels(results)
    first: Table | Listing
    if len(delivered) == 1 and delivered[0].rate:
        first = Listing("Figures", _figures(delivered[0]), is_detail=bool(levels))
    else:
        # The headline says all that there is of one case without a rate.
        first = replace(cases.table(delivered), is_detail=len(delivered) == 1)
    return [first, _limits(levels)] if levels else [first]


def charts(results: list[Result]) -> Iterator[Chart]:
    delivered, levels = _delivered_and_levels(results)
    yield from cases.rate_charts(delivered)
    yield from page_cache.chart(delivered)
    if levels:
        bars = cases.rate_bars(levels, _work_names(levels))
        caption = "Each bar adds one kind of work to the one before."
        yield BarChart("Limits", "sustained rate (records/s)", bars, caption)
    yield from course.plots(delivered)


def _delivered_and_levels(results: list[Result]) -> tuple[list[Result], list[Result]]:
    """The levels are the cases of `--limits`, and last the fastest delivery.

    Where nothing was delivered, they are cases like any other.
    """
    delivered = [result for result in results if not result.is_level]
    limits = [result for result in results if result.is_level]
    if not (delivered and limits):
        return results, []
    return delivered, [*limits, _fastest(delivered)]


def _fastest(results: list[Result]) -> Result:
    return max(results, key=lambda each: each.rate.value if each.rate else 0)


def _headline(delivered: list[Result]) -> str:
    if not delivered:
        return cases.NO_RATES
    if len(delivered) == 1:
        return cases.rate_of(delivered[0]) if delivered[0].rate else cases.no_rate(delivered[0])
    if best := next((result for result in delivered if result.best), None):
        return f"Best: {best.name}, at {cases.rate_of(best)}."
    rated = [result for result in delivered if result.rate]
    if len(rated) < 2:
        return f"{len(rated)} of {len(delivered)} cases gave a rate."
    top = _fastest(rated)
    return f"No case is clearly best. The highest was {top.name}, at {cases.rate_of(top)}."


def _step(result: Result) -> str | None:
    if not result.step_seconds or result.stall_share is None:
        return None
    return (
        f"A {figures.duration(result.step_seconds)} step waits "
        f"{figures.share(result.stall_share)} of the time: the accelerator's utilisation "
        f"is {figures.share(1 - result.stall_share)}."
    )


def _figures(result: Result) -> list[tuple[str, str]]:
    def figure(name: str, show: Callable[..., str]) -> str:
        value = getattr(result, name)
        if value is None:
            return f"not measured: {result.unmeasured.get(name, 'no reason given')}"
        return show(value)

    def items(per_second: float) -> str:
        assert result.rate is not None
        records = f"{round(result.rate.value / per_second, 1):,.1f}".removesuffix(".0")
        rule = cases.RECORDS_RULES.get(result.records_rule or "", "")
        return f"{figures.count(per_second)}/s of {records} record{'s' * (records != '1')}, {rule}"

    settings = " ".join(f"{name}={value}" for name, value in result.settings.items())
    rows = [("settings", settings)] if settings else []
    rows += [
        ("items", figure("items_per_second", items)),
        ("delivered", figure("bytes_per_second", lambda value: f"{figures.size(value)}/s")),
        ("wait per item", figure("wait_seconds", cases.waits)),
        ("set-up", figure("setup_seconds", figures.duration)),
        ("first item", figure("first_item_seconds", figures.duration)),
        ("warm-up", figure("warmup_seconds", lambda s: figures.duration(s) if s else "none found")),
        ("epoch restart", figure("epoch_restart_seconds", figures.duration)),
        ("busy cores", figure("busy_cores", "{:.2f}".format)),
        ("peak memory", figure("peak_memory_bytes", figures.size)),
    ]
    if result.covered_seconds:
        extent = "to the end of an epoch" if result.epoch_records else "in which no epoch ended"
        length = figures.duration(result.covered_seconds)
        rows.append(("longest trial", f"{length} unbroken, {extent}"))
    rows += page_cache.row(result)
    timed = figures.duration(sum(trial.seconds for trial in result.trials))
    trials = f"{len(result.trials)}, lasting {timed} in all" if result.trials else "not listed"
    if result.rate and result.rate.low:
        trials += ", which give the rate's 95% interval"
    return [*rows, ("trials", trials), *course.sparklines(result)]


def _limits(levels: list[Result]) -> Table:
    costs = _costs(levels)
    rows = [
        Row([name, *_rates(result), _added(costs[index]) if costs else ""])
        for index, (name, result) in enumerate(zip(_work_names(levels), levels, strict=True))
    ]
    raw, fastest = levels[0], levels[-1]
    notes = cases.skipped(levels[:-1])
    if fastest.rate and raw.rate:
        share = figures.share(fastest.rate.value / raw.rate.value)
        source = {"warm": "the page cache", "cold": "the disk"}.get(raw.cache or "", "storage")
        notes.append(f"Delivery runs at {share} of raw reading from {source}.")
    if raw.bytes_per_second and fastest.bytes_per_second:
        notes.append("Bytes count as stored, then as decompressed, and last as delivered.")
    headers = columns("work", "records/s", "95% interval", "bytes/s", "adds per record")
    return Table("Limits", headers, rows, notes)


def _work_names(levels: list[Result]) -> list[str]:
    first, *others = (level.settings["rung"] for level in levels[:-1])
    return [str(first), *(f"+ {name}" for name in others), "as delivered"]


def _rates(result: Result) -> list[str]:
    if result.rate is None:
        return [result.status, "", ""]
    size = figures.size(result.bytes_per_second) if result.bytes_per_second else "-"
    return [figures.count(result.rate.value), cases.bounds(result), size]


def _costliest(levels: list[Result]) -> str | None:
    if not (costs := _costs(levels)):
        return None
    if any(cost.low is None for cost in costs):
        return "Too few trials to tell which work costs the most. Give a longer --budget."
    if (top := clearly_highest(costs)) is None:
        return "No kind of work clearly costs the most."
    work = [*(level.name for level in levels[:-1]), "batch and hand over the records"]
    share = figures.share(costs[top].value / sum(max(cost.value, 0.0) for cost in costs))
    return f"It costs most to {work[top]}: {share} of the time."


def _costs(levels: list[Result]) -> list[Estimate]:
    """The seconds that each level adds to a record. There are none unless all have a rate."""
    rates = [result.rate for result in levels if result.rate]
    if len(rates) < len(levels):
        return []
    totals = [
        Estimate(1 / rate.value, rate.high and 1 / rate.high, rate.low and 1 / rate.low)
        for rate in rates
    ]
    return [_less(total, below) for below, total in pairwise([Estimate(0.0, 0.0, 0.0), *totals])]


def _less(total: Estimate, below: Estimate) -> Estimate:
    """Between the extremes that the two intervals allow."""
    value = total.value - below.value
    if total.low is None or total.high is None or below.low is None or below.high is None:
        return Estimate(value, None, None)
    return Estimate(value, total.low - below.high, total.high - below.low)


def _added(cost: Estimate) -> str:
    """Delivery can be faster than the level before, as only it has a pool of workers."""
    added = "-" * (cost.value < 0) + figures.duration(abs(cost.value))
    if cost.low is None or cost.high is None:
        return f"maybe {added}"
    return "in the noise" if cost.low <= 0 <= cost.high else added
