"""How many cores a script's step keeps busy. The loader cannot have those while it runs."""

from feedrate.model.result import Result

# Less is within the error of the two readings, and takes next to nothing from the loader.
LEAST_CORES = 0.25
# With fewer cores idle than this, more work makes a process slower and not busier.
SPARE_CORES = 0.25


def step_cores(script: Result, sleeping: Result, usable_cores: float) -> float | None:
    """What the script used beyond a copy of its loader whose step only sleeps. None if unknown."""
    if not (script.items_per_second and script.step_seconds and sleeping.items_per_second):
        return None
    if script.busy_cores is None or sleeping.busy_cores is None:
        return None
    loader_cores = sleeping.busy_cores
    # Busy cores do not swing with the machine's speed as rates do, so rates are a last resort.
    if script.busy_cores > usable_cores - SPARE_CORES:
        loader_cores *= min(script.items_per_second / sleeping.items_per_second, 1.0)
    cores = (script.busy_cores - loader_cores) / (script.items_per_second * script.step_seconds)
    return min(cores, usable_cores) if cores >= LEAST_CORES else 0.0
