"""The unit in which an axis counts."""

from dataclasses import dataclass

from feedrate.model import figures
from feedrate.model.result import Estimate


@dataclass(frozen=True)
class Unit:
    name: str
    size: float = 1.0

    def of(self, rate: Estimate) -> Estimate:
        low, high = (end and end / self.size for end in (rate.low, rate.high))
        return Estimate(rate.value / self.size, low, high)

    def words(self, rate: Estimate) -> str:
        scaled = self.of(rate)
        bounds = figures.interval(scaled.low, scaled.high)
        return f"{figures.count(scaled.value)} {self.name} ({bounds})"


def of_rate(unit: str) -> Unit:
    larger = {"bytes": Unit("MB/s", 1e6), "flops": Unit("GFLOP/s", 1e9)}
    return larger.get(unit, Unit(f"{unit}/s"))


def of_time(longest_seconds: float) -> Unit:
    units = (Unit("s"), Unit("ms", 1e-3), Unit("us", 1e-6), Unit("ns", 1e-9))
    return next((unit for unit in units if longest_seconds >= unit.size), units[-1])
