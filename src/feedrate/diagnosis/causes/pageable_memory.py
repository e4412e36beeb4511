"""Batches reach a CUDA device from memory that is not pinned."""

from feedrate.diagnosis import fixes
from feedrate.diagnosis.candidates import Candidate
from feedrate.diagnosis.evidence import Evidence
from feedrate.model import figures


def candidate(evidence: Evidence) -> Candidate | None:
    """The cost is inside the step, where only an experiment with the real one can show it."""
    found, item_bytes = fixes.switches(evidence, "pinning"), evidence.profile.item_bytes
    if not (found and item_bytes and evidence.has_real_step):
        return None
    return Candidate(
        cause="pageable-memory",
        nature="waste",
        share=0.0,
        summary="Each batch is copied to the device from pageable memory.",
        evidence=f"A batch has {figures.size(item_bytes)}, and the step waits for its copy.",
        advice="Pin the batches, and copy them with non_blocking=True.",
        where=evidence.profile.made_at,
        fixes=found,
        needs_proof=True,
        is_unseen=True,
    )
