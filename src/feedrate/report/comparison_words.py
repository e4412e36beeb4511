"""What a comparison comes to, in sentences for any report."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import get_args

from feedrate.agent.settings import SettingValue
from feedrate.model import figures
from feedrate.model.comparison import Compared, Comparison, Verdict

_DESIGNS = {"slices": "taking turns in slices of 10 ms", "trials": "run one after the other"}
HEADERS = ("speed-up", "95% interval", "memory")


def verdict(comparison: Comparison) -> str:
    speedup = comparison.speedup
    if speedup is None or speedup.low is None:
        so_far = (
            f" It looks like {figures.count(speedup.value)}x the baseline's rate."
            if speedup
            else ""
        )
        return f"Inconclusive. {figures.line(comparison.reason or '')}{so_far}"
    bounds = figures.interval(speedup.low, speedup.high)
    ratio = f"{figures.count(speedup.value)}x the baseline's rate ({bounds})"
    return {
        "faster": f"Faster: {ratio}.",
        "slower": f"Slower: {ratio}, or {_percent(1 / speedup.value - 1, 2)} more time.",
        "same": f"The same within {_percent(comparison.margin or 0)}: {ratio}.",
        "inconclusive": f"Inconclusive: {ratio}.",
    }[comparison.verdict]


def gate(comparisons: list[Comparison]) -> str | None:
    gated = [each for each in comparisons if each.gate]
    if not gated:
        return None
    limit = f"more than {_percent(gated[0].max_slowdown or 0)} slower"

    def those(state: str) -> str:
        names = [case_name(each) for each in gated if each.gate == state]
        return "the candidate" if names and len(gated) == 1 else "; ".join(names)

    if failed := those("failed"):
        return f"Gate failed: {failed} is {limit}."
    if undecided := those("undecided"):
        return f"Gate not failed, but {undecided} could be {limit}."
    return f"Gate passed: {'the candidate is not' if len(gated) == 1 else 'no case is'} {limit}."


def more(comparisons: list[Comparison]) -> str | None:
    """What it would take to settle the open questions."""
    open_ones = [
        each
        for each in comparisons
        if each.design != "unpaired"
        and (each.verdict == "inconclusive" or each.gate == "undecided")
    ]
    if needs := [each.more_seconds for each in open_ones if each.more_seconds]:
        # The cases share a budget equally.
        seconds = math.ceil(max(needs) * len(comparisons))
        rounded = figures.count(seconds, 2 if seconds > 9 else 1)
        return f"About {rounded} s more of --budget may settle it."
    if any(each.speedup for each in open_ones):
        return "With this much noise, a longer --budget is unlikely to settle it."
    return None


def case_name(comparison: Comparison) -> str:
    baseline = comparison.baseline.removesuffix(" (baseline)")
    candidate = comparison.candidate.removesuffix(" (candidate)")
    return candidate if candidate.startswith(baseline) else f"{baseline} vs {candidate}"


def memory_change(comparison: Comparison) -> str | None:
    """In whole megabytes, as two processes of one program differ by most of one."""
    change_bytes = comparison.memory_change_bytes
    if change_bytes is None:
        return None
    return f"{round(change_bytes / 1e6):+,} MB" if abs(change_bytes) >= 1e6 else "within 1 MB"


def fact(name: str, value: SettingValue) -> str:
    if name.endswith("_bytes") and isinstance(value, int):
        return figures.size(value)
    return "-" if value is None else str(value)


def headline(comparisons: list[Comparison]) -> str:
    if len(comparisons) == 1:
        return verdict(comparisons[0])
    counts = Counter[str](each.verdict for each in comparisons)
    tally = ", ".join(f"{counts[word]} {word}" for word in get_args(Verdict) if counts[word])
    return f"Of {len(comparisons)} cases: {tally}." if tally else "Nothing was compared."


def warnings(comparisons: list[Comparison]) -> list[str]:
    """Each once, with its cases unless all have it."""
    cases: dict[str, list[str]] = {}
    for each in comparisons:
        for caveat in each.warnings:
            cases.setdefault(caveat.message, []).append(case_name(each))
    return [
        message if len(names) == len(comparisons) else f"{'; '.join(names)}: {message}"
        for message, names in cases.items()
    ]


def footnotes(comparisons: list[Comparison], compared: Compared) -> Iterator[str]:
    if len(comparisons) > 1:
        yield from (f"{case_name(each)}: {each.reason}" for each in comparisons if each.reason)
        yield "The intervals are widened for the number of cases, to hold all at once."
    elif comparisons and comparisons[0].pairs:
        only = comparisons[0]
        if change := memory_change(only):
            yield f"Peak memory: {change}."
        pairs = f"{only.pairs} pair{'s' * (only.pairs != 1)} of trials"
        yield f"{pairs}, {_DESIGNS[only.design]}." if only.design in _DESIGNS else f"{pairs}."
    if compared.only_baseline:
        yield f"Only in the baseline: {'; '.join(compared.only_baseline)}."
    if compared.only_candidate:
        yield f"Only in the candidate: {'; '.join(compared.only_candidate)}."


def cells(comparison: Comparison) -> list[str]:
    speedup = comparison.speedup
    return [
        f"{figures.count(speedup.value)}x" if speedup else "-",
        figures.interval(speedup.low, speedup.high) if speedup else "-",
        memory_change(comparison) or "-",
    ]


def _percent(share: float, digits: int = 4) -> str:
    return f"{float(f'{100 * share:.{digits}g}'):,g}%"
