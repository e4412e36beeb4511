"""From rates at several core counts to speed-ups, the count to use, and what to doubt."""

import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace

import psutil

from feedrate.agent.settings import Settings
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


def scaled(
    results: list[Result], paired: Mapping[str, Estimate], usable_cores: float
) -> list[Result]:
    """Each result with a rate is set against the lowest count of its own series.

    `paired` has the speed-ups that were measured beside that count, by the result's name.
    """
    rates = {result.name: result.rate for result in results if result.rate}
    rated = [result for result in results if result.rate]

    def base_of(result: Result) -> Result:
        series = series_of(result.settings)
        return min((each for each in rated if series_of(each.settings) == series), key=cores_of)

    def speedup_of(result: Result) -> Estimate:
        if (base := base_of(result)) is result:
            return Estimate(1.0, None, None)
        return paired.get(result.name) or ratio(rates[result.name], rates[base.name])

    # Each count's rate without the swings that the machine had while it was timed.
    levelled = {x.name: rates[base_of(x).name].value * speedup_of(x).value for x in rated}

    def recommended(result: Result) -> bool:
        rivals = [
            each
            for each in rated
            if each.settings["framework"] == result.settings["framework"]
            and cores_of(each) <= math.ceil(usable_cores)
        ]
        top = max((levelled[each.name] for each in rivals), default=0.0)
        good = [each for each in rivals if WORTHWHILE_GAIN * levelled[each.name] >= top]
        good.sort(key=lambda each: (cores_of(each), -levelled[each.name]))
        return bool(good) and good[0] is result

    def with_scaling(result: Result) -> Result:
        base, speedup = base_of(result), speedup_of(result)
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
        warnings = [*_past_the_count(result, base, speedup), *result.warnings]
        return replace(result, scaling=scaling, warnings=warnings)

    return [with_scaling(result) if result.rate else result for result in results]


def series_of(settings: Settings) -> tuple[object, object]:
    return settings["framework"], settings.get("follow")


def _past_the_count(result: Result, base: Result, speedup: Estimate) -> Iterator[Caveat]:
    """A speed-up is the gain in busy cores times the gain in work for each second of CPU time."""
    ideal = cores_of(result) / cores_of(base)
    if (speedup.low or 0) <= ideal:
        return
    if not (result.busy_cores and base.busy_cores):
        why = ". The CPU time, which would say why, could not be counted."
    elif (busier := result.busy_cores / base.busy_cores) / ideal > speedup.value / busier:
        why = (
            f" because it keeps {result.busy_cores:.1f} cores busy, against {base.busy_cores:.1f} "
            "at the lowest count. That count waits, or this one runs more threads than it names."
        )
    else:
        saving = 1 - busier / speedup.value
        why = f" because the same work takes {saving:.0%} less CPU time. {_cheaper(result, base)}"
    yield Caveat("superlinear", f"The speed-up passes {ideal:.3g}x{why}")


def _cheaper(result: Result, base: Result) -> str:
    # Two such threads on one core ran 1.8x as fast as one. With oneDNN's ops they ran no faster.
    if base.facts.get("intra_op_threads") == 1 != result.facts.get("intra_op_threads"):
        return (
            "With one intra-op thread, TensorFlow can take a slower routine. "
            "TF_ENABLE_ONEDNN_OPTS=1 may avoid it."
        )
    return "More cores bring more cache, and a library may take a faster routine with threads."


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
