"""What holds a pipeline back. docs/run-file.md describes every key."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from feedrate.agent.settings import Settings
from feedrate.model.result import Estimate

Verdict: TypeAlias = Literal["input-bound", "not-input-bound", "unknown"]
SameData: TypeAlias = Literal["identical", "reordered", "other-randomness"]
Rejection: TypeAlias = Literal[
    "no-gain", "changed-data", "too-much-memory", "failed", "unconfirmed"
]

# From this share of step time on, a faster input would show in the training time.
INPUT_BOUND_SHARE = 0.05


def verdict_of(stall_share: float | None) -> Verdict:
    if stall_share is None:
        return "unknown"
    return "input-bound" if stall_share > INPUT_BOUND_SHARE else "not-input-bound"


@dataclass(frozen=True, kw_only=True)
class Stage:
    name: str
    where: str | None
    # Of all stages' cost. The seconds are per record.
    share: float | None
    cpu_seconds: float | None = None
    core_wait_seconds: float | None = None
    gil_wait_seconds: float | None = None
    blocked_seconds: float | None = None
    opaque: str | None = None


@dataclass(frozen=True, kw_only=True)
class Proof:
    speedup: Estimate
    data: SameData
    # What the check of the data covered, in words.
    checked: str = ""
    extra_memory_bytes: int | None = None
    stall_share: float | None = None


@dataclass(frozen=True, kw_only=True)
class Finding:
    cause: str
    summary: str = ""
    stage: str | None = None
    where: str | None = None
    evidence: str
    fix: str
    fix_where: str | None = None
    settings: Settings | None = None
    proof: Proof | None = None
    # Without a proof: the speed-up if the cost vanished and nothing else changed.
    most_speedup: float | None = None


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """A change that was tried and is not recommended."""

    settings: Settings
    outcome: Rejection
    reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    verdict: Verdict
    stall_share: float | None
    step_seconds: float | None = None
    accelerators: int | None = None
    accelerators_fed: float | None = None
    stages: list[Stage] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    tried: list[Attempt] = field(default_factory=list)
    # What could not be seen or tried, and why.
    notes: list[str] = field(default_factory=list)
