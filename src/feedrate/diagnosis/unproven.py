"""A diagnosis from evidence alone, where nothing can be tried."""

from feedrate.diagnosis import findings, ranking
from feedrate.diagnosis.evidence import Evidence
from feedrate.model.diagnosis import Diagnosis, verdict_of

# What only an experiment could settle is mentioned if it would explain this much.
LEAST_GUESSED_SHARE = 0.4


def diagnose_unproven(evidence: Evidence) -> Diagnosis:
    result = evidence.result
    verdict = verdict_of(result.stall_share)
    found = ranking.suspects(evidence, is_tuning=verdict != "not-input-bound")
    likely = [each for each in found if not each.needs_proof or each.share >= LEAST_GUESSED_SHARE]
    # Only comparing two epochs shows that work is repeated.
    likely = [each for each in likely if each.cause != "repeated-work"]
    return Diagnosis(
        verdict=verdict,
        stall_share=result.stall_share,
        step_seconds=result.step_seconds,
        stages=findings.stages(evidence),
        findings=[findings.unproven(each, evidence) for each in ranking.ranked(likely)],
        notes=list(evidence.profile.blind_spots),
    )
