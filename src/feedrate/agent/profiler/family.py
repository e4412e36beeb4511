"""Follow the threads and processes that a loader starts."""

from __future__ import annotations

import contextlib
import multiprocessing
import operator
import os
import re
import runpy
import sys
import threading
import time
import weakref
from multiprocessing.process import BaseProcess
from typing import Any

from .. import patches
from . import accounts, call_counts
from .mailbox import Mailbox
from .state import OFF, STATE, TIMING, Member
from .windows import Agent

_children: weakref.WeakKeyDictionary[Any, str | None] = weakref.WeakKeyDictionary()


def install() -> None:
    patches.wrap(threading.Thread, "start", lambda start: _adopting(start, _thread_run))
    patches.wrap(BaseProcess, "start", lambda start: _adopting(start, _process_run))


def time_tasks(thread_pools: Any) -> None:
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

    patches.wrap(thread_pools._WorkItem, "run", timed)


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


def _work(run: Any, loader: str | None, group: str, agent: Agent | None = None) -> Any:
    member = None
    with contextlib.suppress(Exception):
        member = STATE.members[threading.get_ident()] = Member(loader, group, sys._getframe())
        if agent:
            agent.start()
        if not agent or STATE.is_ready:  # or its imports would be traced
            call_counts.attach(member)
    try:
        return run()
    finally:
        with contextlib.suppress(Exception):
            if member:
                _retire(member, agent)


def _retire(member: Member, agent: Agent | None) -> None:
    if member.census:
        member.census.detach()
        member.census.report()
    if agent:
        agent.end()
    elif STATE.agent and (window := STATE.agent.accounts):
        window.ended.append((member, accounts.read(member)))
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
    settings = (STATE.mailbox.folder, parent.loader, asked_at, STATE.own, STATE.activity)
    return WorkerRun(*settings)


def _is_running(process: Any) -> bool:
    try:
        return process.exitcode is None
    except ValueError:  # closed
        return False


class WorkerRun:
    """Stands in for a process's `run`, and takes the probe along if the process is pickled."""

    def __init__(self, *settings: Any) -> None:
        self._settings = settings

    def __reduce__(self) -> Any:
        return operator.getitem, (_Boot(self._settings), "RUN")

    def __call__(self) -> Any:
        from . import hooks

        process = multiprocessing.current_process()
        vars(process).pop("run", None)
        try:
            folder, loader, asked_at, STATE.own, STATE.activity = self._settings
            mailbox = Mailbox(folder)
            hooks.install()
            STATE.reset()
            STATE.mailbox, STATE.worker_of = mailbox, loader
            STATE.asked_at, STATE.ready_at = asked_at, time.perf_counter()
            # A framework's worker goes on to unpickle and initialise, and says when it is done.
            target = getattr(getattr(process, "_target", None), "__module__", None) or ""
            STATE.is_ready = not target.startswith(tuple(STATE.announcing))
            STATE.agent = Agent()
        except Exception:
            return process.run()
        return _work(process.run, loader, "main", STATE.agent)


class _Boot:
    """Unpickled by the standard library alone, since the worker may not find this package."""

    def __init__(self, settings: Any) -> None:
        self._names = {"PACKAGE": __package__.rpartition(".")[0], "SETTINGS": settings}

    def __reduce__(self) -> Any:
        return runpy.run_path, (
            os.path.join(os.path.dirname(__file__), "worker_boot.py"),
            self._names,
        )
