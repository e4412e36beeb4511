import itertools
import math

import pytest

from feedrate.agent.case import Case
from feedrate.agent.loaders import pipeline
from feedrate.agent.timeline.marks import Length
from feedrate.agent.trial.sources import LiveSource
from feedrate.runners.inline import InlineRunner
from feedrate.timing.goal import Goal
from feedrate.timing.observer import Observer
from feedrate.timing.sweep import Sweep
from tests.measuring.fakes import FakeTime


@pytest.mark.parametrize(("seconds", "trials"), [(-1, 2), (math.inf, 5)])
def test_past_its_deadline_a_sweep_runs_only_what_an_interval_needs(seconds, trials):
    time = FakeTime()

    def make():
        return map(time.sleep, itertools.repeat(0.01))

    runner = InlineRunner(lambda case: pipeline.build(make, {}, case), time.clock)
    sweep = Sweep([Case("a", LiveSource(None))], Goal(20, Length(items=50)), runner, Observer())
    sweep.run(seconds)
    assert len(sweep.results()[0].trials) == trials
