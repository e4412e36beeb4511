"""A training job on a fake clock, which is watched through real rings and obeys the real orders.

A loader makes each item as it is asked for, in a quarter of the time with several `threads`. So
what the job loses, and what a fix gains it, follow from its figures.
"""

import itertools
import random
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from feedrate.agent.experiment import orders
from feedrate.agent.loaders import pipeline
from feedrate.agent.timeline.ring import Ring
from feedrate.agent.timeline.watched_loop import Lane, Loop
from feedrate.jobs.held_job import HeldJob, JobEndedError
from feedrate.jobs.track import Facts, Track
from feedrate.runners.inline import InlineRunner
from feedrate.runners.resources import Usage
from tests.diagnosis.made_up import BATCH, profile, stage, tunable
from tests.diagnosis.test_investigation import Profiled

PID = 1


@dataclass(eq=False, kw_only=True)
class Loader:
    read_seconds: float
    # Of the step after the job's item with this number.
    step: Callable[[int], float]
    items: int = 100_000
    restart_seconds: float = 0.0
    # What the hook says of it.
    evaluating: bool = False
    trains: bool = False
    # The step only queues its work, and the loop waits for the device at this interval.
    sync_steps: int = 0
    # The most items that its queue can hold.
    room_items: int = 2000
    threads: int = 1
    adopted_threads: int | None = None
    queued: int = 0
    given: int = 0
    track: Track | None = None

    def wait_seconds(self, threads):
        return self.read_seconds / (4 if threads > 1 else 1)


class SimulatedJob:
    """What `DiagnosedJob` needs of a `WatchedJob`."""

    interrupted = lacks_its_named_loader = False

    def __init__(self, time, passes, steps=100_000, noise=0.0, seed=0):
        """`passes` gives the loader of each, or a number of seconds that the script takes."""
        self.time, self.began = time, time.now()
        self.steps, self.was_stopped, self.is_timed = 0, False, True
        self.loaders, self.place, self.blocks = {}, None, []
        # Called in place of the wait for an item, and with each step's time.
        self.wait, self.stepped = None, None
        meters = SimpleNamespace(usage=lambda pid: Usage(), read_counters=tuple)
        self.follower = SimpleNamespace(
            tracks=[], read=self._read, read_if_due=self._read, meters=meters
        )
        self._most_steps, self._lane, self._busy_until = steps, Lane(), 0.0
        self._noise, self._random = noise, random.Random(seed)
        self._loops, self._has_ended = {}, False
        self._script = self._run(passes)

    def advance(self):
        """To the next place at which it could wait for orders."""
        self.place = next(self._script, None)
        self._has_ended = self.place is None
        if self._has_ended:
            for loader in self.loaders.values():
                self._publish(loader, ended_at=self.time.now())
        return not self._has_ended

    def spend(self, seconds):
        self.time.sleep(seconds * self._random.lognormvariate(0, self._noise))

    def pause(self):
        until = self.time.now() + 0.2
        while self.time.now() < until and not self._has_ended and self.advance():
            pass

    def exit_code(self):
        return 0 if self._has_ended else None

    def notes(self):
        return []

    def release(self, stop):
        self.was_stopped, self.is_timed = stop, False
        self._has_ended |= stop

    def _read(self):
        for track in self.follower.tracks:
            track.read()

    def _publish(self, loader, **facts):
        loader.track.facts = Facts(**vars(loader.track.facts) | facts)

    def _loop_of(self, loader):
        if loader not in self._loops:
            ring, name = Ring.create(None), str(len(self.loaders) + 1)
            facts = Facts(
                kind="Loader",
                lines=(f"a.py:{name}",),
                pid=PID,
                began_at=self.time.now(),
                evaluating=loader.evaluating,
            )
            loader.track = Track(name, ring, facts)
            self._publish(loader, trained_at=self.time.now() if loader.trains else None)
            self.follower.tracks.append(loader.track)
            self.loaders[name], self._loops[loader] = loader, Loop(ring, self._lane)
        return self._loops[loader]

    def _run(self, passes):
        now = self.time.now
        for loader in passes:
            if not isinstance(loader, Loader):
                self.time.sleep(loader)
                continue
            loop, began = self._loop_of(loader), now()
            yield loader, "opening"
            if loader.adopted_threads not in (None, loader.threads):
                loader.threads = loader.adopted_threads
                self._publish(loader, adopted_at_item=loop.all_items)
            self.spend(loader.restart_seconds)
            loader.given = 0
            loop.open(began, now())
            for _ in range(loader.items):
                if self.steps == self._most_steps:
                    return
                asked = now()
                yield loader, "item"
                if not (self.wait and self.wait(loader)):
                    self.spend(loader.wait_seconds(loader.threads) * (not loader.queued))
                    loader.queued = max(loader.queued - 1, 0)
                loop.deliver(asked, now(), BATCH)
                self._publish(loader, first_item_seconds=loop.first_item_seconds)
                loader.given, self.steps = loader.given + 1, self.steps + 1
                self._step(loader)
            asked = now()
            yield loader, "end"
            loop.end(asked, now())

    def _step(self, loader):
        began, seconds = self.time.now(), loader.step(self.steps)
        if loader.sync_steps:
            self._busy_until = max(self._busy_until, began) + seconds
            seconds = 1e-5 if self.steps % loader.sync_steps else self._busy_until - began
        self.spend(seconds)
        if self.stepped:
            self.stepped(loader, self.time.now() - began)


