"""How often a running job is sampled, and that it never waits for the sampler's sleep."""

import contextlib
import multiprocessing
import time

import pytest

from feedrate.agent.profiler import sampler
from feedrate.agent.profiler.profiler import Profiler
from feedrate.agent.profiler.sampler import BRISK, GENTLE, Pace
from feedrate.agent.profiler.state import OFF, TIMING


@pytest.fixture
def profiler():
    with contextlib.closing(Profiler(is_gentle=True)) as made:
        yield made


@pytest.mark.parametrize(
    ("pace", "cost_ms", "crowding", "gap_ms"),
    [
        (GENTLE, 0.1, 1, 10),
        (GENTLE, 0.5, 1, 25),
        (GENTLE, 0.1, 1.5, 15),
        (GENTLE, 0.1, 50, 20),
        (BRISK, 0.01, 50, 1),
    ],
    ids=["usual", "many threads", "busy cores", "no limit to the load", "a trial"],
)
def test_a_job_is_sampled_less_often_where_a_sample_costs_it_more(pace, cost_ms, crowding, gap_ms):
    assert pace.gap_seconds(cost_ms / 1000, crowding) == pytest.approx(gap_ms / 1000)


def test_the_loop_does_not_wait_for_the_sampler_to_wake(profiler, monkeypatch):
    monkeypatch.setattr(sampler, "GENTLE", Pace(300.0, 1.0, 1.0))  # it sleeps for 30 s at least
    began = time.perf_counter()
    profiler.switch(TIMING)
    for action in (lambda: profiler.collect("loader"), lambda: profiler.switch(OFF)):
        time.sleep(0.05)
        action()
    assert time.perf_counter() - began < 30


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_jobs_workers_are_sampled_as_gently_as_it_is(profiler, method):
    profiler.enter("pool")
    with multiprocessing.get_context(method).Pool(1) as pool:
        profiler.leave()
        # Sent as text, since a spawned worker cannot import this file.
        text = "__import__('feedrate.agent.profiler.state').agent.profiler.state.STATE.is_gentle"
        assert pool.apply(eval, [text])
