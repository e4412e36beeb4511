"""Undoing the files' compression is most of the work."""

from feedrate.diagnosis.candidates import Candidate
from feedrate.diagnosis.evidence import Evidence
from feedrate.model import figures

LEAST_SHARE = 0.4
# In copies of its output. A light codec such as Snappy or LZ4 costs fewer.
LEAST_COPIES = 8


def candidate(evidence: Evidence) -> Candidate | None:
    dataset = evidence.dataset
    stage = next((each for each in evidence.profile.stages if each.role == "decompress"), None)
    codecs = [each for each in dataset.compression if each != "none"] if dataset else []
    if not (stage and codecs and stage.output_bytes_per_record and stage.cpu_seconds):
        return None
    share, byte_seconds = evidence.share(stage), stage.cpu_seconds / stage.output_bytes_per_record
    if share < LEAST_SHARE or byte_seconds < LEAST_COPIES * evidence.unit_costs.copy_byte_seconds:
        return None
    return Candidate(
        cause="decompression",
        nature="work",
        share=share,
        summary=f"Undoing the {' and '.join(codecs)} compression is most of the work.",
        evidence=(
            f"It is {figures.share(share)} of the cost, at {figures.size(1 / byte_seconds)}/s on "
            "a core."
        ),
        advice="Rewrite the files with a lighter codec, or with none.",
        stage=stage.name,
    )
