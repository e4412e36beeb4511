"""Threads take turns, because their work holds the GIL."""

from feedrate.diagnosis import remedies
from feedrate.diagnosis.evidence import Evidence
from feedrate.diagnosis.suspect import Suspect
from feedrate.model.profile import StageCost
from feedrate.report import figures

LEAST_WAIT_SHARE = 0.2


def suspect(evidence: Evidence) -> Suspect | None:
    def waiting(stage: StageCost) -> float:
        is_pool = stage.runs_in == "threads" and stage.parallelism > 1
        return evidence.part(stage, stage.gil_wait_seconds) if is_pool else 0.0

    stage = evidence.top(waiting)
    if stage is None or evidence.total(waiting) < LEAST_WAIT_SHARE or evidence.cores < 2:
        return None
    share = evidence.total(lambda each: evidence.cpu_share(each) if waiting(each) else 0.0)
    busy = evidence.result.busy_cores
    return Suspect(
        cause="gil-bound",
        nature="waste",
        share=share,
        summary=f"{stage.parallelism} threads take turns, as their work holds the GIL.",
        evidence=(
            f"They wait for it {figures.share(evidence.total(waiting))} of the time"
            f"{f', and {busy:.1f} of {evidence.cores:g} cores are busy' if busy else ''}."
        ),
        advice="Use processes, or code that releases the GIL.",
        stage=stage.name,
        where=stage.where,
        remedies=remedies.more_cores(evidence, "processes", evidence.profile.workers),
    )
