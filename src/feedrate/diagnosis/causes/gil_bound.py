"""Threads take turns, because their work holds the GIL."""

from feedrate.agent.profile import StageCost
from feedrate.diagnosis import fixes
from feedrate.diagnosis.candidates import Candidate
from feedrate.diagnosis.evidence import Evidence
from feedrate.model import figures

LEAST_SHARE = 0.3
# Of a stage's own time. Above this, even two threads would hold the GIL more than always.
LEAST_HELD_SHARE = 0.55
# Of the same. Threads that release the GIL for their work queue for it far less.
LEAST_WAIT_SHARE = 0.3


def candidate(evidence: Evidence) -> Candidate | None:
    def contended(stage: StageCost) -> float:
        if stage.runs_in != "threads" or stage.parallelism < 2 or not stage.cpu_seconds:
            return 0.0
        own_seconds = stage.cpu_seconds + stage.blocked_seconds
        holds = (stage.gil_share or 0.0) * stage.cpu_seconds >= LEAST_HELD_SHARE * own_seconds
        waits = (stage.gil_wait_seconds or 0.0) >= LEAST_WAIT_SHARE * own_seconds
        return evidence.cpu_share(stage) if holds or waits else 0.0

    stage, share = evidence.top(contended), evidence.total(contended)
    if stage is None or share < LEAST_SHARE or evidence.cores < 2:
        return None
    busy = evidence.result.busy_cores
    return Candidate(
        cause="gil-bound",
        nature="waste",
        share=share,
        summary=f"{stage.parallelism} threads take turns, as their work holds the GIL.",
        evidence=(
            f"{stage.name} holds it for {figures.share(stage.gil_share or 0.0)} of its CPU time"
            f"{f', and {busy:.1f} of {evidence.cores:g} cores are busy' if busy else ''}."
        ),
        advice="Use processes, or code that releases the GIL.",
        stage=stage.name,
        where=stage.where,
        fixes=fixes.more_cores(evidence, "processes", evidence.profile.workers),
    )
