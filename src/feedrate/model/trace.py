"""The summary of a trace file. docs/run-file.md describes every key."""

from msgspec import Struct


class Operation(Struct, frozen=True, kw_only=True):
    name: str
    category: str | None
    seconds: float


class TraceSummary(Struct, frozen=True, kw_only=True):
    events: int
    stall_share: float | None
    top: list[Operation]
