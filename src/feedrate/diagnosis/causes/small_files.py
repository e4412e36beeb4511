"""The dataset is in so many small files that opening them is the work."""

from feedrate.diagnosis.candidates import Candidate
from feedrate.diagnosis.evidence import Evidence
from feedrate.model import figures

# Fewer are a usual number of shards, however small the dataset.
FEWEST_FILES = 50
# A disk reads this much in about the time that opening a file takes.
SMALL_BYTES = 256e3
LEAST_SHARE = 0.35
# In empty Python calls: what opening a file and starting a reader on it costs, at the most.
MOST_OPENING_CALLS = 60_000


def candidate(evidence: Evidence) -> Candidate | None:
    dataset, records = evidence.dataset, evidence.epoch_records or evidence.profile.records
    if not (dataset and dataset.disk_bytes and dataset.files and dataset.files >= FEWEST_FILES):
        return None
    file_bytes = dataset.disk_bytes / dataset.files
    seconds = sum(stage.seconds for stage in evidence.profile.stages) * records / dataset.files
    share = evidence.total(lambda stage: evidence.share(stage) * (stage.role == "read"))
    # A file of records is also parsed by itself, so each stage pays for it.
    is_overhead = seconds <= MOST_OPENING_CALLS * evidence.unit_costs.call_seconds
    if is_overhead and not evidence.has_a_file_per_record:
        share = 1.0
    if file_bytes > SMALL_BYTES or share < LEAST_SHARE:
        return None
    reading = evidence.top(lambda stage: stage.role == "read")
    return Candidate(
        cause="small-files",
        nature="waste",
        share=share,
        summary="The records are spread over many small files.",
        evidence=(
            f"{dataset.files:,} files of {figures.size(file_bytes)} take "
            f"{figures.duration(seconds)} each."
        ),
        advice="Pack them into shards of 100 MB or so.",
        stage=reading.name if reading else None,
    )
