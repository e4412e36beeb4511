"""Every worker yields the whole stream. It looks fast, and is wrong."""

from feedrate.diagnosis.candidates import Candidate
from feedrate.diagnosis.evidence import Evidence


def candidate(evidence: Evidence) -> Candidate | None:
    if not evidence.copies:
        return None
    stage = evidence.top(lambda each: (each.role == "read") + evidence.share(each))
    return Candidate(
        cause="duplicate-records",
        nature="fault",
        share=1.0,
        summary="The workers deliver the same records, so the rate is too good and the data wrong.",
        evidence=f"Each record comes {evidence.copies:.2g} times in an epoch.",
        advice="Give each worker its own share of the stream, by its id and the number of workers.",
        stage=stage.name if stage else None,
        where=(stage.where if stage else None) or evidence.profile.made_at,
    )
