"""From one loop's blocks to the whole job: what it loses to data, and what a fix gains it.

During the experiments, the loop's waits are feedrate's doing. So its items of that time are counted
at the pace of the job's own blocks. Validation, checkpoints and other loaders count as they came.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from feedrate.diagnosis.job_bench import JobBench
from feedrate.jobs import track_roles
from feedrate.jobs.job_time import account
from feedrate.jobs.track import Track
from feedrate.model.diagnosis import Finding, TimeKind, TimePart
from feedrate.model.result import Estimate

_LOST: tuple[TimeKind, ...] = ("waits", "restarts")
_APART: tuple[TimeKind, ...] = ("start-up", "experiments")


@dataclass(frozen=True)
class Reading:
    """The wall clock of the loop's process so far, and the steps that the loop has had."""

    seconds: Counter[tuple[TimeKind, Track | None]]
    turns: int


def read(loaders: Sequence[Track], tracks: list[Track], began: float) -> Reading | None:
    own = [each for each in tracks if each.facts.pid == loaders[0].facts.pid]
    if not (job := account(own, began)):
        return None
    named = dict(zip(track_roles.names(own), own, strict=True))
    seconds = {(part.kind, named.get(part.loader or "")): part.seconds for part in job.parts}
    return Reading(Counter(seconds), loaders[0].items)


@dataclass(frozen=True)
class Shares:
    seconds: dict[tuple[TimeKind, Track | None], float]
    stall_share: float
    # What a gain of the loop's is to be scaled by: about its part of the job's time.
    loop_share: float

    def parts(self, tracks: list[Track]) -> list[TimePart]:
        names = dict(zip(tracks, track_roles.names(tracks), strict=True))
        return [
            TimePart(kind=kind, seconds=seconds, loader=names[track] if track else None)
            for (kind, track), seconds in self.seconds.items()
            if seconds > 0
        ]

    def of_the_job(self, speedup: Estimate) -> Estimate:
        value, low, high = (
            each and 1 / (1 - self.loop_share * (1 - 1 / each))
            for each in (speedup.value, speedup.low, speedup.high)
        )
        return Estimate(value or 1.0, low, high)

    def scaled(self, finding: Finding) -> Finding:
        if most := finding.most_speedup:
            return replace(finding, most_speedup=self.of_the_job(Estimate(most, None, None)).value)
        if not (proof := finding.proof):
            return finding
        speedup = self.of_the_job(proof.speedup)
        stall_share = max(1 - (1 - self.stall_share) * speedup.value, 0.0)
        return replace(finding, proof=replace(proof, speedup=speedup, stall_share=stall_share))


def shares_of(
    loaders: Sequence[Track], bench: JobBench | None, before: Reading, after: Reading, now: Reading
) -> Shares:
    """The experiments lie between the readings `before` and `after`."""
    seconds = {key: float(value) for key, value in now.seconds.items()}
    own = [key for key in seconds if key[1] in loaders]
    seconds["experiments", None] = sum(seconds[key] for key in own)
    for key in own:
        seconds[key] -= after.seconds[key] - before.seconds[key]
    stall_share = bench and bench.stall_share
    if bench and stall_share is not None:
        _add_blocks(seconds, loaders, bench, before, after.turns - before.turns, now.turns)
    else:  # all that is known of the steps between the readings is how those around them went
        turns = max(now.turns - after.turns + before.turns, 1)
        seconds |= {key: seconds[key] * now.turns / turns for key in own}
    in_loop = {key: value for key, value in seconds.items() if key[1] in loaders}
    seconds["experiments", None] -= sum(in_loop.values())
    whole = sum(value for (kind, _), value in seconds.items() if kind not in _APART)
    lost = sum(value for (kind, _), value in seconds.items() if kind in _LOST) / whole
    lost_here = sum(value for (kind, _), value in in_loop.items() if kind in _LOST) / whole
    loop_share = lost_here / stall_share if stall_share else sum(in_loop.values()) / whole
    return Shares(seconds, lost, min(loop_share, 1.0))


def _add_blocks(
    seconds: dict[tuple[TimeKind, Track | None], float],
    loaders: Sequence[Track],
    bench: JobBench,
    before: Reading,
    disturbed_turns: int,
    all_turns: int,
) -> None:
    """The blocks also show how much more or less the loop loses than it is seen to wait."""
    own = bench.baseline
    turn_seconds = bench.seconds(own, own.turns)
    lost_seconds = turn_seconds * (bench.stall_share or 0.0)
    restart_seconds = bench.restart_part_seconds(own)
    wait_seconds = fmean(turn.wait_seconds for turn in own.turns) + restart_seconds
    rare_seconds = fmean(turn.rare_seconds for turn in own.turns + bench.ceiling.turns)
    waits = [key for key in seconds if key[1] in loaders and key[0] in _LOST]
    waited = sum(seconds[key] for key in waits)
    # Where the device's idle time is seen, that is the loss already.
    unseen = 0.0 if bench.sees_the_device else lost_seconds - wait_seconds
    seen_loss = max(waited + unseen * (all_turns - disturbed_turns), 0.0)
    loss = seen_loss + disturbed_turns * lost_seconds
    if waited:
        seconds |= {key: seconds[key] * loss / waited for key in waits}
    else:
        seconds["waits", loaders[0]] = loss
    steps = max(
        (key for key in seconds if key[1] in loaders and key not in waits and key[0] not in _LOST),
        key=seconds.__getitem__,
        default=("steps", loaders[0]),
    )
    stepped = disturbed_turns * (turn_seconds - lost_seconds + rare_seconds) + waited - seen_loss
    seconds[steps] = max(seconds.get(steps, 0.0) + stepped, 0.0)
