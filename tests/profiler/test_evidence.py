"""The arithmetic, on figures that are made up."""

import pytest

from feedrate.agent.profiler.call_tracer import buffered
from feedrate.agent.profiler.footprint import Reading, growth_per_record
from feedrate.agent.profiler.profile_builder import to_profile
from feedrate.agent.profiler.stage import Stage
from feedrate.agent.profiler.tally import Tally

READ, DECODE = Stage("read", "read", 10), Stage("decode", "transform", 20)


def tally_of(group, **facts):
    tally = Tally()
    tally.facts = {"kernel": True, "cpu_clocks": True} | facts
    tally.add(("window",), {"seconds": 10, "items": 10, "records": 100})
    tally.add(("group", group), {"seconds": 10, "cpu": 4, "core": 1})
    for stage, where, figures in [
        (READ, "a.py:1", {"blocked": 6, "run": 0.25, "ready": 1}),
        (READ, "a.py:2", {"waiting": 4}),
        (DECODE, "a.py:3", {"run": 0.75, "held": 0.6, "ready": 1}),
    ]:
        tally.add(("site", group, stage, where, "f"), figures)
        tally.add(("group", group), figures)
    return tally


def test_samples_only_divide_the_kernels_totals():
    read, decode = to_profile(tally_of("pool").export(), "iterable").stages
    assert (read.cpu_seconds, decode.cpu_seconds) == pytest.approx((0.01, 0.03))
    assert (read.core_wait_seconds, decode.core_wait_seconds) == pytest.approx((0.005, 0.005))
    assert read.blocked_seconds == pytest.approx(0.03)
    assert decode.gil_share == pytest.approx(0.8)
    assert [(line.where, line.share) for line in read.lines] == [("a.py:1", 1)]


def test_work_that_workers_did_ahead_is_not_billed_to_the_records_that_arrived():
    tally = tally_of("worker/main", workers=1)
    tally.add(("batches",), {"made": 20, "received": 10, "seconds": 8, "seconds_in_window": 8})
    assert to_profile(tally.export(), "DataLoader").stages[1].cpu_seconds == pytest.approx(0.015)


def test_a_wait_for_a_producer_that_was_not_seen_is_blocked_and_named():
    found = to_profile(tally_of("consumer").export(), "iterable")
    assert found.stages[0].blocked_seconds == pytest.approx(0.05)
    assert "already running" in found.blind_spots[0]


def test_what_the_system_does_not_tell_is_none():
    found = to_profile(tally_of("pool", kernel=False).export(), "iterable")
    decode = found.stages[1]
    assert decode.core_wait_seconds is decode.gil_wait_seconds is decode.gil_share is None
    assert found.runnable_threads is None
    assert found.blind_spots


@pytest.mark.parametrize(
    ("first", "later", "expected"),
    [
        ({1: 500}, [{1: 1}, {1: 1}], 500),
        ({1: 500}, [{}, {}], 500),
        ({1: 64}, [{1: 64}, {1: 64}], 0),
        ({1: 900, 2: 1}, [{2: 1}, {2: 1}], 0),
    ],
    ids=["buffer", "block", "batch", "set-up"],
)
def test_only_a_stage_that_fills_up_once_has_a_buffer(first, later, expected):
    assert buffered(first, later) == expected


@pytest.mark.parametrize(
    ("megabytes", "expected"),
    [
        (lambda step: 100 + 2 * step, 2e6 / 100),
        (lambda step: 100 + 20 * min(step, 4), 0),
        (lambda step: 100 + 50 * (step % 3), 0),
    ],
    ids=["leak", "warm-up", "passing buffers"],
)
def test_only_memory_that_keeps_growing_is_growth(megabytes, expected):
    readings = [
        Reading(step, 100 * step, frozenset([1]), megabytes(step) * 10**6, 0) for step in range(13)
    ]
    assert growth_per_record(readings) == expected


def test_a_tally_stays_bounded():
    tally = Tally()
    for number in range(50_000):
        tally.add(("site", number), {"run": 1})
        tally.offer("seconds", number)
        tally.span("name", [number])
    assert max(len(tally.sums), len(tally.values["seconds"]), len(tally.spans)) <= 40_000
    assert max(tally.values["seconds"]) > 40_000
