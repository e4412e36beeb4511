"""Whether two pipelines may be suspended in turns, and whether that changed what they do.

A wait for something outside, such as storage, goes on while a pipeline is suspended. Each side runs
for half of the time, so about half of a long wait is still timed, and shows as idle cores.
"""

import math
from collections.abc import Callable, Sequence
from statistics import fmean, median

from feedrate.model.result import Estimate
from feedrate.runners.machine import usable_memory_bytes
from feedrate.timing.intervals import differs_from_zero, scaled
from feedrate.timing.pair_side import Side
from feedrate.timing.recording import per_second
from feedrate.timing.slices import Rated, can_pause
from feedrate.timing.trial_plan import BIAS_SHARE

# Both sides are alive at once, and may then hold this share of the machine's memory.
MEMORY_SHARE = 0.5
# Against unbroken trials: how many more or fewer cores may be busy, and how much the rate may
# differ, which the machine's own speed also moves. The second catches a wait that spins.
BUSY_TOLERANCE = 0.05
RATE_TOLERANCE = 0.12
# Sides whose busy cores differ by more than this wait differently, which whole trials show better.
WAITING_TOLERANCE = 0.03
# How often noise alone may widen an interval, by each of the two errors that are looked for.
FALSE_ALARM_RATE = 0.05
# Going first may cost this much. It is looked at after every pair, so the bar for noise is high.
ORDER_TOLERANCE = 0.04
ORDER_FALSE_ALARM_RATE = 0.01


def can_be_suspended(sides: Sequence[Side]) -> bool:
    peaks = [side.pilot.usage.peak_memory_bytes for side in sides]
    # Only Linux gives the peak, and the CPU time of workers that have ended.
    if not all(peaks) or sum(filter(None, peaks)) > MEMORY_SHARE * usable_memory_bytes():
        return False
    return all(can_pause(side) and not side.case.step for side in sides)


def ran_as_unbroken(sides: Sequence[Side]) -> bool:
    gaps = [_gaps(side) for side in sides]
    are_near = all(busy <= BUSY_TOLERANCE and rate <= RATE_TOLERANCE for busy, rate in gaps)
    return are_near and abs(_change_in_waiting(sides)) <= WAITING_TOLERANCE


def rate_error_share(side: Side) -> float:
    """How far its rate in turns may be from its rate unbroken."""
    return max(_gaps(side))


def _gaps(side: Side) -> tuple[float, float]:
    """Of its busy cores and of its rate, as logs, between taking turns and running unbroken.

    Another program may have disturbed the pilot trial or the later ones, so the nearer one counts.
    """
    pilot, *later = _unbroken(side)

    def gap(figure: Callable[[Sequence[Rated]], float | None]) -> float:
        own, others = figure(side.sliced), filter(None, map(figure, ([pilot], later)))
        return min((abs(math.log(own / other)) for other in others if own), default=math.inf)

    return gap(_busy_cores), gap(_rate)


def order_matters(leads: Sequence[float]) -> bool:
    """`leads` are the logs of the first side's rate over the second's, as with a shared cache."""
    return differs_from_zero(leads, ORDER_FALSE_ALARM_RATE) and abs(fmean(leads)) > ORDER_TOLERANCE


def widened(speedup: Estimate, sides: Sequence[Side]) -> Estimate:
    """To hold a change in waiting of twice what showed, and the speed-up by the clock alone."""
    old, new = ([found.window.rate / found.rate for _, found in side.sliced] for side in sides)
    for error in (_change_in_waiting(sides), _clear_change(old, new)):
        speedup = scaled(speedup, 1.0, min(math.exp(error), 1.0), max(math.exp(error), 1.0))
    return speedup


def _change_in_waiting(sides: Sequence[Side]) -> float:
    return _clear_change(*([_busy_cores([each]) for each in side.sliced] for side in sides))


def _clear_change(old: Sequence[float | None], new: Sequence[float | None]) -> float:
    """The mean log ratio, or 0 if it may be noise or is within what every interval allows for."""
    logs = [math.log(b / a) for a, b in zip(old, new, strict=True) if a and b]
    is_clear = differs_from_zero(logs, FALSE_ALARM_RATE) and abs(fmean(logs)) > BIAS_SHARE / 2
    return fmean(logs) if is_clear else 0.0


def _unbroken(side: Side) -> list[Rated]:
    return [(each, found) for each in side.recordings if (found := each.sustained())]


def _busy_cores(trials: Sequence[Rated]) -> float | None:
    counted = [
        (cores, found.window.seconds)
        for recording, found in trials
        if (cores := per_second(recording.usage.cpu_seconds, recording, found.window)) is not None
    ]
    seconds = sum(seconds for _, seconds in counted)
    return sum(cores * seconds for cores, seconds in counted) / seconds if counted else None


def _rate(trials: Sequence[Rated]) -> float | None:
    return median(found.rate for _, found in trials) if trials else None
