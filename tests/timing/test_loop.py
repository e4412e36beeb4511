"""The timing loop's arithmetic, and the bounds on its memory."""

import dataclasses
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedrate.agent.case import Case
from feedrate.agent.loaders import pipeline
from feedrate.agent.timeline.marks import Go, Length
from feedrate.agent.timeline.timing_loop import TimingLoop
from feedrate.agent.trial.sources import LiveSource
from feedrate.timing import timeline as columns
from feedrate.timing.timeline import Timeline
from tests.timing.fakes import FakeTime


def loop_over(make, time, step=None, **changes):
    workload = pipeline.build(make, {}, Case("", LiveSource(None)))
    return TimingLoop(dataclasses.replace(workload, **changes), step, time.clock)


def record(loop, timeline=None, tick=0.1, **length):
    timeline = timeline or Timeline()
    for chunk in loop.run(Go(Length(**length), tick)):
        timeline.add(chunk)
    return timeline


def replay(time, epoch):
    def make():
        for gap, records in epoch:
            time.sleep(gap)
            yield np.empty(records)

    return make


@given(
    epoch=st.lists(st.tuples(st.floats(0, 0.2), st.integers(0, 9)), min_size=1, max_size=30),
    epochs=st.integers(1, 4),
    step=st.sampled_from([None, 0.01]),
    tick=st.sampled_from([0.001, 0.1, 10]),
)
def test_every_item_record_and_second_is_counted_once(epoch, epochs, step, tick):
    time = FakeTime()
    timeline = record(loop_over(replay(time, epoch), time, step), tick=tick, epochs=epochs)
    gaps, records = (np.tile(column, epochs) for column in np.array(epoch).T)
    steps = (step or 0) * np.arange(len(gaps))
    marks = timeline.marks
    assert marks[:, columns.ITEMS].tolist() == list(range(1, len(gaps) + 1))
    assert marks[:, columns.RECORDS].tolist() == np.cumsum(records).tolist()
    assert marks[:, columns.EPOCHS].tolist() == np.repeat(range(epochs), len(epoch)).tolist()
    assert marks[:, columns.SECONDS] == pytest.approx(np.cumsum(gaps) + steps, abs=1e-4)
    assert marks[:, columns.WAITED] == pytest.approx(np.cumsum(gaps), abs=1e-4)
    ends = timeline.epoch_ends[:, columns.ITEMS].tolist()
    assert ends == [len(epoch) * number for number in range(1, epochs + 1)]
    assert timeline.restart_waits_seconds == pytest.approx([epoch[0][0]] * (epochs - 1), abs=1e-5)
    assert len(timeline.waits) == epochs * (len(epoch) - 1)


def test_a_paused_loop_resumes_without_counting_the_pause():
    time = FakeTime()
    loop = loop_over(replay(time, [(0.01, 1)] * 100), time)
    timeline = record(loop, items=10)
    time.sleep(60)
    record(loop, timeline, items=10)
    assert (timeline.items, timeline.seconds) == (20, pytest.approx(0.2, abs=1e-4))


def test_work_before_an_epoch_is_off_the_clock():
    time = FakeTime()
    loop = loop_over(replay(time, [(0.01, 1)] * 10), time, before_epoch=lambda: time.sleep(5))
    timeline = record(loop, epochs=3)
    assert timeline.seconds == pytest.approx(0.3, abs=1e-4)
    assert timeline.restart_waits_seconds == pytest.approx([0.01, 0.01], abs=1e-4)


def test_a_long_fast_run_stays_bounded_and_keeps_its_one_stall():
    time = FakeTime()

    def make():
        for number in itertools.count():
            time.sleep(0.02 if number == 123_456 else 1e-5)
            yield number

    timeline = record(loop_over(make, time), tick=0.01, items=400_000)
    assert timeline.items == 400_000
    assert len(timeline.marks) <= columns.MOST_MARKS
    assert len(timeline.waits) <= columns.MOST_WAITS
    assert timeline.marks[:, columns.WAIT].max() == pytest.approx(0.02, rel=1e-3)
    assert timeline.waits[:, columns.WEIGHT].sum() == pytest.approx(400_000, rel=0.05)


@pytest.mark.parametrize("place", [1000, 1023, 1024, 19_999])
def test_the_longest_wait_is_kept_though_it_is_far_shorter_than_a_cell(place):
    time = FakeTime()
    epoch = [(3e-5 if number == place else 1e-5, 1) for number in range(20_000)]
    timeline = record(loop_over(replay(time, epoch), time), tick=10, epochs=1)
    assert len(timeline.marks) < 200
    assert timeline.marks[timeline.marks[:, columns.WAIT].argmax(), columns.ITEMS] == place + 1
