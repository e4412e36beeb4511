"""The records of a diagnosis that follow from the evidence alone."""

from dataclasses import replace

from feedrate.diagnosis.evidence import Evidence
from feedrate.diagnosis.suspect import Change, Suspect
from feedrate.model.diagnosis import Finding, Proof, Stage

# The stages' shares are not known so well that a larger gain could be named.
MOST_SPEEDUP = 100.0


def stages(evidence: Evidence) -> list[Stage]:
    profile = evidence.profile
    named = [(stage.name, stage) for stage in profile.stages]
    # A field's cost is part of the rungs' costs, and is given as a share of the same whole.
    named += [(f"field {stage.name}", stage) for stage in profile.fields]
    return [
        Stage(
            name=name,
            where=stage.where,
            share=min(evidence.share(stage), 1.0) if evidence.total_seconds else None,
            cpu_seconds=stage.cpu_seconds,
            core_wait_seconds=stage.core_wait_seconds,
            gil_wait_seconds=stage.gil_wait_seconds,
            blocked_seconds=stage.blocked_seconds,
            opaque=stage.opaque,
        )
        for name, stage in named
    ]


def unproven(suspect: Suspect, evidence: Evidence, change: Change | None = None) -> Finding:
    """`change` is one that may help, and has not been shown to."""
    is_speed = suspect.nature not in ("fault", "hazard")
    most = suspect.most_speedup or evidence.most_speedup(suspect.share)
    most = min(most, 1 / max(1 - evidence.lost_share, 1e-9))
    return Finding(
        cause=suspect.cause,
        summary=suspect.summary,
        stage=suspect.stage,
        where=suspect.where,
        evidence=suspect.evidence,
        fix=change.code if change else suspect.advice,
        fix_where=change.where if change else suspect.where,
        settings=change.settings if change else None,
        most_speedup=most if is_speed and most <= MOST_SPEEDUP else None,
    )


def proven(
    suspect: Suspect, evidence: Evidence, own: Change, whole: Change, proof: Proof
) -> Finding:
    """`own` is this finding's part of the `whole` change that was proven."""
    is_overtaken = not own.settings.items() <= whole.settings.items()
    finding = unproven(suspect, evidence, whole if is_overtaken else own)
    return replace(finding, settings=whole.settings, proof=proof, most_speedup=None)
