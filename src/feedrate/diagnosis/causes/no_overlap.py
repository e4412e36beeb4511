"""Loading and the step take turns."""

from dataclasses import replace

from feedrate.agent.profile import StageCost
from feedrate.diagnosis import fixes
from feedrate.diagnosis.candidates import LEAST_SHARE, Candidate
from feedrate.diagnosis.evidence import Evidence
from feedrate.diagnosis.fixes import Fix
from feedrate.model import figures

# Overlap is the cause where it alone would end this much of the wait. Else it is a last touch.
LEADING_SHARE = 0.7
# Of the wait. If making an item takes less, most of the wait was a pause, which may not come again.
LEAST_EXPLAINED_SHARE = 0.5


def candidate(evidence: Evidence) -> Candidate | None:
    step_seconds, lost_share = evidence.result.step_seconds, evidence.lost_share
    if not step_seconds or lost_share >= 1 or evidence.dataset or evidence.profile.workers:
        return None
    stages, loop = evidence.profile.stages, evidence.result.loop
    if any(map(_works_ahead, stages)) or (loop and loop.is_in_background):
        return None
    in_turn = [each for each in stages if each.runs_in == "consumer" and each.role != "hand-over"]
    wait_seconds = step_seconds * lost_share / (1 - lost_share)
    if sum(map(evidence.share, in_turn)) < 0.5:
        return None
    share = min(step_seconds / wait_seconds, 1.0)
    item_seconds = sum(each.seconds for each in in_turn) * evidence.records_per_item
    leads = share >= LEADING_SHARE and item_seconds >= LEAST_EXPLAINED_SHARE * wait_seconds
    stage = max(in_turn, key=evidence.share)
    found = _in_background(evidence) or fixes.counts(evidence, "processes", [1])
    return Candidate(
        cause="no-overlap",
        nature="pause",
        share=share if leads else LEAST_SHARE,
        summary="Nothing is loaded while the step runs.",
        evidence=(
            f"Each item is made when it is asked for: the {figures.duration(step_seconds)} step "
            f"waits {figures.duration(wait_seconds)} for it."
        ),
        advice="Load the next items in the background.",
        stage=stage.name,
        where=stage.where,
        fixes=found,
        needs_proof=bool(found) or not leads,
        # What could not be opened may have a buffer in it.
        is_unseen=bool(stage.opaque),
        is_last_touch=not leads,
    )


def restated(earlier: Candidate, evidence: Evidence) -> Candidate:
    """With the wait that the verdict gives, which rests on more trials than the first did."""
    if earlier.cause != "no-overlap" or earlier.behind or not (now := candidate(evidence)):
        return earlier
    return replace(earlier, evidence=now.evidence)


def _works_ahead(stage: StageCost) -> bool:
    """A library's pool only helps with a call that its caller waits for."""
    is_helping = stage.role == "other" and stage.runs_in == "threads"
    return stage.role == "buffer" or (stage.runs_in != "consumer" and not is_helping)


def _in_background(evidence: Evidence) -> tuple[Fix, ...]:
    """A thread, where there is one to be had: it is cheaper than a process."""
    if evidence.tunables("threads") and not evidence.tunables("prefetch"):
        return fixes.counts(evidence, "threads", [1])
    # A DataLoader's prefetching is its workers'.
    is_unset = any(tunable.now is None for tunable in evidence.tunables("prefetch"))
    if is_unset and evidence.tunables("processes"):
        return ()
    return fixes.counts(evidence, "prefetch", [max(evidence.burst_items, 2)])
