"""From the totals at several sizes to where they level off, and the accelerators that they feed."""

import math
from collections.abc import Sequence
from statistics import fmean

from feedrate.model.cluster import FED_UTILISATION, Curve, CurvePoint, Spread
from feedrate.model.result import Result

# A point is the knee if no larger size gains this much on it...
WORTHWHILE_GAIN = 1.1
# ...although one is at least this much larger, so that a gain would have shown.
TELLING_GROWTH = 1.3


def curve(name: str, measured: Sequence[tuple[Result, Spread]]) -> Curve:
    ordered = sorted(measured, key=lambda pair: (len(pair[1].ranks), len(pair[1].nodes)))
    rates = [result.rate for result, _ in ordered if result.rate]
    base_rate = rates[0].value / len(ordered[0][1].ranks)
    points = [
        CurvePoint(
            name=spread.name,
            nodes=len(spread.nodes),
            ranks=len(spread.ranks),
            rate=rate,
            efficiency=rate.value / len(spread.ranks) / base_rate,
        )
        for (_, spread), rate in zip(ordered, rates, strict=True)
    ]
    knee = _knee(points)
    fed, estimate = _accelerators(ordered)
    return Curve(
        name=name,
        points=points,
        knee=None if knee is None else points[knee],
        plateau_rate=None if knee is None else _plateau_rate(points[knee:]),
        accelerators_fed=fed,
        accelerators_estimate=estimate,
    )


def _knee(points: list[CurvePoint]) -> int | None:
    for index, point in enumerate(points):
        later = points[index + 1 :]
        if any(each.ranks >= TELLING_GROWTH * point.ranks for each in later) and all(
            each.rate.value < WORTHWHILE_GAIN * point.rate.value for each in later
        ):
            return index
    return None


def _plateau_rate(points: list[CurvePoint]) -> float:
    """Storage that thrashes falls off its plateau again, and those points are left out."""
    rates = [each.rate.value for each in points]
    return fmean(rate for rate in rates if WORTHWHILE_GAIN * rate >= max(rates))


def _accelerators(measured: list[tuple[Result, Spread]]) -> tuple[int | None, int | None]:
    fed, starved = 0, {}
    for result, spread in measured:
        if spread.synchronous_utilisation is None or result.utilisation is None:
            return None, None
        if spread.synchronous_utilisation >= FED_UTILISATION:
            fed = len(spread.ranks)
        else:
            starved[len(spread.ranks)] = result.utilisation * len(spread.ranks)
    starved = {ranks: busy for ranks, busy in starved.items() if ranks > fed}
    if not starved:
        return fed, None
    # The accelerators' worth of data that came is what a shared limit would give to fewer of them.
    fewest = min(starved)
    return fed, max(fed, min(math.floor(starved[fewest] / FED_UTILISATION), fewest - 1))
