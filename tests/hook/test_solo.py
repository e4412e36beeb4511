import pytest

from feedrate.agent.hook import solo_steps
from tests.timing.fakes import FakeTime


@pytest.fixture
def time(monkeypatch):
    time = FakeTime()
    monkeypatch.setattr(solo_steps, "sleep", time.sleep)
    monkeypatch.setattr(solo_steps, "perf_counter", time.now)
    return time


def test_the_step_is_timed_without_its_pause_and_once_the_buffers_are_full(time):
    began, timer, steps = time.seconds, solo_steps.Solo(item_seconds=0.05), 0
    while not timer.is_done:
        timer.begin_step()
        time.sleep(0.03 if steps < 4 else 0.02)
        timer.end_step(counts=True)
        steps += 1
    assert timer.step_seconds == pytest.approx(0.02, rel=1e-3)
    assert time.seconds - began <= solo_steps.MOST_SECONDS


def test_a_step_that_ends_with_its_epoch_is_left_out(time):
    timer = solo_steps.Solo(item_seconds=0.01)
    for seconds in [0.01] * 8 + [5.0]:
        timer.begin_step()
        time.sleep(seconds)
        timer.end_step(counts=seconds < 1)
    assert timer.step_seconds == pytest.approx(0.01, rel=1e-3)


def test_a_slow_loop_is_not_paused(time):
    began, timer = time.seconds, solo_steps.Solo(item_seconds=2.0)
    timer.begin_step()
    assert (timer.is_done, timer.step_seconds, time.seconds) == (True, None, began)
