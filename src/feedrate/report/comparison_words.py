"""What a comparison comes to, in sentences for any report."""

import math

from feedrate.model.case import SettingValue
from feedrate.model.comparison import Comparison
from feedrate.report import figures


def verdict(comparison: Comparison) -> str:
    speedup = comparison.speedup
    if speedup is None or speedup.low is None:
        so_far = f" So far {figures.count(speedup.value)}x the baseline's rate." if speedup else ""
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


def _percent(share: float, digits: int = 4) -> str:
    return f"{float(f'{100 * share:.{digits}g}'):,g}%"
