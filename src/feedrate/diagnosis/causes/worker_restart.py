"""The workers are started again for each epoch."""

from statistics import median

from feedrate.diagnosis import fixes
from feedrate.diagnosis.candidates import Candidate
from feedrate.diagnosis.evidence import Evidence
from feedrate.model import figures

LEAST_SHARE = 0.15


def candidate(evidence: Evidence) -> Candidate | None:
    profile, restart_seconds = evidence.profile, evidence.result.epoch_restart_seconds
    if not (profile.workers and profile.workers_restart and restart_seconds):
        return None
    # Workers that persist also need the time of one batch before the epoch's first is there.
    seconds = restart_seconds - (median(profile.task_seconds) if profile.task_seconds else 0.0)
    share = evidence.epoch_share(seconds)
    if share < LEAST_SHARE:
        return None
    found = fixes.switches(evidence, "persistence")
    return Candidate(
        cause="worker-restart",
        nature="pause",
        share=share,
        summary="The workers are started again for each epoch.",
        evidence=(
            f"That takes {figures.duration(seconds)} each time, which is "
            f"{figures.share(share)} of the time lost."
        ),
        advice="Keep the workers from one epoch to the next, or repeat inside the pipeline.",
        where=profile.made_at,
        fixes=found,
        needs_proof=bool(found),
        is_between_epochs=True,
    )
