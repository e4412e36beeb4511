"""The batches in flight do not fit in shared memory."""

from feedrate.diagnosis.candidates import Candidate
from feedrate.diagnosis.evidence import Evidence
from feedrate.model import figures


def candidate(evidence: Evidence) -> Candidate | None:
    profile = evidence.profile
    items = profile.items_in_flight or 0
    if not (profile.workers and (needed_bytes := evidence.shm_overflow_bytes(items))):
        return None
    return Candidate(
        cause="shared-memory",
        nature="fault",
        share=1.0,
        summary="The batches in flight can outgrow /dev/shm, which kills a worker.",
        evidence=(
            f"{items} items of {figures.size(needed_bytes / items)} need "
            f"{figures.size(needed_bytes)}, and it holds {figures.size(evidence.shm_bytes or 0)}."
        ),
        advice=(
            f"Raise /dev/shm to {figures.size(2 * needed_bytes)} (docker run --shm-size), or use "
            "fewer workers, less prefetching or smaller types."
        ),
        where=profile.made_at,
    )
