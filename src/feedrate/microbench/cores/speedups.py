"""From rates at several core counts to speed-ups, the count to use, and what to doubt."""

import math
import os
from collections.abc import Iterator
from dataclasses import replace

import psutil

from feedrate.model.result import Caveat, Estimate, Result, Scaling
from feedrate.timing.intervals import ratio

# More cores must gain this much to be worth taking from the input pipeline.
WORTHWHILE_GAIN = 1.1
# Twenty of the system's ticks.
_LOOK_SECONDS = 0.2
# An idle machine's own housekeeping takes far less.
_NOTABLE_CORES = 0.5
NOT_CONFINED = Caveat(
    "not-confined",
    "This system cannot confine a process to some cores, so only the libraries' thread counts "
    "were set. Threads of your own may use every core.",
)


def cores_of(result: Result) -> int:
    return int(result.settings["cores"] or 0)


def scaled(results: list[Result], usable_cores: float) -> list[Result]:
    """Each result with a rate is set against the lowest count of its own series."""
    rates = {result.name: result.rate for result in results if result.rate}
    rated = [result for result in results if result.rate]

    def recommended(result: Result) -> bool:
        rivals = [
            each
            for each in rated
            if each.settings["framework"] == result.settings["framework"]
            and cores_of(each) <= math.ceil(usable_cores)
        ]
        top = max((rates[each.name].value for each in rivals), default=0.0)
        good = [each for each in rivals if WORTHWHILE_GAIN * rates[each.name].value >= top]
        good.sort(key=lambda each: (cores_of(each), -rates[each.name].value))
        return bool(good) and good[0] is result

    def with_scaling(result: Result) -> Result:
        base = min((each for each in rated if _series(each) == _series(result)), key=cores_of)
        rate = rates[result.name]
        speedup = Estimate(1.0, None, None) if base is result else ratio(rate, rates[base.name])
        assert result.items_per_second is not None
        wall_seconds = 1 / result.items_per_second
        scaling = Scaling(
            base_cores=cores_of(base),
            speedup=speedup,
            efficiency=speedup.value * cores_of(base) / cores_of(result),
            wall_seconds=wall_seconds,
            cpu_seconds=None if result.busy_cores is None else result.busy_cores * wall_seconds,
            recommended=recommended(result),
        )
        return replace(result, scaling=scaling)

    return [with_scaling(result) if result.rate else result for result in results]


def _series(result: Result) -> tuple[object, object]:
    return result.settings["framework"], result.settings.get("follow")


def idle_cores() -> float:
    """How many of the allowed CPUs nothing uses now. Call it while no trial runs."""
    shares = psutil.cpu_percent(_LOOK_SECONDS, percpu=True)
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(shares))
    return len(allowed) - sum(shares[cpu] for cpu in allowed if cpu < len(shares)) / 100


def unless_folded(result: Result) -> Result:
    """Takes the rate away from products that were not computed."""
    facts = result.facts
    if "products_run" not in facts or facts["products_run"] == facts["products"]:
        return result
    warning = Caveat(
        "folded-away",
        "The work was folded away: TensorFlow computed the product of the constants once, "
        "before any call, so there is no rate.",
    )
    unmeasured = result.unmeasured | {"rate": "the product was folded away"}
    return replace(result, rate=None, trials=[], unmeasured=unmeasured, warnings=[warning])


def of_cores(result: Result, usable_cores: float, idle_cores: float) -> Iterator[Caveat]:
    if result.status != "ok":
        return
    if cores_of(result) > math.ceil(usable_cores):
        yield Caveat(
            "past-usable-cores",
            f"This is more than the {usable_cores:g} usable core{'s' * (usable_cores != 1)}, so "
            "its threads take turns. It says nothing of a larger machine.",
        )
    if result.rate and idle_cores < min(cores_of(result), usable_cores) - _NOTABLE_CORES:
        yield Caveat(
            "busy-machine",
            f"Other work left only {idle_cores:.1f} cores idle. Measure again without it.",
        )
