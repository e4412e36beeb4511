"""The profiler as a pipeline's consumer uses it, and the patches that it puts in a process.

Those follow the threads and processes that a loader starts, and tell of each library's stages.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import multiprocessing
import operator
import os
import re
import runpy
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from multiprocessing.process import BaseProcess
from threading import get_ident
from typing import Any, TypeVar

from ..loaders.libraries import LOADERS
from ..loaders.loader import loader_of_library
from ..patches import Patches
from . import call_tracer, library_warnings, stacks
from .kernel import kernel, read_clocks
from .profiler_thread import PATIENCE_SECONDS, Mailbox, ProfilerThread
from .state import CONSUMER, COUNTING, HAS_CPU_CLOCKS, MAIN, OFF, STARTING, STATE, TIMING, Member
from .tally import Tally

T = TypeVar("T")

_patches = Patches()
# Each worker process that has been started, with its loader.
_children: weakref.WeakKeyDictionary[Any, str | None] = weakref.WeakKeyDictionary()


class Profiler:
    def __init__(
        self,
        own: Iterable[str] = (),
        activity: bool = False,
        whole_process: bool = False,
        is_gentle: bool = False,
    ) -> None:
        """`own` are paths of the user's that lie among installed packages.

        `activity` also keeps spans. `whole_process` says that the process does nothing but run
        the pipeline, so that its libraries' threads are the pipeline's too, and their warnings
        are noted. `is_gentle` takes samples far less often, to spare a job that is running.
        """
        self._delivered: dict[tuple[str | None, int], list[int]] = {}
        with contextlib.suppress(Exception):
            if STATE.worker_of is None:
                STATE.own, STATE.activity = tuple(own), activity
                STATE.whole_process, STATE.is_gentle = whole_process, is_gentle
                STATE.notes_warnings = whole_process
                _install()

    def enter(self, loader: str, counting: bool = True) -> None:
        """Without `counting`, the calling thread is not traced, as while it builds the loader."""
        try:
            member = STATE.members.get(get_ident())
            if member is None:
                if not STATE.installed:
                    return
                _forget_ended_consumers()
                member = STATE.members[get_ident()] = Member(loader, CONSUMER, None)
            member.depth += 1
            if member.depth == 1:
                member.loader, member.entered_at = loader, time.perf_counter()
                member.is_counted = counting
                if counting and STATE.mode in (STARTING, COUNTING):
                    call_tracer.attach(member)
                member.boundary = sys._getframe(1)
        except Exception:
            pass

    def leave(self, items: int = 0, records: int = 0) -> None:
        member = STATE.members.get(get_ident())
        if member is None or not member.depth:
            return
        member.depth -= 1
        if not member.depth:
            member.boundary = None
            if member.tracer and sys.gettrace():
                member.tracer.detach()
            if items and STATE.mode:
                self.delivered(member.loader, items, records)

    def delivered(self, loader: str | None, items: int, records: int) -> None:
        """For a caller that counts an item's records only after `leave`."""
        counts = self._delivered.setdefault((loader, STATE.mode), [0, 0])
        counts[0] += items
        counts[1] += records

    def switch(self, mode: int) -> None:
        with contextlib.suppress(Exception):
            if STATE.worker_of is None and STATE.installed:
                if STATE.mailbox:
                    STATE.mailbox.set(mode, time.perf_counter())
                _own_thread().switch(mode)

    def collect(self, loader: str) -> dict[str, Any]:
        """After a window, this waits until the workers have reported on it: some 30 ms."""
        total = Tally()
        with contextlib.suppress(Exception):
            deadline = time.perf_counter() + PATIENCE_SECONDS
            while STATE.mode == OFF and STATE.mailbox and STATE.mailbox.is_awaited():
                if time.perf_counter() > deadline:
                    break
                time.sleep(0.005)
            own_thread = _own_thread()
            with own_thread.locked():
                own_thread.drain()
                for each in (None, loader):
                    total.merge(own_thread.tallies[each].export())
        for name, mode in (("window", TIMING), ("counted", COUNTING)):
            items, records = self._delivered.get((loader, mode), (0, 0))
            total.add((name,), {"items": items, "records": records})
        total.fact("kernel", kernel() is not None)
        total.fact("cpu_clocks", HAS_CPU_CLOCKS)
        return total.export()

    def close(self) -> None:
        with contextlib.suppress(Exception):
            if STATE.worker_of is not None:
                return
            _uninstall()
            if STATE.mailbox:
                STATE.mailbox.set(OFF, time.perf_counter())
            if STATE.thread:
                STATE.thread.end()
            if STATE.mailbox:
                STATE.mailbox.remove()
            if STATE.owes_collection:
                gc.enable()
            STATE.reset()


