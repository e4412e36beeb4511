"""What a run on a cluster comes to, in sentences for any report."""

from collections.abc import Iterator

from feedrate.model import figures
from feedrate.model.cluster import FED_UTILISATION, Cluster, Curve, Spread
from feedrate.model.result import Estimate, Result
from feedrate.report.result_words import bounds, or_dash, rate_of

_ID_CHARACTERS = 8
NODE_HEADERS = ("node", "ranks", "records/s", "95% interval", "")


def largest_case(cluster: Cluster, results: list[Result]) -> tuple[Result, Spread] | None:
    """The one whose nodes and ranks are shown."""
    spreads = {spread.name: spread for spread in cluster.spreads}
    rated = [(each, spreads[each.name]) for each in results if each.rate and each.name in spreads]
    return max(rated, key=lambda pair: (len(pair[1].ranks), pair[0].best), default=None)


def conclusions(cluster: Cluster) -> Iterator[str]:
    for curve in cluster.curves:
        prefix = f"{curve.name}: " if len(cluster.curves) > 1 else ""
        yield from (prefix + line for line in (_scaling(curve), _accelerators(curve)) if line)


def about_ranks(result: Result, spread: Spread) -> Iterator[str]:
    assert result.rate is not None
    if result.step_seconds and result.utilisation is not None:
        least = spread.synchronous_utilisation
        in_step = "" if least is None else f", and {figures.share(least)} in step with the slowest"
        yield (
            f"With a {figures.duration(result.step_seconds)} step, the utilisation is "
            f"{figures.share(result.utilisation)}{in_step}."
        )
    if len(spread.ranks) == 1:
        return
    share = figures.share(min(spread.synchronous_rate.value / result.rate.value, 1.0))
    yield f"Synchronous training gets at most {_rate(spread.synchronous_rate)}: {share}."
    lagging = [each for each in spread.ranks if each.straggler]
    lagging.sort(key=lambda each: each.rate.value)
    named = [
        f"rank {each.rank} on {short(each.node)} ({figures.count(each.rate.value)}/s)"
        for each in lagging[:3]
    ]
    more = f", and {len(lagging) - 3:,} more" if len(lagging) > 3 else ""
    yield f"Stragglers: {', '.join(named)}{more}." if named else "No rank is a straggler."


def cases(cluster: Cluster, results: list[Result]) -> tuple[list[str], list[list[str]]]:
    """A table's headers, and its rows."""
    stepped = any(result.step_seconds for result in results)
    spreads = {spread.name: spread for spread in cluster.spreads}
    points = {point.name: point for curve in cluster.curves for point in curve.points}
    rows = []
    for result in results:
        if result.rate is None:
            rows.append([result.name, result.status])
            continue
        synchronous = figures.count(spreads[result.name].synchronous_rate.value)
        efficiency = f"{points[result.name].efficiency:.0%}"
        last = or_dash(result.utilisation, figures.share) if stepped else efficiency
        rows.append(
            [result.name, figures.count(result.rate.value), bounds(result), synchronous, last]
        )
    last = "utilisation" if stepped else "efficiency"
    return ["case", "records/s", "95% interval", "synchronous", last], rows


def nodes(cluster: Cluster, spread: Spread) -> list[list[str]]:
    """The slowest first."""
    hosts = {node.id: node.host for node in cluster.nodes}
    rows = []
    for node in sorted(spread.nodes, key=lambda each: each.rate.value):
        ranks = [each.rank for each in spread.ranks if each.node == node.node]
        name = f"{short(node.node)} {hosts.get(node.node, '')}"
        span = f"{ranks[0]}-{ranks[-1]}" if len(ranks) > 1 else str(ranks[0])
        rows.append([name, span, *cells(node.rate), "straggler" * node.straggler])
    return rows


def _scaling(curve: Curve) -> str | None:
    first, last = curve.points[0], curve.points[-1]
    if curve.knee and curve.plateau_rate:
        already = "already " if curve.knee == first else ""
        return (
            f"The total levels off at {figures.count(curve.plateau_rate)} records/s, {already}"
            f"from {_size(curve.knee.nodes, curve.knee.ranks)}: the limit of something shared, "
            "such as the storage."
        )
    if first == last:
        return None
    return (
        f"The total was not seen to level off: {_size(last.nodes, last.ranks)} gave "
        f"{last.rate.value / first.rate.value:.2f}x the rate of {_size(first.nodes, first.ranks)}."
    )


def _accelerators(curve: Curve) -> str | None:
    fed, estimate = curve.accelerators_fed, curve.accelerators_estimate
    if fed is None:
        return None
    mark = f"at {FED_UTILISATION:.0%}"
    if estimate is None:
        return f"It feeds at least {_several(fed, 'accelerator')} {mark}; more were not tried."
    starved = min(point.ranks for point in curve.points if point.ranks > fed)
    seen = f"It does not feed {_several(starved, 'accelerator')} {mark}."
    if fed:
        seen = f"It feeds {_several(fed, 'accelerator')} {mark}, and not {starved}."
    if estimate == fed:
        return seen
    return (
        f"{seen} If the storage is the limit, it feeds {estimate}: unproven, until "
        f"--accelerators {estimate} passes."
    )


def method(cluster: Cluster, result: Result, spread: Spread) -> str:
    words = [_several(len(result.trials) // len(spread.ranks), "trial")]
    if spread.window_seconds and cluster.clock_error_seconds:
        words.append(f"common window {figures.duration(spread.window_seconds)}")
        words.append(f"aligned to {figures.duration(cluster.clock_error_seconds)}")
    if result.covered_seconds and not result.epoch_records:
        words.append(f"covering {figures.duration(result.covered_seconds)} of an epoch")
    if result.cache:
        words.append(f"page cache {result.cache}")
    if result.bytes_per_second:
        words.append(f"{figures.size(result.bytes_per_second)}/s")
    return ", ".join(words)


def total(result: Result, spread: Spread) -> str:
    return f"{rate_of(result)} on {_size(len(spread.nodes), len(spread.ranks))}"


def _rate(rate: Estimate) -> str:
    return "{} records/s ({})".format(*cells(rate))


def cells(rate: Estimate) -> tuple[str, str]:
    return figures.count(rate.value), figures.interval(rate.low, rate.high)


def _size(nodes: int, ranks: int) -> str:
    return _several(nodes, "node") + (f" with {ranks:,} ranks" if ranks > nodes else "")


def _several(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def short(node: str) -> str:
    return figures.line(node[:_ID_CHARACTERS])
