"""Which suspects there are, and in what order they are tried and reported."""

from collections.abc import Container, Iterable

from feedrate.diagnosis.causes.table import CAUSES
from feedrate.diagnosis.evidence import Evidence
from feedrate.diagnosis.suspect import Nature, Suspect

# Less of the lost time than this is not worth a reader's attention.
LEAST_SHARE = 0.05
# Of two causes that explain the same time, the one that names the work comes first.
RELIEF_DISCOUNT = 0.7
# A pause can be ended altogether, while some of any work has to stay.
WORK_DISCOUNT = 0.7
# Leaves the causes behind it in their own order.
MOST_SHARE = 0.99


def suspects(evidence: Evidence, is_tuning: bool) -> list[Suspect]:
    """`is_tuning` is False where input is not the limit, and speed is then no concern."""
    found = [suspect for cause in CAUSES if (suspect := cause(evidence))]
    return [each for each in found if is_tuning or each.nature in ("fault", "hazard")]


def ranked(found: Iterable[Suspect], kept: Container[str] = ()) -> list[Suspect]:
    """Wrong data first, then by how much of the lost time each explains.

    Those that the others leave little to explain are dropped, unless their causes are `kept`.
    """
    found = list(found)

    def rest(nature: Nature) -> float:
        return 1 - min(sum(each.share for each in found if each.nature == nature), MOST_SHARE)

    def weight(suspect: Suspect) -> float:
        share = suspect.share
        if suspect.nature == "relief":
            # It follows any work that is a large part of what it would hide.
            hidden = [each.share for each in found if each.nature == "work"]
            share = min([RELIEF_DISCOUNT * share, *(0.99 * it for it in hidden if it >= share / 2)])
        if suspect.nature in ("work", "relief"):
            share *= rest("waste")
        if suspect.nature in ("waste", "work", "relief"):
            share *= WORK_DISCOUNT * rest("pause")
        return share

    worthy = [each for each in found if each.cause in kept or weight(each) >= LEAST_SHARE]
    return sorted(worthy, key=lambda each: (each.nature != "fault", -weight(each)))
