"""The ladder: how much each kind of work adds to the cost of a record."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from feedrate.model.result import Estimate, Result
from feedrate.report import figures


def draw(console: Console, rungs: list[Result], delivered: list[Result]) -> None:
    fastest = max(delivered, key=lambda result: result.rate.value if result.rate else 0)
    steps = [*rungs, fastest]
    rates = [step.rate for step in steps if step.rate]
    costs = _added_seconds(rates) if len(rates) == len(steps) else []
    console.print()
    if costs:
        work = [*(rung.name for rung in rungs), "batch and hand over the records"]
        console.print(Text(_verdict(work, costs), "bold"))
    table = Table(box=None, header_style="dim", padding=(0, 1), pad_edge=False)
    table.add_column("  rung")
    for header in ("records/s", "95% interval", "bytes/s", "adds a record"):
        table.add_column(header, justify="right", no_wrap=True)
    names = [f"{'+ ' * bool(index)}{rung.settings['rung']}" for index, rung in enumerate(rungs)]
    for index, (name, step) in enumerate(zip([*names, "as delivered"], steps, strict=True)):
        added = _added(costs[index]) if costs else ""
        table.add_row(Text(f"  {figures.line(name)}"), *_cells(step), added)
    console.print(table)
    if fastest.rate and rungs[0].rate:
        share = figures.share(fastest.rate.value / rungs[0].rate.value)
        source = {"warm": "the page cache", "cold": "the disk"}.get(rungs[0].cache or "", "storage")
        console.print(f"  Delivery runs at {share} of raw reading from {source}.")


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
