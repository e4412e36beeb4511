"""The whole engine on a fake clock: the real loop, planning and statistics, and no waiting."""

from dataclasses import replace

from benchmarks.accuracy.schedules import scheduled
from feedrate.executors.inline import InlineExecutor
from feedrate.experiments.observer import Observer
from feedrate.experiments.repeat import Goal
from feedrate.experiments.sweep import Sweep
from feedrate.model.case import Case, LiveSource
from feedrate.trial.pace import Clock
from feedrate.workloads import pipeline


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
    **case,
):
    def build(case):
        workload = pipeline.build(make, {}, case)
        restarts = restartable and workload.restartable
        return replace(workload, layout=layout or workload.layout, restartable=restarts)

    cases = [Case(str(each), LiveSource(None), each, **case) for each in settings]
    executor = InlineExecutor(build, time.clock)
    running = Sweep(
        cases, Goal(budget, length, most_trials=most_trials), executor, observer or Observer()
    )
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
