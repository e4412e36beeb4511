"""The probe, as the process that consumes a pipeline uses it."""

from __future__ import annotations

import contextlib
import gc
import sys
import time
from collections.abc import Iterable
from threading import get_ident
from typing import Any

from . import call_counts, hooks
from .kernel import kernel
from .state import CONSUMER, COUNTING, HAS_CPU_CLOCKS, OFF, STARTING, STATE, TIMING, Member
from .tally import Tally
from .windows import PATIENCE_SECONDS, Agent

__all__ = ["COUNTING", "OFF", "STARTING", "TIMING", "Probe"]


class Probe:
    def __init__(
        self, own: Iterable[str] = (), activity: bool = False, whole_process: bool = False
    ) -> None:
        """`own` are paths of the user's that lie among installed packages.

        `activity` also keeps spans. `whole_process` says that the process does nothing but run
        the pipeline, so that its libraries' threads are the pipeline's too.
        """
        self._delivered: dict[tuple[str | None, int], list[int]] = {}
        with contextlib.suppress(Exception):
            if STATE.worker_of is None:
                STATE.own, STATE.activity = tuple(own), activity
                STATE.whole_process = whole_process
                hooks.install()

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
                if counting and STATE.mode in (STARTING, COUNTING):
                    call_counts.attach(member)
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
            if member.census and sys.gettrace():
                member.census.detach()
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
                _agent().switch(mode)

    def collect(self, loader: str) -> dict[str, Any]:
        """After a window, this waits until the workers have reported on it: some 30 ms."""
        total = Tally()
        with contextlib.suppress(Exception):
            deadline = time.perf_counter() + PATIENCE_SECONDS
            while STATE.mode == OFF and STATE.mailbox and STATE.mailbox.is_awaited():
                if time.perf_counter() > deadline:
                    break
                time.sleep(0.005)
            agent = _agent()
            with agent.locked():
                agent.drain()
                for each in (None, loader):
                    total.merge(agent.tallies[each].export())
        for name, mode in (("window", TIMING), ("census", COUNTING)):
            items, records = self._delivered.get((loader, mode), (0, 0))
            total.add((name,), {"items": items, "records": records})
        total.fact("kernel", kernel() is not None)
        total.fact("cpu_clocks", HAS_CPU_CLOCKS)
        return total.export()

    def close(self) -> None:
        with contextlib.suppress(Exception):
            if STATE.worker_of is not None:
                return
            hooks.uninstall()
            if STATE.mailbox:
                STATE.mailbox.set(OFF, time.perf_counter())
            if STATE.agent:
                STATE.agent.end()
            if STATE.mailbox:
                STATE.mailbox.remove()
            if STATE.owes_collection:
                gc.enable()
            STATE.reset()


def _agent() -> Agent:
    if STATE.agent is None:
        STATE.agent = Agent()
        STATE.agent.start()
    agent: Agent = STATE.agent
    return agent


def _forget_ended_consumers() -> None:
    for ident, member in list(STATE.members.items()):
        if member.cpu_seconds() is None:
            STATE.members.pop(ident, None)
