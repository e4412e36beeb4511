"""The rhythm of a training loop's steps, and what a block of them measures."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from feedrate.agent.experiment.orders import Block
from feedrate.timing.timeline import Floats

# A cycle is longer than any accumulation or interval between syncs that is in common use.
MOST_CYCLE_STEPS = 256
# Steps have a cycle if they differ from those a cycle later by less than this part of what they
# differ from their neighbours. One long step alone brings that down to a half.
ALIKE_SHARE = 0.4
# A multiple of the cycle is no better for doing so much better by chance.
CHANCE_SHARE = 0.15
# Of the loop's time. A smaller rhythm cannot move a block's figure by much.
LEAST_SWING_SHARE = 0.04
# Between the items of a burst, the loop takes less than this part of its mean step.
BURST_SHARE = 0.1
# A cycle with a checkpoint or a validation in it: its steps take this many times the usual, and
# longer than two whole cycles of the job as it is.
RARE_FACTOR = 3.0


@dataclass(frozen=True)
class Cycle:
    """As from gradient accumulation, or from syncing with a device at every tenth step."""

    steps: int = 1
    # The items that the loop takes at once.
    burst_items: int = 1


def cycle_of(steps: Floats, turn_seconds: float) -> Cycle:
    """`steps` are the seconds of each of a run. A turn is a step with its wait."""
    lags = range(1, min(len(steps) // 2, MOST_CYCLE_STEPS) + 1)
    apart = np.array([np.abs(steps[lag:] - steps[:-lag]).mean() for lag in lags])
    if len(apart) < 2 or apart[0] < LEAST_SWING_SHARE * turn_seconds:
        return Cycle()
    if apart.min() > ALIKE_SHARE * apart[0]:
        return Cycle()
    length = 1 + int(np.argmax(apart <= apart.min() + CHANCE_SHARE * apart[0]))
    usual = np.array([np.median(steps[phase::length]) for phase in range(length)])
    long = np.flatnonzero(usual >= BURST_SHARE * usual.mean())
    return Cycle(length, int(np.diff([*long, long[0] + length]).max()))


def may_be_in_a_cycle(steps: Floats, turn_seconds: float) -> bool:
    """Whether a long step, or the want of any, says that a cycle may show if one waits."""
    if cycle_of(steps, turn_seconds).steps > 1:
        return False
    usual = float(np.median(steps))
    is_long = steps > RARE_FACTOR * usual + turn_seconds
    return bool(steps[is_long].sum() > 2 * LEAST_SWING_SHARE * turn_seconds * len(steps))


@dataclass(frozen=True)
class Turn:
    """The mean of a block's steps, each with its wait."""

    seconds: float
    wait_seconds: float
    # What was left out, as no part of the steps.
    rare_seconds: float
    steps: int


def turn_of(block: Block, cycle: Cycle, own_turn_seconds: float) -> Turn:
    steps, count = np.array(block.step_seconds), len(block.wait_seconds)
    sums = steps[: len(steps) // cycle.steps * cycle.steps].reshape(-1, cycle.steps).sum(axis=1)
    usual = float(np.median(sums)) if len(sums) >= 3 else np.inf
    is_rare = sums > max(RARE_FACTOR * usual, 2 * cycle.steps * own_turn_seconds)
    rare_seconds = float((sums[is_rare] - usual).sum()) / len(steps)
    wait_seconds = (sum(block.wait_seconds) + block.restart_seconds) / count
    seconds = float(steps.mean()) - rare_seconds + wait_seconds + block.device_seconds / count
    return Turn(seconds, wait_seconds, rare_seconds, count)


def slowest(turns: Sequence[Turn]) -> Turn:
    """Of the ranks' turns in one block: the longest, with the first rank's wait."""
    first = turns[0]
    return Turn(
        max(each.seconds for each in turns), first.wait_seconds, first.rare_seconds, first.steps
    )
