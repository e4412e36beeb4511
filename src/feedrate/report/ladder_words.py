"""The ladder, in sentences and cells for any report."""

from itertools import pairwise

from feedrate.model import figures
from feedrate.model.result import Estimate, Result
from feedrate.report import result_words
from feedrate.timing.stats.intervals import clearly_highest

HEADERS = ("records/s", "95% interval", "bytes/s", "adds a record")


def steps_of(rungs: list[Result], delivered: list[Result]) -> list[Result]:
    """The rungs, and on top of them the fastest delivery."""
    return [*rungs, max(delivered, key=lambda result: result.rate.value if result.rate else 0)]


def verdict(steps: list[Result]) -> str | None:
    costs = _costs(steps)
    work = [*(rung.name for rung in steps[:-1]), "batch and hand over the records"]
    return _verdict(work, costs) if costs else None


def rows(steps: list[Result]) -> list[list[str]]:
    costs = _costs(steps)
    names = [f"{'+ ' * bool(i)}{rung.settings['rung']}" for i, rung in enumerate(steps[:-1])]
    return [
        [name, *_cells(step), _added(costs[index]) if costs else ""]
        for index, (name, step) in enumerate(zip([*names, "as delivered"], steps, strict=True))
    ]


def notes(steps: list[Result]) -> list[str]:
    raw, fastest = steps[0], steps[-1]
    found = result_words.skipped(steps[:-1])
    if fastest.rate and raw.rate:
        share = figures.share(fastest.rate.value / raw.rate.value)
        source = {"warm": "the page cache", "cold": "the disk"}.get(raw.cache or "", "storage")
        found.append(f"Delivery runs at {share} of raw reading from {source}.")
    if raw.bytes_per_second and fastest.bytes_per_second:
        found.append("Bytes count as stored, then as decompressed, and last as delivered.")
    return found


def _costs(steps: list[Result]) -> list[Estimate]:
    rates = [step.rate for step in steps if step.rate]
    return _added_seconds(rates) if len(rates) == len(steps) else []


def _added_seconds(rates: list[Estimate]) -> list[Estimate]:
    """What each rung adds to a record, between the extremes that the two intervals allow."""
    totals = [
        Estimate(1 / rate.value, rate.high and 1 / rate.high, rate.low and 1 / rate.low)
        for rate in rates
    ]
    return [_less(total, below) for below, total in pairwise([Estimate(0.0, 0.0, 0.0), *totals])]


def _less(total: Estimate, below: Estimate) -> Estimate:
    value = total.value - below.value
    if total.low is None or total.high is None or below.low is None or below.high is None:
        return Estimate(value, None, None)
    return Estimate(value, total.low - below.high, total.high - below.low)


def _verdict(work: list[str], costs: list[Estimate]) -> str:
    if any(cost.low is None for cost in costs):
        return "Too few trials to tell which rung costs the most. Give a longer --budget."
    if (top := clearly_highest(costs)) is None:
        return "No rung clearly costs the most."
    share = figures.share(costs[top].value / sum(max(cost.value, 0.0) for cost in costs))
    return f"It costs most to {figures.line(work[top])}: {share} of the time."


def _added(cost: Estimate) -> str:
    """Delivery can be faster than the rung below, as only it has a pool of workers."""
    added = "-" * (cost.value < 0) + figures.duration(abs(cost.value))
    if cost.low is None or cost.high is None:
        return f"maybe {added}"
    return "in the noise" if cost.low <= 0 <= cost.high else added


def _cells(result: Result) -> list[str]:
    if result.rate is None:
        return [result.status, "", ""]
    size = figures.size(result.bytes_per_second) if result.bytes_per_second else "-"
    return [figures.count(result.rate.value), result_words.bounds(result), size]
