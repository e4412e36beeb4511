"""Memory grows for as long as the pipeline runs."""

from feedrate.diagnosis.candidates import Candidate
from feedrate.diagnosis.evidence import Evidence
from feedrate.model import figures

# Less than this while it was watched may be the allocator settling.
LEAST_BYTES = 24e6
LEAST_SHARE_OF_MEMORY = 0.1
# Beyond those in flight: items that are being made, or are freed and not yet given back.
SETTLING_ITEMS = 4
# It ends a run sooner or later, so only a long pause comes before it.
SHARE = 0.7


def candidate(evidence: Evidence) -> Candidate | None:
    profile = evidence.profile
    grown_bytes = (profile.growth_bytes_per_record or 0.0) * profile.records
    held_bytes = (SETTLING_ITEMS + (profile.items_in_flight or 0)) * (profile.item_bytes or 0)
    least_bytes = LEAST_SHARE_OF_MEMORY * (profile.private_bytes or 0)
    if grown_bytes < max(LEAST_BYTES, least_bytes, held_bytes):
        return None
    stage = evidence.top(lambda each: each.page_faults_per_record or 0.0)
    return Candidate(
        cause="memory-growth",
        nature="hazard",
        share=SHARE,
        summary=f"{'The workers keep' if profile.workers else 'The pipeline keeps'} taking memory.",
        evidence=(
            f"It grew by {figures.size(profile.growth_bytes_per_record or 0.0)} a record, "
            f"{figures.size(grown_bytes)} in {figures.duration(profile.seconds)}."
        ),
        advice=(
            "Hold the dataset in flat arrays, since a forked worker copies each Python object that "
            "it touches, and bound any buffer."
            if profile.workers
            else "Bound the list, cache or buffer that keeps something of each record."
        ),
        stage=stage.name if stage else None,
        where=stage.where if stage else None,
    )
