"""Share a process's CPU time among its threads, where they have no clocks of their own (macOS).

The total is exact, so waiting is still told from work. Only its division is a guess.
"""

from __future__ import annotations

import time
from types import FrameType

from ..user_code import was_interrupted
from .state import STATE


class CpuGuess:
    """Used by the sampler's thread alone."""

    def __init__(self) -> None:
        self._used: float | None = None
        self._places: dict[int, tuple[int, int]] = {}

    def share_out(self, frames: dict[int, FrameType]) -> None:
        """To the threads that have moved. If none has, one of the others is in a long call."""
        used = time.process_time() - time.thread_time()
        before, self._places = (
            self._places,
            {ident: (id(frame.f_code), frame.f_lasti) for ident, frame in frames.items()},
        )
        spent = 0.0 if self._used is None else max(used - self._used, 0.0)
        self._used = used if self._used is None else self._used + spent
        takers = [
            ident
            for ident, frame in frames.items()
            if self._places[ident] != before.get(ident) or was_interrupted(frame)
        ] or [ident for ident in frames if _may_be_working(ident)]
        for ident in takers:
            if member := STATE.members.get(ident):
                member.guessed_cpu += spent / len(takers)


def _may_be_working(ident: int) -> bool:
    member = STATE.members.get(ident)
    if member is None:
        return False
    # A consumer that is outside its loader is in the training step.
    return member.boundary is None or not (member.track and member.track.spot.in_queue)
