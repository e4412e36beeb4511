"""A loader as a script used it. docs/run-file.md describes every key."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class WatchedLoop:
    kind: str
    where: str | None
    pid: int
    rank: int | None
    # The loader that the verdict is about. Among ranks, it is the one that waits most.
    main: bool = False
    evaluating: bool = False
    items: int
    epochs: int
    # Of the loop's whole time: what its epochs' first items took beyond an ordinary wait.
    restart_share: float | None = None
    # Why the model may have been at work during the waits.
    upper_bound: str | None = None
