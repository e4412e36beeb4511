"""Where a block lies in an epoch, for a job that answers at once."""

from types import SimpleNamespace

import numpy as np
import pytest

from feedrate.agent.experiment import orders
from feedrate.agent.timeline import ring
from feedrate.jobs.held_job import NotHeldError
from feedrate.jobs.job_blocks import JobBlocks, Pace, Side

EPOCH_STEPS = 32
STEP_SECONDS, WAIT_SECONDS = 0.01, 0.07


class Loader:
    name = "loader"
    items = 16
    pass_starts = np.empty((0, ring.COLUMNS))
    facts = SimpleNamespace(device=None, first_item_seconds=WAIT_SECONDS)


class Job:
    """Emptying its loader's buffer takes `drained` items."""

    def __init__(self, drained, position, is_sound=True):
        self.drained, self.position, self.is_sound = drained, position, is_sound
        self.runs = []

    def rest(self, seconds):
        pass

    def ask(self, order, reply):
        if isinstance(order, orders.Seek):
            self.position = 0
            return [orders.Done()]
        self.runs.append(order.steps)
        left = EPOCH_STEPS - self.position
        if order.steps is None:
            self.position = 0
            return [self.block(left, is_sound=left == EPOCH_STEPS)]
        steps = order.warm_up_steps + order.steps
        if steps >= left:
            self.position = 0
            return [self.block(max(left - order.warm_up_steps - 1, 0), is_sound=False)]
        self.position += steps
        meets_the_end = self.drained + steps > left
        return [self.block(order.steps, not meets_the_end, meets_the_end)]

    def block(self, steps, is_sound, holds_the_end=False):
        times = [STEP_SECONDS] * steps, [WAIT_SECONDS] * steps
        return orders.Block(*times, 0.0, 0.0, is_sound and self.is_sound, 0, holds_the_end)


def blocks_of(job):
    loader, seconds = Loader(), STEP_SECONDS + WAIT_SECONDS
    pace = Pace(seconds, WAIT_SECONDS / seconds, np.full(16, STEP_SECONDS), 16, {loader: 1.0})
    facts = orders.LoaderFacts({}, EPOCH_STEPS, None, False, False, (), (), None)
    return JobBlocks(job, pace, orders.Inspected({"loader": facts}, None, 1), [loader], float)


@pytest.mark.parametrize("position", [0, 16, 28])
def test_an_epoch_that_emptying_the_buffer_uses_up_becomes_the_block(position):
    job = Job(drained=30, position=position)
    blocks = blocks_of(job)
    found = blocks.run(Side("own"))
    assert (found.steps, found.has_restart) == (EPOCH_STEPS, True)
    assert found.seconds == pytest.approx(STEP_SECONDS + WAIT_SECONDS)
    blocks.run(Side("own"))
    assert job.runs == [7, 7, None, None]


@pytest.mark.parametrize("position", [0, 16, 28])
def test_a_block_that_fits_stays_within_the_epoch_however_often_one_ends(position):
    job = Job(drained=8, position=position)
    blocks = blocks_of(job)
    found = [blocks.run(Side("own")) for _ in range(10)]
    assert {(each.steps, each.has_restart) for each in found} == {(7, False)}
    assert len(job.runs) > 10


def test_a_block_that_fails_far_from_the_end_is_not_made_an_epoch_long():
    job = Job(drained=0, position=-1000, is_sound=False)
    with pytest.raises(NotHeldError, match="no block of steps came clear"):
        blocks_of(job).run(Side("own"))
    assert job.runs == [7] * 4
