"""What makes a rate at some core count false, or no guide to the setting."""

import math
import os
from collections.abc import Iterator
from dataclasses import replace

import psutil

from feedrate.microbench.cores.speedups import cores_of
from feedrate.model.result import Caveat, Result

# Twenty of the system's ticks.
_LOOK_SECONDS = 0.2
# An idle machine's own housekeeping takes far less.
_NOTABLE_CORES = 0.5

NOT_CONFINED = Caveat(
    "not-confined",
    "This system cannot confine a process to some cores, so only the libraries' thread counts "
    "were set. Threads of your own may use every core.",
)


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
