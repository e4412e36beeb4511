"""The kernel's exact totals for a window: each thread's time on a core, and waiting for one."""

from __future__ import annotations

import threading
import time
from collections import Counter
from typing import NamedTuple

from .kernel import allowed_cores, kernel, thread_ids
from .state import CONSUMER, STATE, Member, place_of
from .tally import Tallies

# A library's thread that is ready to run for less of the time than this is not a busy pool's.
_BUSY_SHARE = 0.05


class Reading(NamedTuple):
    at: float
    cpu: float
    core: float


def read(member: Member) -> Reading | None:
    cpu, linux = member.cpu_seconds(), kernel()
    times = linux.times(member.native_id) if linux else None
    if cpu is None:
        return None
    return Reading(time.perf_counter(), cpu, times[1] if times else 0.0)


class Accounts:
    """Of one window. A thread that starts within it is counted from its start."""

    def __init__(self, tallies: Tallies, since_birth: bool) -> None:
        self._tallies = tallies
        self._began = self._settled = time.perf_counter()
        self._last = {member: read(member) for member in list(STATE.members.values())}
        self._libraries = {} if since_birth else self._library_times()
        self.ended: list[tuple[Member, Reading | None]] = []

    def settle(self) -> None:
        members = list(STATE.members.values())
        readings = [(member, read(member)) for member in members]
        while self.ended:
            readings.append(self.ended.pop())
        for member, reading in readings:
            self._settle_thread(member, reading)
        self._last = {member: self._last.get(member) for member in members}
        for (loader, group), count in Counter((m.loader, m.group) for m in members).items():
            self._tallies[loader].most(("group", place_of(group)), {"threads": count})
        for member in members:
            if member.group != CONSUMER or STATE.worker_of is None:
                cores = dict.fromkeys(map(str, allowed_cores(member.native_id)), 1)
                self._tallies[member.loader].most(("cores", place_of(member.group)), cores)
        if STATE.worker_of is not None or STATE.whole_process:
            self._settle_libraries()

    def _settle_thread(self, member: Member, now: Reading | None) -> None:
        last = self._last.get(member)
        if last is None and member.group != CONSUMER:
            last = Reading(max(member.entered_at, self._began), 0.0, 0.0)
        if now is None or (last is not None and now.at < last.at):
            return
        self._last[member] = now
        if last is None:
            return
        seconds, cpu, core = now.at - last.at, now.cpu - last.cpu, now.core - last.core
        paused = 0.0
        if member.track:
            paused, member.track.paused = member.track.paused, 0.0
        figures = {"seconds": seconds, "cpu": cpu, "core": core, "paused": paused}
        loader = None if member.group == CONSUMER else member.loader
        self._tallies[loader].add(("group", place_of(member.group)), figures)

    def _library_times(self) -> dict[int, tuple[float, float]]:
        """Of the threads that are not Python's: the pools of BLAS, OpenMP, OpenCV and the like."""
        linux = kernel()
        if linux is None or not (STATE.worker_of is not None or STATE.whole_process):
            return {}
        pythons = {each.native_id for each in threading.enumerate()}
        pythons |= {each.native_id for each in list(STATE.members.values())}
        pythons.add(STATE.agent.native_id)
        found = {thread: linux.times(thread) for thread in thread_ids() if thread not in pythons}
        return {thread: times for thread, times in found.items() if times}

    def _settle_libraries(self) -> None:
        before, self._libraries = self._libraries, self._library_times()
        now = time.perf_counter()
        seconds, self._settled = now - self._settled, now
        cpu = core = busy = 0.0
        for thread, times in self._libraries.items():
            was = before.get(thread, (0.0, 0.0))
            cpu, core = cpu + times[0] - was[0], core + times[1] - was[1]
            busy += sum(times) - sum(was) > _BUSY_SHARE * max(seconds, 0.1)
        tally = self._tallies[STATE.worker_of]
        tally.add(("libraries", place_of("")), {"cpu": cpu, "core": core})
        if kernel():
            # The thread that calls a pool works in it too.
            tally.most(("libraries",), {"threads": busy + 1})
