"""The profile task: run a pipeline at the case's pace, and look inside it."""

from __future__ import annotations

import contextlib
import importlib.util
import math
import os
import time
from dataclasses import dataclass, replace
from typing import Any

from ..case import Build, Case
from ..loaders.loader import Loader, loader_for
from ..loaders.pipeline import tunables
from ..profile import Profile
from ..spans import Activity
from ..timeline.consumer import LOADER, Consumer
from ..trial.sources import NamedSource
from ..user_code import is_users_file, made_at, where
from ..workload import Workload
from . import trace_task
from .footprint import Footprint, growth_per_record
from .profile_builder import to_profile
from .profiler import Profiler
from .state import COUNTING, OFF, STARTING, TIMING

# Of the task's time: for counting calls, which also serves as warm-up.
_COUNTING_SHARE = 0.12
_FEWEST_TIMED_ITEMS = 3
_CUT = "Items came too fast to keep them all, so only the first are shown."


@dataclass(frozen=True)
class ProfileTask:
    """Look inside the pipeline for about this long, at the case's pace."""

    seconds: float
    # Also record when each thing happened, for a Chrome trace.
    activity: bool = False

    def perform(self, case: Case, build: Build) -> Profile:
        built: list[Workload] = []

        def noting(case: Case) -> Workload:
            built.append(build(case))
            return built[-1]

        return _with_tunables(profile(case, self, noting), built[0])


@dataclass(frozen=True)
class TraceTask:
    """Record when each thing happens, for about this long."""

    seconds: float

    def perform(self, case: Case, build: Build) -> Activity | None:
        return profile(case, ProfileTask(self.seconds, activity=True), build).activity


@dataclass(frozen=True)
class DescribeTask:
    """Give the pipeline's tunables, as a profile, without running it."""

    def perform(self, case: Case, build: Build) -> Profile:
        workload = build(case)
        return _with_tunables(Profile(workload.kind, seconds=0.0, items=0, records=0), workload)


def _with_tunables(found: Profile, workload: Workload) -> Profile:
    if workload.pipeline is None:
        return found
    risks = loader_for(workload.pipeline).risks(workload.pipeline)
    return replace(found, tunables=tunables(workload.pipeline), risks=risks, passed=workload.passed)


def profile(case: Case, task: ProfileTask, build: Build) -> Profile:
    with contextlib.ExitStack() as stack:
        profiler = Profiler(_own_paths(case), task.activity, whole_process=True)
        stack.callback(profiler.close)
        # Pools that the user's code starts now are traced from their first task.
        profiler.switch(STARTING)
        profiler.enter(LOADER, counting=False)
        try:
            workload = build(case)
        finally:
            profiler.leave()
        loader = loader_for(workload.pipeline)
        if task.activity and (events := loader.own_events()):
            return trace_task.trace(workload, case, task.seconds, events)
        found = _by_library(loader, workload.pipeline, task.seconds)
        return found or _by_profiler(profiler, workload, case, task)


def _own_paths(case: Case) -> list[str]:
    """The source's code is the user's, also where it is installed as a package."""
    source = case.source
    if not isinstance(source, NamedSource):
        return []
    if source.is_file:
        return [source.location]
    package = source.location.partition(".")[0]
    if package == "feedrate":  # a built-in sample
        package = source.location
    with contextlib.suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(package):
            folders = [folder + os.sep for folder in spec.submodule_search_locations or ()]
            return folders or [spec.origin or package]
    return []


def _by_library(loader: Loader, pipeline: Any, seconds: float) -> Profile | None:
    """A library that runs outside Python knows its stages, but not its process's memory."""
    if type(loader).profile is Loader.profile:
        return None
    # Its own analysis of a trace also takes memory, so growth is left to it.
    footprint = Footprint(lambda: 0, math.inf)
    with footprint:
        found = loader.profile(pipeline, seconds)
    return found and replace(
        found,
        private_bytes=found.private_bytes or footprint.private_bytes,
        blind_spots=[*found.blind_spots, *footprint.blind_spots],
    )


def _by_profiler(profiler: Profiler, workload: Workload, case: Case, task: ProfileTask) -> Profile:
    consumer = Consumer(workload, profiler, case.step_seconds)
    footprint = Footprint(lambda: consumer.records, task.seconds)
    with contextlib.closing(consumer):
        consumer.begin()
        with footprint:
            # A stream that cannot start again may have no items to spare.
            if workload.restartable:
                profiler.switch(COUNTING)
                began = time.perf_counter()
                consumer.run(task.seconds * _COUNTING_SHARE, 1)
                # A worker's first whole batch may be the second to arrive.
                if consumer.items < 2 and time.perf_counter() - began < task.seconds:
                    consumer.run(0.0, 1)
            profiler.switch(TIMING)
            seconds = task.seconds * (1 - _COUNTING_SHARE)
            consumer.run(seconds, _FEWEST_TIMED_ITEMS, keep_spans=task.activity)
            profiler.switch(OFF)
        found = to_profile(profiler.collect(LOADER), workload.kind)
    growth = growth_per_record(footprint.readings)
    if growth is None or (found.workers_restart and found.growth_bytes_per_record):
        growth = found.growth_bytes_per_record
    activity = None
    if task.activity:
        seen = found.activity or Activity()
        activity = Activity(
            consumer.spans + seen.spans,
            seen.counters + footprint.counters(),
            notes=[*seen.notes, _CUT] if consumer.is_full else seen.notes,
        )
    return replace(
        found,
        made_at=made_at(workload.pipeline) or found.made_at or _defined_at(workload.pipeline),
        item_bytes=consumer.item_bytes,
        item_arrays=consumer.item_arrays,
        workers_restart=found.workers_restart and not workload.layout.endless,
        private_bytes=footprint.private_bytes,
        growth_bytes_per_record=growth,
        blind_spots=[*found.blind_spots, *footprint.blind_spots],
        activity=activity,
    )


def _defined_at(pipeline: Any) -> str | None:
    """Where a generator, or an iterable's `__iter__`, is written."""
    method = getattr(type(pipeline), "__iter__", None)
    code = getattr(pipeline, "gi_code", None) or getattr(method, "__code__", None)
    return where(code, None) if code and is_users_file(code.co_filename) else None
