"""Whether a candidate beats a baseline. docs/run-file.md describes every key."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from feedrate.agent.settings import SettingValue
from feedrate.model.result import Caveat, Estimate

Verdict: TypeAlias = Literal["faster", "slower", "same", "inconclusive"]
Gate: TypeAlias = Literal["passed", "failed", "undecided"]
RecordsOutcome: TypeAlias = Literal["identical", "reordered", "different", "not-checked"]


@dataclass(frozen=True)
class ComparedRecords:
    """Whether the two sides deliver the same records."""

    outcome: RecordsOutcome
    # How many were compared, what differs, or why they could not be compared.
    reason: str


@dataclass(frozen=True, kw_only=True)
class Comparison:
    baseline: str
    candidate: str
    # The candidate's rate over the baseline's.
    speedup: Estimate | None
    verdict: Verdict
    unit: str = "records"
    baseline_rate: Estimate | None = None
    candidate_rate: Estimate | None = None
    # How the sides took turns: in short slices, in whole trials, or not at all.
    design: Literal["slices", "trials", "blocks", "unpaired"] | None = None
    pairs: int | None = None
    # "same" means within this share, either way.
    margin: float | None = None
    max_slowdown: float | None = None
    gate: Gate | None = None
    # About how much more budget an open question needs.
    more_seconds: float | None = None
    # The candidate's peak less the baseline's.
    memory_change_bytes: int | None = None
    # None for functions and for saved runs, which have none to look at.
    records: ComparedRecords | None = None
    # Why there is no speed-up, or no interval.
    reason: str | None = None
    warnings: list[Caveat] = field(default_factory=list)


@dataclass(frozen=True)
class Difference:
    """A fact of the machine, or a version, on which the two sides disagree."""

    name: str
    baseline: SettingValue
    candidate: SettingValue


@dataclass(frozen=True, kw_only=True)
class Compared:
    """What `compare` has to say of its two sides as wholes."""

    paired: bool
    differences: list[Difference] = field(default_factory=list)
    # The names of the cases that have no match.
    only_baseline: list[str] = field(default_factory=list)
    only_candidate: list[str] = field(default_factory=list)
