"""How many cores a script's step keeps busy, and whether a step that does so is like it."""

from feedrate.model.result import Result

# Less is within the error of the two readings, and takes next to nothing from the loader.
LEAST_CORES = 0.25
# With fewer cores idle than this, more work makes a process slower and not busier.
SPARE_CORES = 0.25
# A promised gain should show in training within this factor, and cannot if its baseline does not.
ALIKE_FACTOR = 1.2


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


def doubt(script: Result, emulated: Result) -> str | None:
    """A step can share more with its loader than cores: thread pools, locks, memory."""
    if not (script.items_per_second and emulated.items_per_second):
        return None
    factor = emulated.items_per_second / script.items_per_second
    if emulated.rate and emulated.epoch_records:  # a watched rate has no restarts in it
        epoch_seconds = emulated.epoch_records / emulated.rate.value
        factor /= max(1 - (emulated.epoch_restart_seconds or 0.0) / epoch_seconds, 0.01)
    if 1 / ALIKE_FACTOR <= factor <= ALIKE_FACTOR:
        return None
    return (
        f"The trials of the unchanged loader ran at {factor:.2f}x the script's own rate, "
        f"so a fix may gain {'more' if factor > 1 else 'less'} in training than it did here."
    )
