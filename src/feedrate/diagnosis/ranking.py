"""Which suspects there are, and in what order they are tried and reported."""

from collections.abc import Iterable

from feedrate.diagnosis.causes.table import CAUSES
from feedrate.diagnosis.evidence import Evidence
from feedrate.diagnosis.suspect import Suspect

# Less of the lost time than this is not worth a reader's attention.
LEAST_SHARE = 0.05
# Of two causes that explain the same time, the one that names the work comes first.
RELIEF_DISCOUNT = 0.7


def suspects(evidence: Evidence, is_tuning: bool) -> list[Suspect]:
    """`is_tuning` is False where input is not the limit, and speed is then no concern."""
    found = [suspect for cause in CAUSES if (suspect := cause(evidence))]
    return [each for each in found if is_tuning or each.nature in ("fault", "hazard")]


def ranked(found: Iterable[Suspect]) -> list[Suspect]:
    """Wrong data first, then by how much of the lost time each explains."""
    found = list(found)
    work_share = 1 - min(sum(each.share for each in found if each.nature == "waste"), 1.0)
    avoidable = [each.share for each in found if each.nature == "work"]

    def weight(suspect: Suspect) -> float:
        if suspect.nature == "relief":
            share = RELIEF_DISCOUNT * suspect.share
            # It follows any work that is a large part of what it would hide.
            hidden = [each for each in avoidable if each >= suspect.share / 2]
            return work_share * min([share, *(0.99 * each for each in hidden)])
        return suspect.share * (work_share if suspect.nature == "work" else 1.0)

    return sorted(found, key=lambda each: (each.nature != "fault", -weight(each)))
