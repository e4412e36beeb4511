"""The diagnosis of a loader that was only watched."""

from dataclasses import replace
from typing import Any

from feedrate.diagnosis.evidence import Evidence
from feedrate.diagnosis.unproven import diagnose_unproven
from feedrate.jobs.track import Track
from feedrate.jobs.track_profile import profile_of
from feedrate.model.diagnosis import Diagnosis, Finding, Stage
from feedrate.model.result import Estimate, Result
from feedrate.model.run import Machine

# Restarts that lose less than this share of the time are not worth a finding.
LEAST_RESTART_SHARE = 0.1


def diagnosis_of(track: Track, result: Result, machine: Machine) -> Diagnosis:
    if result.rate is None:
        return Diagnosis(verdict="unknown", stall_share=None)
    profile = profile_of(track, result, machine.usable_cores)
    found = diagnose_unproven(Evidence(profile=profile, result=result, machine=machine))
    findings = [each for each in found.findings if not _is_restart(each)]
    if restarted := _with_restarts(result):
        overall = diagnose_unproven(Evidence(profile=profile, result=restarted, machine=machine))
        findings += filter(_is_restart, overall.findings)
    found = replace(found, findings=findings)
    ops = (track.facts.stages or {}).get("ops")
    return _as_ops(found, ops) if ops else found


def _is_restart(finding: Finding) -> bool:
    return finding.cause == "worker-restart"


def _with_restarts(result: Result) -> Result | None:
    """As `measure` would give it. A watched loader's rate and stall share leave restarts out."""
    share = result.loop.restart_share if result.loop else None
    if not (share and share >= LEAST_RESTART_SHARE and result.rate and result.items_per_second):
        return None
    return replace(
        result,
        rate=Estimate(result.rate.value * (1 - share), None, None),
        items_per_second=result.items_per_second * (1 - share),
        stall_share=1 - (1 - (result.stall_share or 0.0)) * (1 - share),
    )


def _as_ops(found: Diagnosis, ops: list[dict[str, Any]]) -> Diagnosis:
    """List every op of a tf.data pipeline, and claim nothing about those that were not timed."""
    timed = {stage.name: stage for stage in found.stages if not stage.opaque}
    if found.verdict != "input-bound":  # the pipeline then idles, so its whole cost is unknown
        timed = {name: replace(stage, share=None) for name, stage in timed.items()}
    stages = [
        timed.get(op["label"])
        or Stage(name=op["label"], where=op["where"], share=None, opaque="not timed")
        for op in ops
    ]
    findings = [each for each in found.findings if each.stage in timed]
    return replace(found, stages=stages, findings=findings)