def _own_thread() -> ProfilerThread:
    if STATE.thread is None:
        STATE.thread = ProfilerThread()
        STATE.thread.start()
    own_thread: ProfilerThread = STATE.thread
    return own_thread


def _forget_ended_consumers() -> None:
    for ident, member in list(STATE.members.items()):
        if member.cpu_seconds() is None:
            STATE.members.pop(ident, None)


def _install() -> None:
    if STATE.notes_warnings:
        library_warnings.listen(_patches)
    if STATE.installed:
        return
    STATE.installed = True
    _prepare_for_forks()
    _patches.wrap(threading.Thread, "start", lambda start: _adopting(start, _thread_run))
    _patches.wrap(BaseProcess, "start", lambda start: _adopting(start, _process_run))
    _patches.when_imported("concurrent.futures.thread", _time_tasks)
    for package in LOADERS:
        _patches.when_imported(package, functools.partial(instrument_library, package))


def instrument_library(package: str, _module: object = None) -> None:
    """Once it has been imported. Doing so again changes nothing."""
    if STATE.installed:
        loader = loader_of_library(package)
        stacks.learn_library(package, loader.stages)
        loader.note_origins(_patches)
        if loader.stages.install:
            loader.stages.install(_patches)


def _uninstall() -> None:
    _patches.undo()
    stacks.forget()
    call_tracer.forget()
    STATE.announcing.clear()
    STATE.installed = False


@functools.cache
def _prepare_for_forks() -> None:
    os.register_at_fork(after_in_child=_start_afresh)


def _start_afresh() -> None:
    """A fork has none of its parent's threads, and must not keep what they had switched on."""
    if STATE.thread and (sampler := STATE.thread.sampler):
        sys.setswitchinterval(sampler.usual_interval)
    if STATE.owes_collection:
        gc.enable()
    if (member := STATE.working()) and member.tracer:
        member.tracer.detach()
    STATE.reset()


def _time_tasks(thread_pools: Any) -> None:
    def timed(run: Any) -> Any:
        def wrapper(*args: Any) -> Any:
            if STATE.mode == OFF:
                return run(*args)
            began = time.perf_counter()
            result = run(*args)
            if STATE.mode == TIMING and (member := STATE.working()):
                STATE.note(member.loader, "offer", "task_seconds", time.perf_counter() - began)
            return result

        return wrapper

    _patches.wrap(thread_pools._WorkItem, "run", timed)


def _adopting(start: Any, run_for: Any) -> Any:
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        if (member := STATE.working()) is None or "run" in vars(self):
            return start(self, *args, **kwargs)
        with contextlib.suppress(Exception):
            self.run = run_for(self, member)
        try:
            return start(self, *args, **kwargs)
        finally:
            if isinstance(self, BaseProcess):
                vars(self).pop("run", None)

    return wrapper


def _thread_run(thread: threading.Thread, parent: Member) -> Any:
    loader = parent.loader

    def run() -> None:
        del thread.run
        _work(thread.run, loader, re.sub(r"\d+", "", thread.name))

    return run


