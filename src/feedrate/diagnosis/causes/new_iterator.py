"""Each step makes a new iterator, as by `next(iter(loader))`."""

from feedrate.diagnosis.candidates import Candidate
from feedrate.diagnosis.evidence import Evidence


def candidate(evidence: Evidence) -> Candidate | None:
    """Nothing can be made ahead of such a step, so no setting helps until this is put right."""
    if not evidence.is_renewed:
        return None
    return Candidate(
        cause="new-iterator",
        nature="pause",
        share=1.0,
        summary="Each step makes a new iterator, and takes only its first item.",
        evidence=(
            "So each step waits for an epoch to start, and whatever was made ahead is thrown away. "
            "Without a shuffle, every step gets the same records."
        ),
        advice=(
            "Keep one iterator: put `batches = (batch for _ in itertools.count() for batch in "
            "loader)` before the loop, and call `next(batches)` in it."
        ),
        where=evidence.profile.made_at,
    )
