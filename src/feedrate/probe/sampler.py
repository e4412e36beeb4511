"""Look at a process's threads at random moments, without the usual bias towards GIL releases.

A thread can read another's stack only while it has the GIL, so a plain sampler sees the lines that
release it and hardly any others. This one shortens the interpreter's switch interval while it
sleeps, so it gets the GIL within some 50 microseconds of waking, wherever the holder is. Whether it
had to wait tells whether the GIL was held. Samples only divide up the kernel's exact totals.
"""

from __future__ import annotations

import contextlib
import opcode
import random
import sys
import time
from types import FrameType

from .census import place_of
from .kernel import BLOCKED, LOCKED, RUNNING, WANTS_GIL, Status, cpu_seconds, kernel
from .stacks import Spot, locate
from .stage import IGNORED
from .state import CONSUMER, STATE, Member
from .tally import Tallies

_SHORTEST_GAP_SECONDS = 1e-3
# The most of a process's time for which the sampler holds the GIL.
_DUTY_SHARE = 0.05
_SWITCH_SECONDS = 25e-6
# From the sampler's timer to its having the GIL, if nothing is in the way.
_WAKING_SECONDS = 120e-6
# Less than a thread uses to wake up and go back to sleep.
_PROGRESS_SECONDS = 15e-6
# Threads that queue for the GIL trade it too often under a short interval. They get it for one
# period in three, and only those samples say where the CPU time goes.
_CONTENDED_THREADS = 0.5
_PERIOD_SECONDS = 0.05
# A thread stops at these only when it is made to give up the GIL.
_INTERRUPTIONS = {
    number for name, number in opcode.opmap.items() if "JUMP" in name or name == "RESUME"
}
_OUTSIDE = Spot(IGNORED, None, None, True)


class Track:
    """What the sampler remembers about one thread."""

    def __init__(self, member: Member) -> None:
        self.member = member
        self.cpu = cpu_seconds(member.clock) or 0.0
        self.spent = 0.0
        self.state = ""
        self.status: Status | None = None
        self.spot = _OUTSIDE
        self.loader = member.loader
        # The site at which it last ran, and for how long the sampler has kept it from running.
        self.ran_at: dict[str, float] | None = None
        self.paused = 0.0
        self.span: tuple[Spot, float] | None = None


