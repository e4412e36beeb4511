"""Tell a framework's fixed cost for each call from the work that the call does."""

from feedrate.agent.profile import StageCost
from feedrate.diagnosis.evidence import Evidence

# In empty Python calls. Passing one element through a framework's op costs up to about this.
MOST_OVERHEAD_CALLS = 10_000
# A stage that costs fewer copies of its output is busy with the bytes, and not with being called.
LEAST_COPIES = 500


def is_mostly_overhead(evidence: Evidence, stage: StageCost) -> bool:
    """Whether a stage spends little on each record, and yet much for the record's size."""
    yardstick = evidence.yardstick
    size_bytes = max(stage.output_bytes_per_record or 0.0, evidence.record_bytes or 0.0)
    least_seconds = LEAST_COPIES * size_bytes * yardstick.copy_byte_seconds
    return least_seconds <= stage.cpu_seconds <= MOST_OVERHEAD_CALLS * yardstick.call_seconds
