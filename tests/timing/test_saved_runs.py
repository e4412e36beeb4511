"""What is said of two saved runs, beside their speed-up."""

from dataclasses import replace

import pytest

import feedrate
from feedrate.model.result import Estimate, Result, WatchedLoop
from feedrate.model.run import Run

LOOP = WatchedLoop(kind="", where=None, pid=1, rank=None, items=80, epochs=2, restart_share=0.5)


def watched(counts_restarts):
    loop = replace(LOOP, counts_restarts=counts_restarts)
    result = Result(name="a", settings={}, status="ok", rate=Estimate(100, 99, 101), loop=loop)
    return Run(command=["feedrate", "watch"], started="", machine=None, results=[result])


@pytest.mark.parametrize("counted_before", [True, False])
def test_a_watched_rate_without_restarts_is_not_silently_set_against_one_with_them(counted_before):
    (comparison,) = feedrate.compare(watched(counted_before), watched(True)).comparisons
    codes = [each.code for each in comparison.warnings]
    assert ("other-restarts" in codes) != counted_before
