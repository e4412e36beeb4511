"""What holds a pipeline back. docs/run-file.md describes every key."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from feedrate.agent.experiment.orders import BlockKind
from feedrate.agent.profile import StageCost
from feedrate.agent.settings import Settings
from feedrate.model import figures
from feedrate.model.result import Estimate

Verdict: TypeAlias = Literal["input-bound", "not-input-bound", "unknown"]
SameData: TypeAlias = Literal["identical", "reordered", "other-randomness"]
Rejection: TypeAlias = Literal[
    "no-gain", "changed-data", "too-much-memory", "failed", "unconfirmed"
]
TimeKind: TypeAlias = Literal[
    "start-up", "steps", "waits", "restarts", "evaluation", "other", "experiments"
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


def record_seconds(stage: Stage | StageCost) -> float:
    """What a report calls a stage's time for a record: without the queueing that others cause."""
    return (stage.cpu_seconds or 0.0) + (stage.blocked_seconds or 0.0)


def field_cost(stage: Stage | StageCost, share: float) -> str:
    seconds = figures.duration(record_seconds(stage))
    return f"It takes {seconds} a record, which is {figures.share(share)} of the cost."


@dataclass(frozen=True, kw_only=True)
class Proof:
    speedup: Estimate
    data: SameData
    # What the check of the data covered, in words.
    checked: str = ""
    extra_memory_bytes: int | None = None
    stall_share: float | None = None
    # In the job's own loop, or in trials of a copy of the pipeline.
    measured_in: Literal["training", "copy"] = "copy"


@dataclass(frozen=True, kw_only=True)
class Edit:
    """One part of a fix, in the user's own terms: words for the command line, or code."""

    code: str
    is_flag: bool = False
    where: str | None = None
    # The values that it replaces.
    now: Settings = field(default_factory=dict)
    note: str | None = None


@dataclass(frozen=True, kw_only=True)
class Finding:
    cause: str
    summary: str = ""
    stage: str | None = None
    where: str | None = None
    # The call on that line, as it is written but without its arguments.
    call: str | None = None
    evidence: str
    fix: str
    fix_where: str | None = None
    settings: Settings | None = None
    # The words to add to the command. As `settings` are, they are those of the whole proof.
    flag: list[str] | None = None
    # The parts of the fix. Beside advice, those of a setting that is worth a try.
    edits: list[Edit] = field(default_factory=list)
    proof: Proof | None = None
    # Without a proof: the speed-up of a copy from which the cost was taken out.
    what_if: Estimate | None = None
    # The cause that hides this one. `what_if` then comes on top of what fixing that one gains.
    behind: str | None = None
    # A computed bound, which only the run files of earlier releases have.
    most_speedup: float | None = None


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """A change that was tried and is not recommended."""

    settings: Settings
    outcome: Rejection
    reason: str | None = None
    # For a change whose records could not be checked: its gain, measured as a proof's is.
    speedup: Estimate | None = None


@dataclass(frozen=True, kw_only=True)
class TimePart:
    """One part of a job's wall clock. The parts add up to all of it."""

    kind: TimeKind
    seconds: float
    # The name of the loader's result, for the kinds that belong to one.
    loader: str | None = None


@dataclass(frozen=True, kw_only=True)
class Block:
    """Some steps of a job, which waited for its own loader, for a candidate or for nothing."""

    # Those of one round ran one after the other, and make a pair with its own block.
    round: int
    kind: BlockKind
    # As its result is named.
    name: str
    steps: int
    # Of the mean step with its wait, and of that wait, which holds its part of an epoch's restart.
    seconds: float
    wait_seconds: float


@dataclass(frozen=True, kw_only=True)
class RankShare:
    rank: int
    stall_share: float | None
    # In records per second.
    rate: float | None


@dataclass(frozen=True, kw_only=True)
class Adoption:
    """What came of `--adopt`."""

    settings: Settings
    # The items that the job has had under them.
    items: int
    speedup: Estimate | None
    # Why there is no speed-up.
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
    # For a job: where its time went, each local rank, and why the stall share may be too high.
    wall_clock: list[TimePart] | None = None
    ranks: list[RankShare] | None = None
    upper_bound: str | None = None
    # What its stall share and its proofs rest on, in the order in which they ran.
    blocks: list[Block] | None = None
    adoption: Adoption | None = None
    # What came of `--patch`, in words.
    patch: str | None = None
    # What could not be seen or tried, and why.
    notes: list[str] = field(default_factory=list)
