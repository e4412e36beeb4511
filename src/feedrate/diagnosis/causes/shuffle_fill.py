"""A large buffer of costly records has to fill before an epoch's first item."""

from feedrate.diagnosis import fixes
from feedrate.diagnosis.candidates import Candidate
from feedrate.diagnosis.evidence import Evidence
from feedrate.model import figures

# In batches. A smaller buffer is filled as fast as a prefetch queue is.
FEWEST_ITEMS = 8
LEAST_SHARE = 0.25
# A pause this long is worth ending, however long the epoch.
NOTICED_SECONDS = 2.0


def candidate(evidence: Evidence) -> Candidate | None:
    profile, result = evidence.profile, evidence.result
    stage = next((each for each in reversed(profile.stages) if each.role == "shuffle"), None)
    records = profile.records_before_first_item or 0
    seconds = result.epoch_restart_seconds or result.first_item_seconds or 0.0
    # A buffer that workers fill lies in some stage behind them.
    behind = (e for e in profile.stages[::-1] if e.runs_in == "consumer" and e.role != "hand-over")
    stage = stage or (next(behind, None) if profile.workers else None)
    if stage is None or records < FEWEST_ITEMS * evidence.records_per_item:
        return None
    is_seen = stage.role == "shuffle"
    # Only what comes before the buffer could be moved behind it. The user's function may do both.
    before = profile.stages[: profile.stages.index(stage) + bool(stage.lines or not is_seen)]
    share = evidence.epoch_share(seconds)
    if sum(map(evidence.share, before)) < 0.5 or (
        share < LEAST_SHARE and seconds < NOTICED_SECONDS
    ):
        return None
    record_bytes = (stage.output_bytes_per_record if is_seen else None) or evidence.record_bytes
    held = f" ({figures.size(records * record_bytes)})" if record_bytes else ""
    return Candidate(
        cause="shuffle-fill",
        nature="pause",
        share=max(share, LEAST_SHARE / 2),
        summary="Each epoch stalls while a shuffle buffer fills with finished records.",
        evidence=(
            f"{records:,} records{held} are made before the first item, in "
            f"{figures.duration(seconds)}."
        ),
        advice="Shuffle before decoding: file names, indices or stored records.",
        stage=stage.name if is_seen else None,
        where=(stage.made_at or stage.where) if is_seen else profile.made_at,
        fixes=fixes.switches(evidence, "shuffle-first"),
        is_between_epochs=True,
    )