class SimulatedHold(HeldJob):
    """In place of the sockets and the processes. It has one rank, and holds one loader."""

    def __init__(self, job, listener, loaders, check):
        self.waits, self._waiting_since = [], None
        self._job, self._check, self._pid, self._forks = job, check, PID, {}
        self._peers = {PID: {each: each for each in loaders}}
        self._loader, self._candidates = job.loaders[loaders[0].name], {}
        self._channels = {PID: SimpleNamespace(send=lambda order: setattr(self, "_order", order))}

    def hold(self, iteration_seconds):
        self._go_to("item")

    def release(self):
        self._end_wait()
        self._job.wait = self._job.stepped = None

    def rest(self, most_seconds):
        self._job.time.sleep(0.05)

    def memory_bytes(self):
        return 10**9

    def private_bytes(self, pids):
        return 0

    def end_forks(self, pids):
        pass

    def serve(self, track):
        loader, time = self._loader, self._job.time

        def make(threads=1):
            for start in range(0, BATCH * 12, BATCH):
                time.sleep(loader.wait_seconds(threads))
                yield np.arange(start, start + BATCH)

        reading = stage(blocked=loader.read_seconds / BATCH, cpu=1e-6)
        found = profile(reading, tunables=[tunable("waiting-threads", "threads", 1)])
        runner = Profiled(
            InlineRunner(lambda case: pipeline.build(make, {}, case), time.clock), found
        )
        runner.can_fork = True
        return runner

    def _advance(self):
        if not self._job.advance():
            raise JobEndedError
        self._check()

    def _go_to(self, place, at_the_start=False):
        while self._job.place != (self._loader, place) or (at_the_start and self._loader.given):
            self._advance()

    def _replies(self, pids):
        order, loader = self._order, self._loader
        if isinstance(order, orders.Seek):
            self._go_to(order.place, at_the_start=order.place == "item")
        elif isinstance(order, orders.Run):
            return [self._block(order)]
        elif isinstance(order, orders.Inspect):
            facts = orders.LoaderFacts({}, loader.items, 0, True, False, (), (), None)
            return [orders.Inspected({loader.track.name: facts}, None, 1)]
        elif isinstance(order, orders.Drop):
            del self._candidates[order.candidate]
        elif self._job.place[1] != "item":
            return [orders.BetweenEpochs()]
        elif isinstance(order, orders.Fill):
            wanted = min(order.steps, loader.items - loader.given)
            more = max(min(wanted, loader.room_items) - loader.queued, 0)
            self._job.spend(more * loader.read_seconds)
            loader.queued += more
            return [orders.Filled(loader.queued, "it is full" if loader.queued < wanted else None)]
        elif isinstance(order, orders.Start):
            threads = self._candidates[order.number] = order.settings.get("threads", 1)
            seconds = loader.restart_seconds + loader.wait_seconds(threads)
            self._job.spend(2 * seconds)
            return [orders.Done(restart_seconds=seconds)]
        elif order.is_final:
            loader.adopted_threads = order.settings["threads"]
        return [orders.Done()]

    def _block(self, order):
        job, own, waits, steps = self._job, self._loader, [], []
        threads = self._candidates.get(order.candidate, own.threads)

        def wait(loader):
            if loader is own:
                began, is_free = job.time.now(), order.kind == "ceiling" and own.queued
                job.spend(0.0 if is_free else own.wait_seconds(threads))
                is_replaced = order.kind == "own" and own.given + own.queued < own.items
                own.queued = max(own.queued - (not is_replaced), 0)
                waits.append(job.time.now() - began)
            return loader is own

        self._go_to("item")
        job.wait, job.stepped = wait, lambda loader, seconds: steps.append(seconds)
        count = None if order.steps is None else order.warm_up_steps + order.steps
        restart_seconds = own.restart_seconds * (order.kind != "ceiling" and count is None)
        job.time.sleep(restart_seconds * (order.kind == "candidate"))
        while len(steps) != count and job.place[1] == "item":
            self._advance()
        job.wait = job.stepped = None
        job.blocks.append(order)
        return orders.Block(
            step_seconds=steps[order.warm_up_steps :],
            wait_seconds=waits[order.warm_up_steps :],
            restart_seconds=restart_seconds,
            device_seconds=0.0,
            is_sound=count in (None, len(steps)),
            queued_items=own.queued,
            holds_the_end=own.queued > 0 and own.given + own.queued == own.items,
        )


def epochs(*loaders):
    return itertools.cycle(loaders)
