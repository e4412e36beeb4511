"""Compare two saved runs, case by case."""

import os
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

from feedrate.agent.errors import UsageError
from feedrate.comparison import confounders
from feedrate.comparison.confounders import has_rate
from feedrate.model import runfile
from feedrate.model.comparison import Compared, Comparison
from feedrate.model.measured import NO_TRACE, UNFINISHED
from feedrate.model.result import Caveat, Result
from feedrate.model.rows import labels_of
from feedrate.model.run import Run
from feedrate.model.values import name_of
from feedrate.timing import intervals
from feedrate.timing.intervals import unpaired_speedup
from feedrate.timing.pair_goal import PairGoal
from feedrate.timing.pairing import memory_change_bytes

_UNPAIRED = Caveat(
    "unpaired",
    "These runs were not paired, so whatever else changed between them, such as the machine's "
    "load, is in the speed-up. To be sure, compare the two sources themselves.",
)
# From the surest way to know a case again to the least sure. A setting or a file's name may be
# the very thing that was changed.
_KEYS: tuple[Callable[[Result], Hashable], ...] = (
    lambda result: (result.unit, result.name, repr(sorted(result.settings.items()))),
    # A curve has a `memcpy` at every size.
    lambda result: (
        result.unit,
        result.name,
        result.unit == "bytes" and result.settings.get("size_mb"),
    ),
    lambda result: (
        (result.unit, repr(sorted(result.settings.items()))) if result.settings else id(result)
    ),
)


def is_run(given: Any) -> bool:
    if isinstance(given, str | os.PathLike):
        return runfile.may_be_one(given)
    return isinstance(given, Run)


def compare_saved(given: list[Any], goal: PairGoal, command: list[str], started: str) -> Run:
    """The results and the machine are the candidate's."""
    old, new = _loaded(given)
    before, after = list(old.results or ()), list(new.results or ())
    labels = dict(zip(map(id, before + after), labels_of(before) + labels_of(after), strict=True))
    pairs = _take_matches(before, after)
    if not pairs:
        raise UsageError(
            f"The two runs have no case in common: one has {_listed(before)}, and the other "
            f"{_listed(after)}. Save both with the same command."
        )
    rated = sum(all(map(has_rate, pair)) for pair in pairs)
    false_alarm_rate = goal.false_alarm_rate / max(rated, 1)
    comparisons = []
    for a, b in pairs:
        found = _comparison(a, b, goal, false_alarm_rate)
        # Only the user's own pipeline can repeat records, and a saved one cannot be looked at.
        if not (old.dataset and new.dataset):
            found, _ = confounders.allowing_for_repeats(
                found, b, confounders.repeats_by_epochs(a, b)
            )
        comparisons.append(replace(found, baseline=labels[id(a)], candidate=labels[id(b)]))
    return Run(
        command=command,
        started=started,
        machine=new.machine,
        results=list(map(_without_old_errors, new.results or ())),
        comparisons=comparisons,
        compared=Compared(
            paired=False,
            differences=confounders.differences(old.machine, new.machine),
            only_baseline=[labels[id(result)] for result in before],
            only_candidate=[labels[id(result)] for result in after],
        ),
    )


def _without_old_errors(result: Result) -> Result:
    """They were the earlier command's failure, and are not this one's."""
    old = (NO_TRACE, UNFINISHED)
    return replace(result, warnings=[each for each in result.warnings if each.code not in old])


def _other_settings(baseline: Result, candidate: Result) -> list[Caveat]:
    old, new = baseline.settings, candidate.settings
    changes = [
        f"{name} from {old.get(name, 'unset')} to {new.get(name, 'unset')}"
        for name in old | new
        if old.get(name) != new.get(name)
    ]
    message = f"The settings changed: {', '.join(changes)}."
    return [Caveat("other-settings", message)] if changes else []


def _loaded(given: list[Any]) -> list[Run]:
    loaded = [
        each if isinstance(each, Run) else runfile.load(each) for each in given if is_run(each)
    ]
    if len(loaded) < 2:
        for each in given:
            if not is_run(each) and _is_file_or_absent(each):
                runfile.load(each)
        raise UsageError(
            "A saved run is compared with another saved run. Save one with feedrate measure "
            "SOURCE -o FILE, or name two sources."
        )
    for each, run in zip(given, loaded, strict=True):
        if not run.results:
            raise UsageError(
                f"{name_of(each)} holds no rates: it comes from {' '.join(run.command[:2])}. "
                "Compare runs of a command that times something, such as measure."
            )
    return loaded


def _is_file_or_absent(given: Any) -> bool:
    """Whether it may have been meant for a run file, so that `load` has the better message."""
    is_path = isinstance(given, str | os.PathLike)
    return is_path and ":" not in name_of(given) and not os.path.isdir(given)


def _take_matches(before: list[Result], after: list[Result]) -> list[tuple[Result, Result]]:
    """Leaves the two lists with the cases that have no match.

    A key must single out a case in its whole run. Two cases that are merely left over, such as a
    function that was removed and one that was added, are not a pair.
    """
    if len(before) == len(after) == 1 and before[0].unit == after[0].unit:
        return [(before.pop(), after.pop())]
    old, new, pairs = list(before), list(after), []
    for key in _KEYS:
        counts = Counter(map(key, old)), Counter(map(key, new))
        others = {key(result): result for result in after}
        for result in list(before):
            if key(result) in others and counts[0][key(result)] == counts[1][key(result)] == 1:
                pairs.append((result, others[key(result)]))
                before.remove(result)
                after.remove(others[key(result)])
    return sorted(pairs, key=lambda pair: old.index(pair[0]))


def _independent_trials(result: Result) -> int:
    """On a cluster, the trials of a round together give one rate."""
    return len({each.round for each in result.trials} - {None}) or len(result.trials)


def _comparison(old: Result, new: Result, goal: PairGoal, false_alarm_rate: float) -> Comparison:
    speedup = reason = None
    if old.rate and new.rate and has_rate(old) and has_rate(new):
        speedup = unpaired_speedup(
            (old.rate, _independent_trials(old)),
            (new.rate, _independent_trials(new)),
            false_alarm_rate,
        )
        reason = None if speedup.low else "A run has only one trial of it, and so no interval."
    else:
        side, result = ("candidate", new) if has_rate(old) else ("baseline", old)
        what = {"ok": "has no rate", "failed": "failed", "skipped": "was skipped"}[result.status]
        reason = f"It {what} in the {side}."
    return Comparison(
        baseline=old.name,
        candidate=new.name,
        speedup=speedup,
        verdict=intervals.verdict(speedup, goal.margin),
        unit=new.unit,
        baseline_rate=old.rate,
        candidate_rate=new.rate,
        design="unpaired",
        margin=goal.margin,
        max_slowdown=goal.max_slowdown,
        gate=intervals.gate(speedup, goal.max_slowdown),
        memory_change_bytes=memory_change_bytes(old, new),
        reason=reason,
        warnings=[_UNPAIRED, *_other_settings(old, new), *confounders.doubts(old, new)],
    )


def _listed(results: list[Result]) -> str:
    names = [f"{result.name} ({result.unit}/s)" for result in results]
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
