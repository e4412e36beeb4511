"""What a trial can be asked to do instead of being timed, and what it answers."""

from typing import TypeAlias

from msgspec import Struct


class ProfileTask(Struct, frozen=True, tag="profile"):
    """Look inside the pipeline for about this long, at the case's pace."""

    seconds: float
    # Also record when each thing happened, for a Chrome trace.
    activity: bool = False


Task: TypeAlias = ProfileTask
