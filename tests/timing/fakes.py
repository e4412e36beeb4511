"""The whole engine on a fake clock: the real loop, planning and statistics, and no waiting."""

from dataclasses import replace

from benchmarks.accuracy.schedules import scheduled
from feedrate.agent.case import Case
from feedrate.agent.loaders import pipeline
from feedrate.agent.timeline.emulated_step import Clock
from feedrate.agent.trial.sources import LiveSource
from feedrate.runners.inline import InlineRunner
from feedrate.timing.goal import Goal
from feedrate.timing.observer import Observer
from feedrate.timing.sweep import Sweep


class FakeTime:
    """Moves only by sleeping, and by a few nanoseconds at each reading, as a real clock does."""

    def __init__(self, oversleep=0.0):
        self.seconds = 1000.0
        self.oversleep = oversleep
        self.clock = Clock(self.now, self.sleep)

    def now(self):
        self.seconds += 1e-8
        return self.seconds

    def sleep(self, seconds):
        self.seconds += seconds + self.oversleep


def sweep(
    make,
    time,
    settings=({},),
    observer=None,
    budget=20.0,
    length=None,
    most_trials=50,
    layout=None,
    restartable=True,
    has_epochs_option=True,
    **case,
):
    def build(case):
        workload = pipeline.build(make, {}, case)
        restarts = restartable and workload.restartable
        return replace(workload, layout=layout or workload.layout, restartable=restarts)

    cases = [Case(str(each), LiveSource(None), each, **case) for each in settings]
    runner = InlineRunner(build, time.clock)
    goal = Goal(budget, length, most_trials=most_trials, has_epochs_option=has_epochs_option)
    running = Sweep(cases, goal, runner, observer or Observer())
    running.run()
    return running.results()


def measure(make, time, **options):
    return sweep(make, time, **options)[0]


def measure_schedule(schedule, noise=0.0, seed=0, **options):
    time = FakeTime()
    seeds = iter(range(seed * 1000, seed * 1000 + 1000))

    def make():
        return scheduled(schedule, noise=noise, seed=next(seeds), now=time.now, sleep=time.sleep)

    return measure(make, time, **options)


def codes(result):
    return [warning.code for warning in result.warnings]
