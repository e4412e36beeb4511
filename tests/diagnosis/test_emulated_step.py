import time
from dataclasses import replace

import pytest

from feedrate.agent.timeline.emulated_step import Clock, Step, compute
from feedrate.diagnosis.baseline import emulation_doubt, step_cores
from feedrate.model.result import Estimate, Result, WatchedLoop
from tests.timing.fakes import FakeTime


def result(busy_cores, items_per_second=10.0):
    """With a step that takes a quarter of the time at ten items a second."""
    return Result(
        name="",
        settings={},
        status="ok",
        busy_cores=busy_cores,
        items_per_second=items_per_second,
        step_seconds=0.025,
    )


@pytest.mark.parametrize(
    ("script", "sleeping", "cores"),
    [
        (result(0.76), result(0.75), 0.0),
        (result(1.0), result(0.75), 1.0),
        (result(1.5), result(0.75), 3.0),
        # The machine was quicker during the trial.
        (result(1.0), result(0.75, items_per_second=14.0), 1.0),
        # Every core was busy, so the step showed only in the rate.
        (result(4.0), result(4.0, items_per_second=40 / 3.5), 2.0),
        (result(3.0), result(0.5), 4.0),
        (result(None), result(0.75), None),
    ],
)
def test_a_steps_cores_are_what_the_script_used_beyond_its_loader(script, sleeping, cores):
    assert step_cores(script, sleeping, usable_cores=4) == pytest.approx(cores)


@pytest.mark.parametrize(("computing_seconds", "seconds"), [(0.01, 0.02), (0.03, 0.03)])
def test_a_step_that_computes_runs_long_only_when_its_work_does(computing_seconds, seconds):
    fake = FakeTime()
    clock = Clock(fake.now, fake.sleep, lambda *_: fake.sleep(computing_seconds))
    began = fake.now()
    Step(0.02, clock, cores=0.5).run(began)
    assert fake.now() - began == pytest.approx(seconds, rel=1e-3)


def test_computing_uses_the_cpu_time_of_every_core_asked_for():
    own, whole = time.thread_time(), time.process_time()
    compute(0.02, 2.5)
    assert time.thread_time() - own >= 0.05 / 3
    assert time.process_time() - whole >= 0.05


def test_trials_that_are_unlike_the_script_put_the_gain_in_doubt():
    assert emulation_doubt(result(1.0), result(1.0, 11.0)) is None
    assert "1.50x the script's own rate, so a fix may gain more" in emulation_doubt(
        result(1.0), result(1.0, 15.0)
    )
    slower = result(1.0, 5.0)
    assert "may gain less" in emulation_doubt(result(1.0), slower)
    restarting = {"rate": Estimate(5.0, None, None), "epoch_records": 10}
    restarted = replace(slower, epoch_restart_seconds=1.0, **restarting)
    assert emulation_doubt(result(1.0), restarted) is None
    loop = WatchedLoop(kind="", where=None, pid=1, rank=None, items=20, epochs=2, restart_share=0.5)
    assert emulation_doubt(replace(slower, loop=loop), restarted) is None
