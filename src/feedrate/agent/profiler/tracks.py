"""Where each of a process's threads is at one moment, and what it is doing there."""

from __future__ import annotations

import sys
from threading import get_ident
from types import FrameType

from ..user_code import was_interrupted
from . import collector, long_steps
from .cpu_shares import CpuGuess
from .kernel import BLOCKED, LOCKED, RUNNING, WANTS_GIL, Status, kernel
from .stacks import Spot, locate
from .stage import IGNORED
from .state import STATE, Member

# More than a thread uses to wake up and go back to sleep.
_ON_CORE_SECONDS = 40e-6
_OUTSIDE = Spot(IGNORED, None, None, True)
# Its time goes to an opaque stage.
_UNREADABLE = Spot(None, None, None, False)


class Track:
    """What the sampler remembers about one thread."""

    def __init__(self, member: Member) -> None:
        self.member = member
        self.loader = member.loader
        self.cpu = member.cpu_seconds() or 0.0
        # CPU time since the last look, and the kernel's counts of faults and ticks since then.
        self.spent = 0.0
        self.counts: dict[str, int] = {}
        self.state = ""
        # It went on running during the look, so it was on a core and did not need the GIL.
        self.on_core = False
        self.spot = _OUTSIDE
        # The site at which it last ran, and for how long the sampler has kept it from running.
        self.ran_at: dict[str, float] | None = None
        self.paused = 0.0
        self.span: tuple[Spot, float] | None = None
        self._status: Status | None = None

    @property
    def is_active(self) -> bool:
        return self.state in (RUNNING, WANTS_GIL)

    @property
    def is_busy(self) -> bool:
        """In a stage, and not waiting for another."""
        stage = self.spot.stage
        return bool(stage and stage.name) and (self.is_active or not self.spot.in_queue)

    def read_state(self, frame: FrameType, gap: float) -> None:
        linux = kernel()
        if linux is None:
            self.state = RUNNING if self.spent > gap / 2 or was_interrupted(frame) else BLOCKED
            return
        before, now = self._status, linux.status(self.member.native_id)
        self._status, self.state = now, now.state if now else BLOCKED
        if before and now:
            self.counts = {Status._fields[at]: now[at] - before[at] for at in (1, 2, 3)}  # type: ignore[operator]
        if self.state == RUNNING and was_interrupted(frame):
            self.state = WANTS_GIL

    def read_stack(self, frame: FrameType) -> None:
        boundary, self.loader = self.member.boundary, self.member.loader
        self.spot = _OUTSIDE
        if boundary is not None:
            try:
                earlier = long_steps.origin(frame) if self.is_active else None
                self.spot = earlier or locate(frame, boundary, self.state == LOCKED)
            except Exception:  # such as a framework that has moved a private attribute
                self.spot = _UNREADABLE


def look(gap: float, guess: CpuGuess | None) -> list[Track]:
    with collector.paused():
        return _look(gap, guess)


def _others_frames() -> dict[int, FrameType]:
    """With this thread's own they would form a cycle, which keeps the user's tensors alive."""
    frames = sys._current_frames()
    del frames[get_ident()]
    return frames


def _look(gap: float, guess: CpuGuess | None) -> list[Track]:
    places = {ident: (frame, frame.f_lasti) for ident, frame in _others_frames().items()}
    if guess:
        guess.share_out({ident: frame for ident, (frame, _) in places.items()})
    tracks, moved = {}, []
    for ident, member in list(STATE.members.items()):
        track: Track = member.track or Track(member)
        member.track = track
        cpu = member.cpu_seconds()
        if ident not in places or cpu is None:
            continue
        tracks[track] = ident
        track.spent, track.cpu = cpu - track.cpu, cpu
        track.on_core, track.counts = False, {}
        if track.spent or track.state in ("", RUNNING) or guess:
            moved.append(track)
            track.read_state(places[ident][0], gap)
    # Only now, because the states go stale while stacks are read.
    for track in moved:
        track.read_stack(places[tracks[track]][0])
    for track in moved:
        since = (track.member.cpu_seconds() or 0.0) - track.cpu
        track.on_core = track.state == RUNNING and since > _ON_CORE_SECONDS
    # A thread that got the GIL back meanwhile has left a stack that is half old and half new.
    later = _others_frames()
    for track, ident in list(tracks.items()):
        frame = later.get(ident)
        if frame is None or (frame, frame.f_lasti) != places[ident]:
            track.state = ""
            del tracks[track]
    return list(tracks)
