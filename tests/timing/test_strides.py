"""A source as cheap as the clock is timed in strides, and loses neither an item nor a wait."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedrate.agent.timeline import timing_loop
from feedrate.agent.timeline.emulated_step import Clock
from feedrate.agent.workload import Layout
from feedrate.timing import timeline as columns
from tests.timing.fakes import FakeTime
from tests.timing.test_loop import loop_over, record

QUICK = 5e-8


def source(time, gaps, items=None, taken=None):
    def make():
        for number in itertools.islice(itertools.count(), items):
            time.sleep(gaps(number))
            if taken is not None:
                taken.append(number)
            yield number

    return make


@pytest.mark.parametrize(("gap", "least", "most"), [(QUICK, 0.05, 0.2), (3e-6, 1.0, 1.1)])
def test_only_a_cheap_sources_items_share_a_reading(gap, least, most, monkeypatch):
    # On this clock sizing is nearly free, and would be done for almost every item.
    monkeypatch.setattr(timing_loop, "SIZING_SHARE", 1e-9)
    time, readings = FakeTime(), itertools.count()
    time.clock = Clock(lambda: (next(readings), time.now())[1], time.sleep)
    record(loop_over(source(time, lambda _: gap), time), tick=10, items=100_000)
    assert least < next(readings) / 100_000 < most


@settings(max_examples=25, deadline=None)
@given(items=st.integers(1000, 9000), tick=st.sampled_from([1e-4, 10]))
def test_an_epoch_that_ends_within_a_stride_has_all_of_its_items(items, tick):
    time = FakeTime()
    timeline = record(loop_over(source(time, lambda _: QUICK, items), time), tick=tick, epochs=3)
    assert timeline.epoch_ends[:, columns.ITEMS].tolist() == [items, 2 * items, 3 * items]
    assert 3 * items * QUICK <= timeline.marks[-1, columns.WAITED] <= timeline.seconds + 1e-9


@settings(max_examples=25, deadline=None)
@given(items=st.integers(1000, 9000))
def test_no_item_is_taken_beyond_those_that_were_asked_for(items):
    time, taken = FakeTime(), []
    timeline = record(loop_over(source(time, lambda _: QUICK, None, taken), time), items=items)
    assert timeline.items == len(taken) == items


@settings(max_examples=40, deadline=None)
@given(place=st.integers(1, 8999), seconds=st.sampled_from([3e-5, 0.002, 5.0]))
def test_a_long_wait_keeps_its_length_wherever_it_falls(place, seconds):
    time = FakeTime()
    make = source(time, lambda number: seconds if number == place else QUICK, 9000)
    marks = record(loop_over(make, time), tick=10, epochs=1).marks
    longest = marks[marks[:, columns.WAIT].argmax()]
    assert longest[columns.WAIT] == pytest.approx(seconds, abs=1e-6)
    assert abs(longest[columns.ITEMS] - 1 - place) < 16


@pytest.mark.parametrize("buffered", range(8000, 8016))
def test_a_buffer_that_runs_out_is_not_one_long_wait(buffered):
    time = FakeTime()
    make = source(time, lambda number: QUICK if number < buffered else 0.01)
    timeline = record(loop_over(make, time), tick=10, items=buffered + 100)
    assert timeline.marks[:, columns.WAIT].max() == pytest.approx(0.01, rel=1e-3)
    assert timeline.seconds == pytest.approx(1.0, rel=2e-3)


def test_percentiles_are_of_items_that_were_timed_singly():
    time = FakeTime()
    make = source(time, lambda number: 2e-6 if number % 10 == 0 else QUICK)
    waits = record(loop_over(make, time), tick=10, items=60_000).waits
    lengths, weights = waits[:, columns.LENGTH], waits[:, columns.WEIGHT]
    is_slow = np.isclose(lengths, 2e-6, atol=3e-8, rtol=0)
    assert (is_slow | np.isclose(lengths, QUICK, atol=3e-8, rtol=0)).all()
    assert weights[is_slow].sum() / weights.sum() == pytest.approx(0.1, abs=0.04)
    assert weights.sum() == pytest.approx(60_000, rel=0.35)


def test_a_slow_phase_has_its_true_share_of_the_waits(monkeypatch):
    monkeypatch.setattr(timing_loop, "SIZING_SHARE", 1e-9)
    time = FakeTime()
    make = source(time, lambda number: 150e-6 if number % 50_200 >= 50_000 else QUICK)
    waits = record(loop_over(make, time), tick=0.01, items=502_000).waits
    lengths, weights = waits[:, columns.LENGTH], waits[:, columns.WEIGHT]
    assert weights[lengths > 1e-4].sum() / weights.sum() == pytest.approx(200 / 50_200, rel=0.4)


@pytest.mark.parametrize("is_declared", [True, False])
def test_the_time_that_an_epoch_of_known_length_takes_to_end_is_its_restart(is_declared):
    time = FakeTime()

    def make():
        yield from source(time, lambda _: QUICK, 9003)()
        time.sleep(0.005)

    layout = Layout(epoch_items=9003 if is_declared else None)
    timeline = record(loop_over(make, time, layout=layout), tick=10, epochs=4)
    restarts = timeline.restart_waits_seconds[not is_declared :]
    assert restarts == pytest.approx([0.005] * (2 + is_declared), rel=0.01)
