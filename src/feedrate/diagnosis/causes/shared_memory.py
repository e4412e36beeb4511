"""The batches in flight do not fit in shared memory."""

from feedrate.diagnosis.evidence import Evidence
from feedrate.diagnosis.suspect import Suspect
from feedrate.report import figures

# Other programs use it too, and the count in flight is not exact.
MOST_SHARE = 0.8


def suspect(evidence: Evidence) -> Suspect | None:
    profile = evidence.profile
    room_bytes, items = evidence.shm_bytes, profile.items_in_flight
    if not (profile.workers and room_bytes and items and profile.item_bytes):
        return None
    needed_bytes = items * profile.item_bytes
    if needed_bytes < MOST_SHARE * room_bytes:
        return None
    return Suspect(
        cause="shared-memory",
        nature="fault",
        share=1.0,
        summary="The batches in flight can outgrow /dev/shm, which kills a worker.",
        evidence=(
            f"{items} items of {figures.size(profile.item_bytes)} need "
            f"{figures.size(needed_bytes)}, and it holds {figures.size(room_bytes)}."
        ),
        advice=(
            f"Raise /dev/shm to {figures.size(2 * needed_bytes)} (docker run --shm-size), or use "
            "fewer workers, less prefetching or smaller types."
        ),
        where=profile.made_at,
    )
