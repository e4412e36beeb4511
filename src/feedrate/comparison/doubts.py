"""What else sets two sides apart, and so may be in their speed-up."""

from dataclasses import asdict

from feedrate.comparison.records import OTHER_RECORDS
from feedrate.model.comparison import Difference
from feedrate.model.result import Caveat, Result
from feedrate.model.run import Machine
from feedrate.timing.caveats import NOT_STEADY


def differences(baseline: Machine | None, candidate: Machine | None) -> list[Difference]:
    if baseline is None or candidate is None:
        return []
    old, new = ({**asdict(each), **each.versions} for each in (baseline, candidate))
    return [
        Difference(key, old.get(key), new.get(key))
        for key in old | new
        if key != "versions" and old.get(key) != new.get(key)
    ]


def doubts(baseline: Result, candidate: Result) -> list[Caveat]:
    """Reasons why a ratio of the two rates may not be what it seems."""
    found, both = [], (baseline, candidate)
    if any(caveat.code == NOT_STEADY for result in both for caveat in result.warnings):
        message = "A side's rate never settled, so the speed-up holds only for a trial's length."
        found.append(Caveat(NOT_STEADY, message))
    if not all(map(has_rate, both)):
        return found
    if baseline.step_seconds != candidate.step_seconds:
        message = "The runs had different values of --step-time, which is in their rates."
        found.append(Caveat("other-step", message))
    sizes = [result.epoch_records for result in both]
    if all(sizes) and sizes[0] != sizes[1]:
        message = (
            f"An epoch has {sizes[0]:,} records in the baseline and {sizes[1]:,} in the candidate, "
            "so they do not deliver the same data, or their records are counted differently."
        )
        found.append(Caveat(OTHER_RECORDS, message))
    return found


def has_rate(result: Result) -> bool:
    rate = result.rate
    return rate is not None and all(each is None or each > 0 for each in asdict(rate).values())
