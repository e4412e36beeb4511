"""The loop takes several items at once, as for gradient accumulation, and fewer lie ready."""

from feedrate.diagnosis import fixes
from feedrate.diagnosis.candidates import Candidate
from feedrate.diagnosis.evidence import Evidence


def candidate(evidence: Evidence) -> Candidate | None:
    profile, burst_items = evidence.profile, evidence.burst_items
    deeper = fixes.deep_enough(evidence, profile.workers)
    if not (profile.workers and deeper):
        return None
    ready_items = profile.workers * fixes.items_ahead_of_each(evidence)
    return Candidate(
        cause="shallow-prefetch",
        nature="pause",
        share=1 - ready_items / burst_items,
        summary="The loop takes more items at once than the workers keep ready.",
        evidence=f"It takes {burst_items} in a row, and they stop once {ready_items} are ready.",
        advice="Prefetch as many items as one update takes.",
        where=profile.made_at,
        fixes=(fixes.Fix((deeper,)),),
        needs_proof=True,
    )
