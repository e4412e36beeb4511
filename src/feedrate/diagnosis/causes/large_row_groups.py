"""A row group is so large that one reader decodes it while all else waits."""

from feedrate.diagnosis.candidates import Candidate
from feedrate.diagnosis.evidence import Evidence
from feedrate.model import figures

# Parquet's writers aim for row groups of about this size on disk, or less.
LARGE_BYTES = 128e6
LEAST_SHARE = 0.3


def candidate(evidence: Evidence) -> Candidate | None:
    dataset, result = evidence.dataset, evidence.result
    if not (dataset and dataset.row_groups and dataset.disk_bytes and dataset.records):
        return None
    group_bytes = dataset.disk_bytes / dataset.row_groups
    group_records = dataset.records / dataset.row_groups
    seconds = result.epoch_restart_seconds or result.first_item_seconds or 0.0
    # With fewer groups than cores, the cores that get none are lost as well.
    idle_share = max(1 - dataset.row_groups / evidence.cores, 0.0)
    share = max(evidence.epoch_share(seconds), idle_share)
    size_bytes = max(group_bytes, group_records * (evidence.record_bytes or 0.0))
    holds_up = evidence.epoch_share(seconds) >= LEAST_SHARE or size_bytes >= LARGE_BYTES
    if size_bytes < LARGE_BYTES / 8 or (share < LEAST_SHARE and group_bytes < 2 * LARGE_BYTES):
        return None
    return Candidate(
        cause="large-row-groups",
        nature="pause" if holds_up else "relief",
        share=max(share, LEAST_SHARE),
        summary="The row groups are too large to share out among readers.",
        evidence=(
            f"{dataset.row_groups:,} of {figures.size(group_bytes)} and {group_records:,.0f} "
            f"records each; an epoch's first item takes {figures.duration(seconds)}."
        ),
        advice="Rewrite the files with smaller row groups: several for each reader.",
    )
