"""The finding for a stall that no cause explains: where most of the time goes, efficient or not."""

from dataclasses import replace

from feedrate.diagnosis.calls import Calls
from feedrate.diagnosis.candidates import Candidate
from feedrate.diagnosis.causes import slow_code
from feedrate.diagnosis.evidence import Evidence
from feedrate.model import figures

# Of its stage. A line with less is not named with the costliest one.
LEAST_LINE_SHARE = 0.2


def last_resort(evidence: Evidence) -> Candidate | None:
    """None only where no stage could be timed."""
    stage = evidence.top(evidence.share)
    if stage is None or not (share := evidence.share(stage)):
        return None
    found = slow_code.of_stage(evidence, stage, share)
    if stage.role == "hand-over":
        advice = "Send less from the workers: smaller types, packed into few arrays."
        found = replace(found, cause="worker-transfer", advice=advice)
    elif evidence.blocked_share(stage) > share / 2:
        waits = f"It waits for {figures.duration(stage.blocked_seconds)} a record."
        advice = "Keep more reads in flight, or fetch more in each."
        found = replace(found, cause="blocking-io", evidence=waits, advice=advice)
    elif stage.lines:
        lines = [each for each in stage.lines if each.share >= LEAST_LINE_SHARE] or stage.lines[:1]
        own = [each for each in lines if each.function == lines[0].function]
        found = slow_code.of_lines(evidence, [(each.share * share, stage, each) for each in own])
    return Calls(evidence).placed(replace(found, fixes=()))
