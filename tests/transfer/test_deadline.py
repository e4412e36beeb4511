import itertools
import math

import pytest

from feedrate.executors.inline import InlineExecutor
from feedrate.experiments.observer import Observer
from feedrate.experiments.repeat import Goal
from feedrate.experiments.sweep import Sweep
from feedrate.model.case import Case, LiveSource
from feedrate.model.messages import Length
from feedrate.workloads import pipeline
from tests.measuring.fakes import FakeTime


@pytest.mark.parametrize(("seconds", "trials"), [(-1, 2), (math.inf, 5)])
def test_past_its_deadline_a_sweep_runs_only_what_an_interval_needs(seconds, trials):
    time = FakeTime()

    def make():
        return map(time.sleep, itertools.repeat(0.01))

    executor = InlineExecutor(lambda case: pipeline.build(make, {}, case), time.clock)
    sweep = Sweep([Case("a", LiveSource(None))], Goal(20, Length(items=50)), executor, Observer())
    sweep.run(seconds)
    assert len(sweep.results()[0].trials) == trials
