"""Whether a candidate beats a baseline. docs/run-file.md describes every key."""

from typing import Literal, TypeAlias

from msgspec import Struct

from feedrate.model.case import SettingValue
from feedrate.model.result import Caveat, Estimate

Verdict: TypeAlias = Literal["faster", "slower", "same", "inconclusive"]
Gate: TypeAlias = Literal["passed", "failed", "undecided"]


class Comparison(Struct, frozen=True, kw_only=True):
    baseline: str
    candidate: str
    # The candidate's rate over the baseline's.
    speedup: Estimate | None
    verdict: Verdict
    unit: str = "records"
    baseline_rate: Estimate | None = None
    candidate_rate: Estimate | None = None
    # How the sides took turns: in short slices, in whole trials, or not at all.
    design: Literal["slices", "trials", "unpaired"] | None = None
    pairs: int | None = None
    # "same" means within this share, either way.
    margin: float | None = None
    max_slowdown: float | None = None
    gate: Gate | None = None
    # About how much more budget an open question needs.
    more_seconds: float | None = None
    # The candidate's peak less the baseline's.
    memory_change_bytes: int | None = None
    # Why there is no speed-up, or no interval.
    reason: str | None = None
    warnings: list[Caveat] = []


class Difference(Struct, frozen=True):
    """A fact of the machine, or a version, on which the two sides disagree."""

    name: str
    baseline: SettingValue
    candidate: SettingValue


class Compared(Struct, frozen=True, kw_only=True):
    """What `compare` has to say of its two sides as wholes."""

    paired: bool
    differences: list[Difference] = []
    # The names of the cases that have no match.
    only_baseline: list[str] = []
    only_candidate: list[str] = []