def _work(
    run: Any, loader: str | None, group: str, own_thread: ProfilerThread | None = None
) -> Any:
    member = None
    with contextlib.suppress(Exception):
        member = STATE.members[threading.get_ident()] = Member(loader, group, sys._getframe())
        if own_thread:
            own_thread.start()
        if not own_thread or STATE.is_ready:  # or its imports would be traced
            call_tracer.attach(member)
    try:
        return run()
    finally:
        with contextlib.suppress(Exception):
            if member:
                _retire(member, own_thread)


def on_loan(loader: str | None, group: str, function: Callable[..., T], *arguments: Any) -> T:
    """Call it for a loader, in a thread of a library's own that at other times runs the step."""
    if STATE.mode != TIMING or loader is None or get_ident() in STATE.members:
        return function(*arguments)
    member = Member(loader, group, sys._getframe())
    member.joined = read_clocks(member)
    STATE.members[get_ident()] = member
    try:
        return function(*arguments)
    finally:
        with contextlib.suppress(Exception):
            _retire(member, None)


def _retire(member: Member, own_thread: ProfilerThread | None) -> None:
    if member.tracer:
        member.tracer.detach()
        member.tracer.report()
    if own_thread:
        own_thread.end()
    elif STATE.thread and (window := STATE.thread.accounts):
        window.ended.append((member, read_clocks(member)))
    member.boundary = None
    STATE.members.pop(threading.get_ident(), None)


def _process_run(process: BaseProcess, parent: Member) -> WorkerRun:
    if STATE.mailbox is None:
        STATE.mailbox = Mailbox()
        STATE.mailbox.set(STATE.mode, time.perf_counter())
    # A worker started from a background thread was asked for when that thread was.
    asked_at = parent.entered_at
    alive = [each for each, loader in list(_children.items()) if loader == parent.loader]
    others = sum(map(_is_running, alive))
    _children[process] = parent.loader
    STATE.note(parent.loader, "most", ("workers",), {"processes": others + 1})
    STATE.note(parent.loader, "add", ("workers",), {"started": 1})
    inherited = STATE.own, STATE.activity, STATE.is_gentle, STATE.notes_warnings
    return WorkerRun(STATE.mailbox.folder, parent.loader, asked_at, *inherited)


def _is_running(process: Any) -> bool:
    try:
        return process.exitcode is None
    except ValueError:  # closed
        return False


class WorkerRun:
    """Stands in for a process's `run`, and takes the profiler along if the process is pickled."""

    def __init__(self, *settings: Any) -> None:
        self._settings = settings

    def __reduce__(self) -> Any:
        return operator.getitem, (_Boot(self._settings), "RUN")

    def __call__(self) -> Any:
        process = multiprocessing.current_process()
        vars(process).pop("run", None)
        try:
            folder, loader, asked_at, *inherited = self._settings
            STATE.own, STATE.activity, STATE.is_gentle, STATE.notes_warnings = inherited
            mailbox = Mailbox(folder)
            _install()
            STATE.reset()
            STATE.mailbox, STATE.worker_of = mailbox, loader
            STATE.asked_at, STATE.ready_at = asked_at, time.perf_counter()
            # A framework's worker goes on to unpickle and initialise, and says when it is done.
            target = getattr(getattr(process, "_target", None), "__module__", None) or ""
            STATE.is_ready = not target.startswith(tuple(STATE.announcing))
            STATE.thread = ProfilerThread()
        except Exception:
            return process.run()
        return _work(process.run, loader, MAIN, STATE.thread)


class _Boot:
    """Unpickled by the standard library alone, since the worker may not find this package."""

    def __init__(self, settings: Any) -> None:
        self._names = {"PACKAGE": str(__package__).rpartition(".")[0], "SETTINGS": settings}

    def __reduce__(self) -> Any:
        return runpy.run_path, (
            os.path.join(os.path.dirname(__file__), "worker_boot.py"),
            self._names,
        )
