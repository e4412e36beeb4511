"""Moving the batches out of the workers costs more than is gained by having them."""

from feedrate.agent.profile import StageCost
from feedrate.diagnosis import fixes
from feedrate.diagnosis.candidates import Candidate
from feedrate.diagnosis.evidence import Evidence
from feedrate.model import figures

LEAST_SHARE = 0.3
# Any workers' hand-over is a good part of a cheap batch. Unless it is most of the cost, and the
# step loses a quarter of its time, only a gain makes it a fault.
SURE_SHARE = 0.5
SURE_STALL_SHARE = 0.25


def candidate(evidence: Evidence) -> Candidate | None:
    def moving(stage: StageCost) -> float:
        if stage.role == "batch" and stage.runs_in == "processes":
            # A worker collates into shared memory, whose pages the kernel has to supply.
            return evidence.part(stage, stage.system_seconds)
        return evidence.share(stage) if stage.role == "hand-over" else 0.0

    profile, share = evidence.profile, evidence.total(moving)
    stage = evidence.top(moving)
    if not profile.workers or stage is None or share < LEAST_SHARE:
        return None
    # Doing without workers also ends their restarts, which is then all that it gains.
    if evidence.epoch_share(evidence.result.epoch_restart_seconds) > 1 - LEAST_SHARE:
        return None
    load = [f"{profile.item_arrays:,.0f} arrays"] if (profile.item_arrays or 0) >= 2 else []
    load += [figures.size(profile.item_bytes)] if profile.item_bytes else []
    return Candidate(
        cause="worker-transfer",
        nature="work",
        share=share,
        summary="Moving batches out of the workers costs much of what making them does.",
        evidence=(
            f"It is {figures.share(share)} of the cost"
            f"{', for ' + ' and '.join(load) + ' an item' if load else ''}."
        ),
        advice="Send less: smaller types, converted after the hand-over, packed into few arrays.",
        stage=stage.name,
        where=profile.made_at,
        fixes=fixes.counts(evidence, "processes", [0]),
        needs_proof=share < SURE_SHARE or (evidence.result.stall_share or 0.0) < SURE_STALL_SHARE,
    )
