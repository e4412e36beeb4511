"""The ladder, in sentences and cells for any report."""

from feedrate.model.result import Estimate, Result
from feedrate.report import figures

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


def delivery(steps: list[Result]) -> str | None:
    raw, fastest = steps[0], steps[-1]
    if not (fastest.rate and raw.rate):
        return None
    share = figures.share(fastest.rate.value / raw.rate.value)
    source = {"warm": "the page cache", "cold": "the disk"}.get(raw.cache or "", "storage")
    return f"Delivery runs at {share} of raw reading from {source}."


def _costs(steps: list[Result]) -> list[Estimate]:
    rates = [step.rate for step in steps if step.rate]
    return _added_seconds(rates) if len(rates) == len(steps) else []


def _added_seconds(rates: list[Estimate]) -> list[Estimate]:
    """What each rung adds to a record, between the extremes that the two intervals allow."""
    costs = [
        (1 / rate.value, 1 / (rate.high or rate.value), 1 / (rate.low or rate.value))
        for rate in rates
    ]
    return [
        Estimate(value - below, least - below_most, most - below_least)
        for (value, least, most), (below, below_least, below_most) in zip(
            costs, [(0.0, 0.0, 0.0), *costs], strict=False
        )
    ]


def _verdict(work: list[str], costs: list[Estimate]) -> str:
    top = max(range(len(costs)), key=lambda index: costs[index].value)
    others = [cost.high or 0.0 for index, cost in enumerate(costs) if index != top]
    if (costs[top].low or 0.0) <= max(others):
        return "No rung clearly costs the most."
    share = figures.share(costs[top].value / sum(max(cost.value, 0.0) for cost in costs))
    return f"It costs most to {figures.line(work[top])}: {share} of the time."


def _added(cost: Estimate) -> str:
    """Delivery can be faster than the rung below, as only it has a pool of workers."""
    if (cost.high or 0.0) < 0:
        return f"-{figures.duration(-cost.value)}"
    return figures.duration(cost.value) if (cost.low or 0.0) > 0 else "in the noise"


def _cells(result: Result) -> list[str]:
    if result.rate is None:
        return [result.status, "", ""]
    size = figures.size(result.bytes_per_second) if result.bytes_per_second else "-"
    return [
        figures.count(result.rate.value),
        figures.interval(result.rate.low, result.rate.high),
        size,
    ]
