"""Sources whose true rate is fixed by a schedule, one for each way in which a benchmark lies.

The tests run the same schedules on a fake clock.
"""

import itertools
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np

BATCH = 8


@dataclass(frozen=True)
class Schedule:
    """`epoch(number)` gives each item's seconds and records. `rate` is worked out by hand."""

    epoch: Callable[[int], Iterable[tuple[float, int]]]
    rate: float
    length: int | None = None


def items(seconds: float, count: int | None = None) -> Iterable[tuple[float, int]]:
    item = (seconds, BATCH)
    return itertools.repeat(item) if count is None else [item] * count


def forever(*parts: Iterable[tuple[float, int]]) -> Iterator[tuple[float, int]]:
    return itertools.cycle(itertools.chain(*parts))


def shards(seconds: float, pause_seconds: float, gap_seconds: float = 0.005) -> Schedule:
    """Items for so long, and then a pause to fetch the next shard, for ever."""
    count = round(seconds / gap_seconds)
    shard = [*items(gap_seconds, count - 1), *items(pause_seconds + gap_seconds, 1)]
    return Schedule(lambda _: forever(shard), count * BATCH / (count * gap_seconds + pause_seconds))


chain = itertools.chain
SCHEDULES = {
    "constant": Schedule(lambda _: items(0.005), BATCH / 0.005),
    "slow-start": Schedule(lambda _: chain(items(0.03, 30), items(0.005)), BATCH / 0.005),
    "full-buffer": Schedule(
        lambda _: chain(items(0.3, 1), items(0, 1200), items(0.005)), BATCH / 0.005
    ),
    "row-groups": Schedule(lambda _: forever(items(0.4, 1), items(0, 149)), 150 * BATCH / 0.4),
    "bursts": Schedule(lambda _: forever(items(0.005, 1), items(0.035, 1)), 2 * BATCH / 0.04),
    "rare-stalls": Schedule(
        lambda _: forever(items(0.004, 199), items(0.504, 1)), 200 * BATCH / 1.3
    ),
    "shard-pauses": shards(10, 5),
    "short-last-batch": Schedule(lambda _: [*items(0.01, 3), (0.01, 1)], (3 * BATCH + 1) / 0.04),
    "epoch-restarts": Schedule(lambda _: [*items(0.32, 1), *items(0.02, 9)], 10 * BATCH / 0.5),
    "long-epoch": Schedule(
        lambda _: [*items(1.005, 1), *items(0.005, 2399)], 2400 * BATCH / 13, length=2400
    ),
    "cached-epochs": Schedule(lambda number: items(0.002 if number else 0.02, 60), BATCH / 0.002),
}


class Scheduled:
    """Delivers on a schedule. Deadlines are absolute, so late wake-ups do not add up.

    `noise` makes this process faster or slower by a log-normal factor of that spread, and each
    item's time vary by five times as much. Neither moves the typical rate.
    """

    def __init__(self, schedule, noise=0.0, seed=None, now=time.perf_counter, sleep=time.sleep):
        self.schedule, self.noise, self.now, self.sleep = schedule, noise, now, sleep
        self.random = random.Random(seed)
        self.slowness = self.random.lognormvariate(0, noise)
        self.epochs = 0
        self.due = None

    def __iter__(self):
        self.epochs += 1
        return self.deliver(self.schedule.epoch(self.epochs - 1))

    def deliver(self, epoch):
        # An epoch that follows another keeps its schedule; one that replaces another starts anew.
        due, self.due = self.due or self.now(), None
        for seconds, records in epoch:
            jitter = self.random.uniform(-1, 1) * min(1, 5 * self.noise * 3**0.5)
            due += seconds * self.slowness * (1 + jitter)
            if (early := due - self.now()) > 0:
                self.sleep(early)
            yield np.empty((records, 4), np.float32)
        self.due = due


class SizedScheduled(Scheduled):
    def __len__(self):
        return self.schedule.length


def scheduled(schedule, **options):
    return (SizedScheduled if schedule.length else Scheduled)(schedule, **options)


def source(trap, noise=0.0):
    return scheduled(SCHEDULES[trap], noise=noise)


def lazy_items():
    """Promises that cost nothing to hand over, kept at the constant schedule's rate."""
    batches = iter(source("constant"))
    while True:
        promise = Future()
        threading.Thread(target=lambda p=promise: p.set_result(next(batches))).start()
        yield promise


def slowing_down():
    """Has no true rate: each item takes a little longer than the last."""
    return Scheduled(Schedule(lambda _: ((0.002 + n * 1e-5, BATCH) for n in itertools.count()), 0))


def free():
    return itertools.repeat(0)
