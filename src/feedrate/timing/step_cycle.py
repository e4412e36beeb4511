"""The rhythm of a training loop's steps, and what a block of them measures."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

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
RARE_CYCLES = 2


@dataclass(frozen=True)
class Cycle:
    """As from gradient accumulation, or from syncing with a device at every tenth step."""

    steps: int = 1
    # The items that the loop takes at once.
    burst_items: int = 1


def cycle_of(steps: Floats, iteration_seconds: float) -> Cycle:
    """`steps` are the seconds of each of a run. An iteration is a step with its wait."""
    lags = range(1, min(len(steps) // 2, MOST_CYCLE_STEPS) + 1)
    apart = np.array([np.abs(steps[lag:] - steps[:-lag]).mean() for lag in lags])
    if len(apart) < 2 or apart.min() > ALIKE_SHARE * apart[0]:
        return Cycle()
    # A sync that is short while the device waits for data is long once it does not.
    may_sync = (
        _are_light(steps, iteration_seconds) and steps.max() > BURST_SHARE * iteration_seconds
    )
    if apart[0] < LEAST_SWING_SHARE * iteration_seconds and not may_sync:
        return Cycle()
    length = 1 + int(np.argmax(apart <= apart.min() + CHANCE_SHARE * apart[0]))
    usual = np.array([np.median(steps[phase::length]) for phase in range(length)])
    long = np.flatnonzero(usual >= BURST_SHARE * usual.mean())
    return Cycle(length, int(np.diff([*long, long[0] + length]).max()))


def may_be_in_a_cycle(steps: Floats, iteration_seconds: float) -> bool:
    """Whether a long step, or the want of any, says that a cycle may show if one waits."""
    if cycle_of(steps, iteration_seconds).steps > 1:
        return False
    if _are_light(steps, iteration_seconds):
        return True
    usual = float(np.median(steps))
    is_long = steps > RARE_FACTOR * usual + iteration_seconds
    return bool(steps[is_long].sum() > 2 * LEAST_SWING_SHARE * iteration_seconds * len(steps))


def rare_seconds(steps: Floats, cycle: Cycle, own_seconds: float, has_device: bool) -> float:
    """What checkpoints and validations add to the mean of these steps.

    `own_seconds` is an iteration of the job as it is.
    """
    sums = steps[: len(steps) // cycle.steps * cycle.steps].reshape(-1, cycle.steps).sum(axis=1)
    if not len(sums):
        return 0.0
    usual, least_steps = float(np.quantile(sums, 0.5, method="lower")), RARE_CYCLES * cycle.steps
    if cycle.steps == 1 and (has_device or _are_light(steps, own_seconds)):
        # A sync waits for all the work that the steps before it have queued.
        least_steps += min(len(steps), MOST_CYCLE_STEPS)
    is_rare = sums > max(RARE_FACTOR * usual, least_steps * own_seconds)
    return float((sums[is_rare] - usual).sum()) / len(steps)


def _are_light(steps: Floats, iteration_seconds: float) -> bool:
    """As when they only queue their work."""
    return bool(np.median(steps) < LEAST_SWING_SHARE * iteration_seconds)


@dataclass(frozen=True)
class Iteration:
    """The mean of a block's steps, each with its wait."""

    seconds: float
    wait_seconds: float
    # What was left out, as no part of the steps.
    rare_seconds: float
    steps: int
    # Whether the block was a whole epoch, and so has met a restart.
    has_restart: bool = False

    @property
    def step_seconds(self) -> float:
        return self.seconds - self.wait_seconds


def iteration_of(block: Block, cycle: Cycle, own_seconds: float, has_device: bool) -> Iteration:
    steps, count = np.array(block.step_seconds), len(block.wait_seconds)
    rare = rare_seconds(steps, cycle, own_seconds, has_device)
    wait_seconds = (sum(block.wait_seconds) + block.restart_seconds) / count
    seconds = float(steps.mean()) - rare + wait_seconds + block.device_seconds / count
    return Iteration(seconds, wait_seconds, rare, count)


def slowest(iterations: Sequence[Iteration]) -> Iteration:
    """Of the ranks in one block: the longest, with the first rank's wait."""
    return replace(iterations[0], seconds=max(each.seconds for each in iterations))