class Sampler:
    def __init__(self, tallies: Tallies) -> None:
        self._tallies = tallies
        self._kernel = kernel()
        self._random = random.Random()
        self._gap = _SHORTEST_GAP_SECONDS
        self._cost = self._waiters = 0.0
        self._last = time.perf_counter()
        self.usual_interval = sys.getswitchinterval()

    def sample(self) -> None:
        """Sleep, then take one sample."""
        contended = self._waiters > _CONTENDED_THREADS
        sharp = not contended or int(self._last / _PERIOD_SECONDS) % 3 == 0
        pause = self._gap * min(max(self._random.expovariate(1.0), 0.1), 5.0)
        sleeps = self._kernel.sleeps() if self._kernel else 0
        if sharp:
            sys.setswitchinterval(_SWITCH_SECONDS * (1 + self._waiters))
        time.sleep(pause)
        # At once, or the thread that has just lost the GIL would take it back.
        sys.setswitchinterval(self.usual_interval)
        now, began = time.perf_counter(), time.thread_time()
        held = self._kernel is not None and self._kernel.sleeps() - sleeps > 1
        frames = sys._current_frames()
        tracks = self._look(frames)
        del frames
        holder = self._holder(tracks) if held else None
        waiters = self._weigh(tracks, holder, now - self._last - pause, pause, sharp)
        if STATE.activity:
            for track in tracks:
                self.mark(track, track.spot if _is_busy(track) else None, now)
        self._waiters += (waiters - self._waiters) / 20
        cost = time.thread_time() - began
        self._cost += (cost - self._cost) / 20
        self._gap = max(_SHORTEST_GAP_SECONDS, self._cost / _DUTY_SHARE)
        self._last = time.perf_counter()
        for track in tracks:
            if track.state in (RUNNING, WANTS_GIL):
                track.paused += cost

    def _look(self, frames: dict[int, FrameType]) -> list[Track]:
        places = {ident: (frame, frame.f_lasti) for ident, frame in frames.items()}
        tracks, moved = {}, []
        for ident, member in list(STATE.members.items()):
            track: Track = member.track or Track(member)
            member.track = track
            cpu = cpu_seconds(member.clock)
            if ident not in frames or (cpu is None and member.clock is not None):
                continue
            tracks[track] = ident
            track.spent, track.cpu = (cpu or 0.0) - track.cpu, cpu or 0.0
            if track.spent or track.state in ("", RUNNING) or cpu is None:
                moved.append((track, frames[ident], track.status))
                self._read_state(track, frames[ident])
        # Only now, because the states go stale while stacks are read.
        for track, frame, before in moved:
            boundary, track.loader = track.member.boundary, track.member.loader
            track.spot = _OUTSIDE
            if boundary is not None:
                with contextlib.suppress(Exception):
                    track.spot = locate(frame, boundary, track.state == LOCKED)
            if track.state == RUNNING or track.ran_at is None:
                track.ran_at = self._site(track)
            if before and track.status:
                for name, was, now in zip(Status._fields[1:], before[1:], track.status[1:]):  # noqa: B905
                    if now > was:
                        _add(track.ran_at, name, now - was)
        # A thread that got the GIL back meanwhile has left a stack that is half old and half new.
        later = sys._current_frames()
        for track, ident in list(tracks.items()):
            frame = later.get(ident)
            if frame is None or (frame, frame.f_lasti) != places[ident]:
                track.state = ""
                del tracks[track]
        return list(tracks)

    def _read_state(self, track: Track, frame: FrameType) -> None:
        if self._kernel is None:
            timed = track.member.clock is not None
            track.state = RUNNING if track.spent > self._gap / 2 or not timed else BLOCKED
            return
        track.status = self._kernel.status(track.member.native_id)
        track.state = track.status.state if track.status else BLOCKED
        if track.state == RUNNING and frame.f_code.co_code[frame.f_lasti] in _INTERRUPTIONS:
            track.state = WANTS_GIL

    def _holder(self, tracks: list[Track]) -> Track | None:
        """Of the threads that have run, the likeliest to have had the GIL."""
        ran = [each for each in tracks if each.state in (RUNNING, WANTS_GIL) and each.spent]
        return max(
            ran, key=lambda each: each.spent * (4 if each.state == WANTS_GIL else 1), default=None
        )

    def _weigh(
        self, tracks: list[Track], holder: Track | None, late: float, pause: float, sharp: bool
    ) -> int:
        """A sample stands for the mean gap, and for the delay by a call that kept the GIL."""
        waiters, occupied = 0, False
        for track in tracks:
            overrun = max(0.0, min(late, track.spent - pause) - _WAKING_SECONDS)
            progressed = track.spent > _PROGRESS_SECONDS or track.member.clock is None
            # With the GIL free, a thread that wants it has only just finished its call.
            queued = track.state == WANTS_GIL and holder is not None and track is not holder
            figures = {"spent": track.spent} if track.spent else {}
            if queued:
                figures["gil"] = self._gap + max(0.0, late - overrun)
                waiters += 1
            elif track.state not in (RUNNING, WANTS_GIL):
                name = "waiting" if track.spot.in_queue else "blocked"
                figures[name] = self._gap + max(0.0, late - overrun)
            elif sharp:
                figures["ready"] = self._gap + max(0.0, late)
                if progressed or track is holder:
                    figures["run"] = self._gap + overrun
                    figures["held"] = figures["run"] if track is holder else 0.0
            site = self._site(track)
            totals = self.totals(track.member)
            for name, figure in figures.items():
                _add(site, name, figure)
                _add(totals, name, figure)
            if "run" in figures:
                track.ran_at = site
            occupied = occupied or (_is_busy(track) and track.spot.stage.role != "hand-over")  # type: ignore[union-attr]
        if STATE.worker_of is not None:
            weight = self._gap + max(0.0, late)
            figures = {"watched": weight, "idle": 0.0 if occupied else weight}
            self._tallies[STATE.worker_of].add(("workers",), figures)
        return waiters

    def _site(self, track: Track) -> dict[str, float]:
        stage, where, function, _ = track.spot
        if stage is not None and not stage.name:
            return {}
        if STATE.worker_of is not None and not STATE.is_ready:
            return {}
        key = ("site", place_of(track.member.group), stage, where, function)
        site: dict[str, float] = self._tallies[track.loader].row(key)
        return site

    def totals(self, member: Member) -> dict[str, float]:
        """A consumer's totals are shared by all the loaders that it reads."""
        loader = None if member.group == CONSUMER else member.loader
        totals: dict[str, float] = self._tallies[loader].row(("group", place_of(member.group)))
        return totals

    def mark(self, track: Track, spot: Spot | None, now: float) -> None:
        """Join a thread's consecutive samples in one stage into a span."""
        if track.span and (spot is None or spot.stage != track.span[0].stage):
            stage, began = track.span[0].stage, track.span[1]
            assert stage is not None
            span = ("stage", STATE.agent.process_name, track.member.name, began, now - began)
            self._tallies[track.loader].span(stage.name, span)
            track.span = None
        if spot and not track.span:
            track.span = spot, now


def _is_busy(track: Track) -> bool:
    stage = track.spot.stage
    waits = track.spot.in_queue and track.state in (BLOCKED, LOCKED)
    return stage is not None and bool(stage.name) and not waits


def _add(row: dict[str, float], name: str, figure: float) -> None:
    row[name] = row.get(name, 0.0) + figure
