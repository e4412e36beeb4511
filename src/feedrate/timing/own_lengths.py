"""The engine's warnings, for the commands that choose the length of their trials themselves."""

import re
from dataclasses import replace

from feedrate.model.result import Caveat, Result

_OF_MEASURE_ALONE = re.compile(r"--(epochs|steps)\b")


def within_budget(result: Result) -> Result:
    """Where a warning advises an option that only `measure` has, more time is the remedy."""
    return replace(result, warnings=list(map(_reworded, result.warnings)))


def _reworded(caveat: Caveat) -> Caveat:
    if not _OF_MEASURE_ALONE.search(caveat.message.partition("\n")[0]):
        return caveat
    sentences = re.split(r"(?<=\.) ", caveat.message)
    kept = [each for each in sentences if not _OF_MEASURE_ALONE.search(each)]
    return Caveat(caveat.code, " ".join([*kept, "A longer --budget may mend that."]))
