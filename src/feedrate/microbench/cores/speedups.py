"""From rates at several core counts to speed-ups, and the count to use."""

import math
from dataclasses import replace

from feedrate.model.result import Estimate, Result, Scaling
from feedrate.timing.intervals import ratio

# More cores must gain this much to be worth taking from the input pipeline.
WORTHWHILE_GAIN = 1.1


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
