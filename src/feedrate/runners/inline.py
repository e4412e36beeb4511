"""Run trials in this process, for a live pipeline that cannot be sent to another."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

from feedrate.agent.case import ALLOCATORS, Case
from feedrate.agent.errors import UsageError
from feedrate.agent.messages import Ready
from feedrate.agent.timeline.emulated_step import Clock
from feedrate.agent.timeline.marks import Chunk, Go
from feedrate.agent.timeline.timing_loop import TimingLoop
from feedrate.agent.trial import process_facts
from feedrate.agent.trial.lifecycle import failure, perform
from feedrate.agent.workload import Workload
from feedrate.runners.resources import ResourceMeter, Usage
from feedrate.runners.runner import OutOfTimeError, exception_for


class InlineRunner:
    def __init__(self, build: Callable[[Case], Workload], clock: Clock | None = None) -> None:
        """Resources are counted on the real clock, so with another they are not counted."""
        self._build = build
        self._clock = clock

    @contextlib.contextmanager
    def start(self, case: Case, allowance_seconds: float) -> Iterator["_InlineTrial"]:
        if case.settings.get("allocator") in ALLOCATORS and not self._clock:
            raise UsageError(
                "An allocator needs a source that can be sent to another process, and this one "
                "cannot. Pass a function that builds it."
            )
        meter = None if self._clock else ResourceMeter(os.getpid())
        trial = _InlineTrial(self._build, case, allowance_seconds, self._clock or Clock(), meter)
        with _reading(meter), contextlib.closing(trial):
            yield trial


class _InlineTrial:
    def __init__(
        self,
        build: Callable[[Case], Workload],
        case: Case,
        allowance_seconds: float,
        clock: Clock,
        meter: ResourceMeter | None,
    ) -> None:
        self.usage = meter.usage if meter else Usage()
        self._build = build
        self._case = case
        self._allowance_seconds = allowance_seconds
        self._clock = clock
        self._began = clock.now()
        self._loop: TimingLoop | None = None
        self._pausing = False

    @property
    def spent_seconds(self) -> float:
        return self._clock.now() - self._began

    def prepare(self) -> Ready:
        with _as_a_trial_fails():
            workload = self._build(self._case)
        self._loop = TimingLoop(workload, self._case.step_seconds, self._clock)
        return process_facts.ready(workload, self.spent_seconds)

    def answer(self) -> Any:
        with _as_a_trial_fails():
            return perform(self._case, self._build)

    def run(self, order: Go) -> Iterator[Chunk]:
        assert self._loop is not None
        self._pausing = False
        chunks = self._loop.run(order)
        while not self._pausing:
            if self.spent_seconds > self._allowance_seconds:
                raise OutOfTimeError(0.0, "")
            with _as_a_trial_fails():
                chunk = next(chunks)
            yield chunk
            self._pausing |= chunk.last

    def pause(self) -> None:
        self._pausing = True

    def close(self) -> None:
        if self._loop:
            with _as_a_trial_fails():
                self._loop.close()


@contextlib.contextmanager
def _as_a_trial_fails() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise exception_for(failure(error)) from error


@contextlib.contextmanager
def _reading(meter: ResourceMeter | None) -> Iterator[None]:
    stop = threading.Event()

    def read() -> None:
        while meter and not stop.wait(meter.due_in_seconds):
            meter.read_if_due()

    thread = threading.Thread(target=read, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
