"""A cause that the evidence points at, before anything has been tried."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from feedrate.agent.profile import TunableKind
from feedrate.agent.settings import Settings

Nature: TypeAlias = Literal[
    # The records are wrong, or the pipeline cannot run. Reported whatever the verdict.
    "fault",
    # It costs memory rather than time. Reported whatever the verdict.
    "hazard",
    # Time in which the work is held up. Its share is taken out before any other is judged.
    "pause",
    # What makes the work slower than it need be. Its share is taken out of the work's.
    "waste",
    # The work itself.
    "work",
    # Efficient work could be spread or skipped. It would only hide work that is avoidable.
    "relief",
]


@dataclass(frozen=True)
class Change:
    settings: Settings
    code: str
    where: str | None
    kinds: frozenset[TunableKind]
    # Whether it is known to change the last bits of floats.
    rounds: bool = False

    def __add__(self, other: "Change") -> "Change":
        """Both changes. Where they set the same things, the second replaces the first."""
        if self.settings.keys() <= other.settings.keys():
            return replace(other, kinds=self.kinds | other.kinds)
        return Change(
            self.settings | other.settings,
            _joined(self.code, other.code),
            self.where or other.where,
            self.kinds | other.kinds,
            self.rounds or other.rounds,
        )


def _joined(first: str, second: str) -> str:
    """Two arguments of one call become one call."""
    call, marker, _ = first.partition("(..., ")
    if marker and "\n" not in first and second.startswith(call + marker):
        return f"{first[:-1]}, {second.removeprefix(call + marker)}"
    return f"{first}\n{second}"


@dataclass(frozen=True)
class Remedy:
    """Ever stronger doses of one change."""

    doses: tuple[Change, ...]
    # The one to begin with, and the gain that it would give if each unit helped in full.
    first: int = 0
    full_gain: float = 1.0


@dataclass(frozen=True, kw_only=True)
class Suspect:
    cause: str
    nature: Nature
    # How much of the time lost to input it explains, 0 to 1.
    share: float
    summary: str
    evidence: str
    # What to do, where no remedy has been proven.
    advice: str
    stage: str | None = None
    where: str | None = None
    remedies: tuple[Remedy, ...] = ()
    # The evidence only suggests it, so it is dropped if its remedies do not help.
    needs_proof: bool = False
    # The most that mending it could gain, where that does not follow from `share`.
    most_speedup: float | None = None
