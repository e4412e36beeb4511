import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedrate.agent.experiment import blocks
from feedrate.agent.experiment.orders import Block
from feedrate.timing.step_cycle import Cycle, cycle_of, iteration_of, may_be_in_a_cycle


@given(st.integers(2, 64), st.integers(3, 6), st.integers(0, 63), st.integers(0, 2**16))
def test_a_burst_is_found_at_any_length_and_phase(length, cycles, phase, seed):
    steps = np.roll(np.tile([1e-5] * (length - 1) + [0.02 * length], cycles), phase)
    noisy = steps * np.random.default_rng(seed).lognormal(0, 0.03, len(steps))
    assert cycle_of(noisy, 0.03) == Cycle(length, length)


def test_an_update_after_whole_steps_is_a_cycle_and_no_burst():
    assert cycle_of(np.tile([0.01] * 7 + [0.09], 4), 0.03) == Cycle(8, 1)


@pytest.mark.parametrize("count", [16, 60, 400])
@pytest.mark.parametrize("spread", [0.02, 0.3, 1.0])
def test_noise_seldom_makes_a_cycle_and_never_a_burst(count, spread):
    random = np.random.default_rng(0)
    found = [cycle_of(0.02 * random.lognormal(0, spread, count), 0.03) for _ in range(50)]
    assert sum(each.steps > 1 for each in found) <= (3 if count == 16 else 0)
    assert {each.burst_items for each in found} == {1}


def test_one_long_step_or_only_light_ones_are_worth_waiting_for_a_cycle():
    steps = np.full(40, 0.02)
    assert not may_be_in_a_cycle(steps, 0.03)
    assert may_be_in_a_cycle(steps / 1000, 0.03)
    steps[25] = 1.0
    assert cycle_of(steps, 0.05) == Cycle()
    assert may_be_in_a_cycle(steps, 0.05)


@pytest.mark.parametrize(
    ("steps", "has_device", "rare_seconds"),
    [
        ([0.02] * 9 + [0.22], False, 0.02),
        # A sync that waits for the steps before it, and one that is too long to be that.
        ([0.02] * 9 + [0.22], True, 0.0),
        ([1e-5] * 9 + [0.2], False, 0.0),
        ([0.02] * 9 + [5.02], True, 0.5),
    ],
)
def test_a_checkpoint_is_taken_out_of_a_block_and_a_sync_is_not(steps, has_device, rare_seconds):
    block = Block(steps, [0.01] * 10, 0.0, 0.0, True, 0, False)
    found = iteration_of(block, Cycle(), 0.03, has_device)
    assert found.rare_seconds == pytest.approx(rare_seconds)
    assert found.seconds == pytest.approx(np.mean(steps) + 0.01 - rare_seconds)


@pytest.mark.parametrize("phase", range(4))
def test_a_block_is_timed_from_just_after_a_sync(phase):
    steps = [0.05 if number % 4 == phase else 0.001 for number in range(12)]
    steps[(phase + 1) % 4] = 0.06  # the first step after a pause may be slow too
    assert blocks.after_the_long_step(steps, 4) == phase + 1


@pytest.mark.parametrize("ready_items", [0, 30, 400])
def test_a_buffer_of_unknown_size_is_emptied(monkeypatch, ready_items):
    clock, taken = [0.0], []

    def pull():
        taken.append(len(taken) < ready_items)
        clock[0] += 0.001 if taken[-1] else 0.008
        return True

    monkeypatch.setattr(blocks, "perf_counter", lambda: clock[0])
    assert blocks.drain(pull, None, wait_seconds=0.005)
    assert ready_items < len(taken) < ready_items + 45
