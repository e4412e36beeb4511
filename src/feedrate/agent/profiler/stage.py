"""A stage's identity, which is the same in every thread and process."""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType
from typing import NamedTuple, Optional

from .state import STATE

# What becomes of the user's functions that a stage calls.
SPLIT = "each is a stage"
FETCHING = "transforms and generators are stages"
WHOLE = "they are its lines"

# Where stages stand between the source and the consumer.
SAMPLING, READING, TRANSFORMING, COLLATING, HANDING_OVER, DELIVERING, WRAPPING = range(0, 70, 10)


class Stage(NamedTuple):
    name: str
    # Empty for a function of the user's, whose role is told from how it behaves.
    role: str
    rank: float
    scope: str = WHOLE
    made_at: Optional[str] = None  # noqa: UP045 (NamedTuple is evaluated on Python 3.9)
    opaque: Optional[str] = None  # noqa: UP045


# Given a frame and the stage that called it: the stage that the frame opens, if it opens one.
Rule = Callable[[FrameType, Optional[Stage]], Optional[Stage]]

# Time that is no cost of a record: starting and stopping workers, or a server in the process.
IGNORED = Stage("", "other", 0, SPLIT)
SERVER = Stage("", "other", 1, WHOLE)
DELIVER = Stage("deliver", "other", DELIVERING, SPLIT)
_SEND = Stage("hand-over (worker)", "hand-over", HANDING_OVER)
_RECEIVE = Stage("hand-over (consumer)", "hand-over", HANDING_OVER + 1)


def always(stage: Stage) -> Rule:
    return lambda frame, outer: stage


def hand_over(frame: FrameType, outer: Stage | None) -> Stage:
    return _RECEIVE if STATE.worker_of is None else _SEND
