"""What a trial can be asked to do instead of being timed, and what it answers."""

from typing import TypeAlias

from msgspec import Struct


class ProfileTask(Struct, frozen=True, tag="profile"):
    """Look inside the pipeline for about this long, at the case's pace."""

    seconds: float
    # Also record when each thing happened, for a Chrome trace.
    activity: bool = False


class ListTask(Struct, frozen=True, tag="list"):
    """Name the functions of a module that begin so."""

    prefix: str


class CallProfileTask(Struct, frozen=True, tag="call-profile"):
    """Make some calls under a framework's own profiler."""

    folder: str
    python: bool
    calls: int
    # None: the framework that the function uses, and `fallback` if it uses none.
    framework: str | None
    fallback: str


Task: TypeAlias = ProfileTask | ListTask | CallProfileTask
