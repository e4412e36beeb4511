"""Two sides: the verdict, the gate, and the figures behind them."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import get_args

from feedrate.agent.settings import SettingValue
from feedrate.model import figures
from feedrate.model.comparison import Compared, ComparedRecords, Comparison, Difference, Verdict
from feedrate.model.result import Result
from feedrate.model.run import Run
from feedrate.report import charts
from feedrate.report.charts import Bar, BarChart
from feedrate.report.document import Column, Document, Row, Table, Tone, columns, present
from feedrate.report.views import cases, context, page_cache, results

_DESIGNS = {"slices": "taking turns many times a second", "trials": "run one after the other"}
_TONES: dict[str | None, Tone] = {
    "faster": "good",
    "passed": "good",
    "slower": "bad",
    "failed": "bad",
}


def document(run: Run) -> Document:
    assert run.compared is not None
    comparisons, sides = run.comparisons or [], run.results or []
    tones = {_TONES.get(word) for each in comparisons for word in (each.verdict, each.gate)}
    checks = [each.records for each in comparisons if each.records]
    is_good = "good" in tones and all(each.outcome != "different" for each in checks)
    return Document(
        headline=_headline(comparisons),
        tone="bad" if "bad" in tones else "good" if is_good else "neutral",
        remarks=present(
            *map(_records, checks),
            _gate(comparisons),
            _budget_needed(comparisons),
            *page_cache.remarks(run.dataset, sides),
        ),
        # A saved run gave its own warnings when it was made.
        warnings=cases.warnings(sides) if run.compared.paired else [],
        tables=[*_tables(comparisons, run.compared, sides), _differences(run.compared.differences)],
        charts=lambda: [_speedups(comparisons), *results.charts(sides)],
        footer=context.footer(run),
    )


def warnings(comparisons: list[Comparison]) -> list[str]:
    """Each once, with its cases unless all have it."""
    warned: dict[str, list[str]] = {}
    for each in comparisons:
        for caveat in each.warnings:
            warned.setdefault(caveat.message, []).append(_case_name(each))
    return [
        message if len(names) == len(comparisons) else f"{'; '.join(names)}: {message}"
        for message, names in warned.items()
    ]


def _headline(comparisons: list[Comparison]) -> str:
    if len(comparisons) == 1:
        return _verdict(comparisons[0])
    counts = Counter[str](each.verdict for each in comparisons)
    tally = ", ".join(f"{counts[word]} {word}" for word in get_args(Verdict) if counts[word])
    return f"Of {len(comparisons)} cases: {tally}." if tally else "Nothing was compared."


def _verdict(comparison: Comparison) -> str:
    speedup, inconclusive = comparison.speedup, f"Inconclusive. {comparison.reason or ''}"
    if speedup is None:
        return inconclusive
    ratio = f"{figures.count(speedup.value)}x the baseline's rate"
    if speedup.low is None:
        return f"{inconclusive} It looks like {ratio}."
    ratio += f" ({figures.interval(speedup.low, speedup.high)})"
    return {
        "faster": f"Faster: {ratio}.",
        "slower": f"Slower: {ratio}, or {_percent(1 / speedup.value - 1, 2)} more time.",
        "same": f"The same within {_percent(comparison.margin or 0)}: {ratio}.",
        "inconclusive": f"Inconclusive: {ratio}.",
    }[comparison.verdict]


def _records(found: ComparedRecords) -> str:
    return {
        "identical": f"Identical records ({found.reason}).",
        "reordered": f"The same records in another order ({found.reason}).",
        "different": f"Different records: {found.reason}. The verdict is only about speed.",
        "not-checked": f"The records were not checked: {found.reason}.",
    }[found.outcome]


def _gate(comparisons: list[Comparison]) -> str | None:
    gated = [each for each in comparisons if each.gate]
    if not gated:
        return None
    limit = f"more than {_percent(gated[0].max_slowdown or 0)} slower"

    def those(state: str) -> str:
        names = [_case_name(each) for each in gated if each.gate == state]
        return "the candidate" if names and len(gated) == 1 else "; ".join(names)

    if failed := those("failed"):
        return f"Gate failed: {failed} is {limit}."
    if undecided := those("undecided"):
        return f"Gate not failed, but {undecided} could be {limit}."
    return f"Gate passed: {'the candidate is not' if len(gated) == 1 else 'no case is'} {limit}."


def _budget_needed(comparisons: list[Comparison]) -> str | None:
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


def _tables(comparisons: list[Comparison], compared: Compared, sides: list[Result]) -> list[Table]:
    """A screen has one of the two. For a lone pair, the headline has given the speed-up."""
    notes = present(*_footnotes(comparisons, compared), cases.least_covered(sides))
    speedups = Table(
        "Comparison",
        columns("case", "speed-up", "95% interval", "memory", "verdict"),
        [Row(_cells(each), tone=_TONES.get(each.verdict, "neutral")) for each in comparisons],
    )
    has_cores = any(each.busy_cores is not None for each in sides)
    rates = replace(
        cases.table(sides, detail=("95% interval", "p99 wait", *["busy cores"] * (not has_cores))),
        title="Both sides" if compared.paired else "The candidate's run",
        notes=(),
        details=cases.conditions(sides),
    )
    if len(comparisons) == 1 and compared.paired and sides:
        rows = [
            replace(row, cells=[side, row.cells[0].removesuffix(f" ({side})"), *row.cells[1:]])
            for side, row in zip(("baseline", "candidate"), rates.rows, strict=False)
        ]
        rates = replace(rates, columns=[Column("side", "word"), *rates.columns], rows=rows)
        return [replace(speedups, is_detail=True), replace(rates, notes=notes)]
    return [replace(speedups, notes=notes), replace(rates, is_detail=True)]


def _cells(comparison: Comparison) -> list[str]:
    speedup = comparison.speedup
    return [
        _case_name(comparison),
        f"{figures.count(speedup.value)}x" if speedup else "-",
        figures.interval(speedup.low, speedup.high) if speedup else "-",
        _memory_change(comparison) or "-",
        comparison.verdict,
    ]


def _footnotes(comparisons: list[Comparison], compared: Compared) -> Iterator[str]:
    if len(comparisons) > 1:
        yield from (f"{_case_name(each)}: {each.reason}" for each in comparisons if each.reason)
        yield "The intervals are widened for the number of cases, to hold all at once."
    elif comparisons and comparisons[0].pairs:
        only = comparisons[0]
        if change := _memory_change(only):
            yield f"Peak memory: {change}."
        pairs = f"{figures.counted(comparisons[0].pairs, 'pair')} of trials"
        yield f"{pairs}, {_DESIGNS[only.design]}." if only.design in _DESIGNS else f"{pairs}."
    if compared.only_baseline:
        yield f"Only in the baseline: {'; '.join(compared.only_baseline)}."
    if compared.only_candidate:
        yield f"Only in the candidate: {'; '.join(compared.only_candidate)}."


def _differences(differences: list[Difference]) -> Table:
    def shown(name: str, value: SettingValue) -> str:
        if name.endswith("_bytes") and isinstance(value, int):
            return figures.size(value)
        return "-" if value is None else str(value)

    rows = [
        Row([each.name, shown(each.name, each.baseline), shown(each.name, each.candidate)])
        for each in differences
    ]
    headers = [Column(header, "text") for header in ("what differs", "baseline", "candidate")]
    return Table("Differences", headers, rows)


def _speedups(comparisons: list[Comparison]) -> BarChart:
    bars = [
        Bar(
            _case_name(each),
            each.speedup,
            f"{figures.count(each.speedup.value)}x, {each.verdict}",
            _verdict(each),
            {"faster": charts.GREEN, "slower": charts.RED}.get(each.verdict, charts.BLUE),
        )
        for each in comparisons
        if each.speedup
    ]
    axis = "the candidate's rate over the baseline's (x)"
    return BarChart("Speed-up", axis, bars, reference=(1.0, "no change"), points=True)


def _case_name(comparison: Comparison) -> str:
    """The names of the two sides, less what they repeat."""
    baseline = comparison.baseline.removesuffix(" (baseline)")
    candidate = comparison.candidate.removesuffix(" (candidate)")
    return candidate if candidate.startswith(baseline) else f"{baseline} vs {candidate}"


def _memory_change(comparison: Comparison) -> str | None:
    """In whole megabytes, as two processes of one program differ by most of one."""
    change_bytes = comparison.memory_change_bytes
    if change_bytes is None:
        return None
    return f"{round(change_bytes / 1e6):+,} MB" if abs(change_bytes) >= 1e6 else "within 1 MB"


def _percent(share: float, digits: int = 4) -> str:
    return f"{float(f'{100 * share:.{digits}g}'):,g}%"
