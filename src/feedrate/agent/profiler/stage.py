"""A stage's identity, the same in every thread and process, and how a library's are recognised."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import NamedTuple, Optional

from ..patches import Patches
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


@dataclass(frozen=True)
class LibraryStages:
    """What a `Loader` tells the profiler about its library."""

    # By the end of a file's path, and then by the function's name.
    rules: Mapping[str, Mapping[str, Rule]] = field(default_factory=dict)
    # The same for a function whose lines are in different stages: its rule is made from its code.
    line_rules: Mapping[str, Mapping[str, Callable[[CodeType], Rule]]] = field(default_factory=dict)
    # By a method's name, in any file, as the user may have subclassed the library's nodes.
    node_rules: Mapping[str, Rule] = field(default_factory=dict)
    # Parts of the paths of: datasets, whose calls are counted as the user's are;
    datasets_in: tuple[str, ...] = ()
    # code that calls functions that the user has mapped, each of which is a stage;
    maps_in: tuple[str, ...] = ()
    # tasks for a thread pool that have stages inside them;
    pool_tasks_in: tuple[str, ...] = ()
    # and code that runs inside a queue once the item has arrived.
    unpacks_in: tuple[str, ...] = ()
    # Patches the library, for the facts that no stack shows.
    install: Callable[[Patches], None] | None = None


# Time that is no cost of a record: starting and stopping workers, or a server in the process.
IGNORED = Stage("", "other", 0, SPLIT)
SERVER = Stage("", "other", 1, WHOLE)
# Getting a record from a dataset.
FETCH = Stage("fetch", "read", READING, FETCHING)
DELIVER = Stage("deliver", "other", DELIVERING, SPLIT)
_SEND = Stage("hand-over (worker)", "hand-over", HANDING_OVER)
_RECEIVE = Stage("hand-over (consumer)", "hand-over", HANDING_OVER + 1)


def always(stage: Stage) -> Rule:
    return lambda frame, outer: stage


def hand_over(frame: FrameType, outer: Stage | None) -> Stage:
    return _RECEIVE if STATE.worker_of is None else _SEND
