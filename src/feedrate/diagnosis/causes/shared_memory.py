"""The batches in flight do not fit in shared memory."""

from feedrate.agent.profile import TunableKind
from feedrate.diagnosis.evidence import Evidence
from feedrate.diagnosis.suspect import Change, Suspect
from feedrate.model import figures

# Other programs use it too, and the count in flight is not exact.
MOST_SHARE = 0.8
# Items ahead for each worker, where a loader without workers states none: PyTorch's default.
USUAL_PREFETCH = 2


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


def overflow_bytes(evidence: Evidence, change: Change) -> float | None:
    """What a change would need, if that is too much. A trial with no step never fills a queue."""

    def count(kind: TunableKind) -> int:
        values = (change.settings.get(each.setting, each.now) for each in evidence.tunables(kind))
        return max((each for each in values if isinstance(each, int)), default=0)

    workers, item_bytes = count("processes"), evidence.profile.item_bytes
    if not (workers and item_bytes and evidence.shm_bytes):
        return None
    items = workers * (count("prefetch") or USUAL_PREFETCH) + 1
    is_deeper = items > (evidence.profile.items_in_flight or 0) + 1
    needed_bytes = items * item_bytes
    return needed_bytes if is_deeper and needed_bytes >= MOST_SHARE * evidence.shm_bytes else None
