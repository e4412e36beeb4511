"""Two sides on the terminal: the verdict, the figures behind it, and the gate."""

from collections import Counter
from collections.abc import Iterator

from rich.console import Console
from rich.table import Table
from rich.text import Text

from feedrate.model.comparison import Compared, Comparison, Difference
from feedrate.model.result import Result
from feedrate.report import comparison_words as words
from feedrate.report import figures

_STYLES = {"faster": "bold green", "slower": "bold red", "same": "bold", "inconclusive": "bold"}
_DESIGNS = {"slices": "taking turns in slices of 10 ms", "trials": "run one after the other"}


def draw(
    console: Console, comparisons: list[Comparison], compared: Compared, results: list[Result]
) -> None:
    if len(comparisons) == 1:
        console.print(Text(words.verdict(comparisons[0]), _STYLES[comparisons[0].verdict]))
    else:
        counts = Counter(each.verdict for each in comparisons)
        tally = ", ".join(f"{counts[word]} {word}" for word in _STYLES if counts[word])
        line = f"Of {len(comparisons)} cases: {tally}." if tally else "Nothing was compared."
        console.print(Text(line, "bold"))
    for line in filter(None, [words.gate(comparisons), words.more(comparisons)]):
        console.print(Text(figures.line(line)))
    if comparisons:
        console.print()
    if len(comparisons) == 1 and compared.paired:
        console.print(_sides(results))
    elif comparisons:
        console.print(_cases(comparisons))
    for line in _footnotes(comparisons, compared):
        console.print(Text(f"  {figures.line(line)}", "dim"))
    if compared.differences:
        console.print()
        console.print(_differences(compared.differences))


def warnings(comparisons: list[Comparison]) -> list[str]:
    """Each once, with its cases unless all have it."""
    cases: dict[str, list[str]] = {}
    for each in comparisons:
        for caveat in each.warnings:
            cases.setdefault(caveat.message, []).append(words.case_name(each))
    return [
        message if len(names) == len(comparisons) else f"{'; '.join(names)}: {message}"
        for message, names in cases.items()
    ]


def _table(first: str, *others: str) -> Table:
    table = Table(box=None, header_style="dim", padding=(0, 1), pad_edge=False)
    table.add_column(f"  {first}", overflow="fold")
    for header in others:
        table.add_column(header, justify="right", no_wrap=True)
    return table


def _sides(results: list[Result]) -> Table:
    stepped = ["waiting"] * any(result.step_seconds for result in results)
    table = _table("baseline, candidate", f"{results[0].unit}/s", *stepped, "cores", "memory")
    for result in results:
        table.add_row(
            Text(f"  {figures.line(result.name)}"),
            figures.count(result.rate.value) if result.rate else result.status,
            *(
                "-" if result.stall_share is None else figures.share(result.stall_share)
                for _ in stepped
            ),
            "-" if result.busy_cores is None else f"{result.busy_cores:.2f}",
            figures.size(result.peak_memory_bytes) if result.peak_memory_bytes else "-",
        )
    return table


def _cases(comparisons: list[Comparison]) -> Table:
    table = _table("case", "speed-up", "95% interval", "memory", "verdict")
    for each in comparisons:
        table.add_row(
            Text(f"  {figures.line(words.case_name(each))}"),
            f"{figures.count(each.speedup.value)}x" if each.speedup else "-",
            figures.interval(each.speedup.low, each.speedup.high) if each.speedup else "-",
            words.memory_change(each) or "-",
            Text(
                each.verdict, _STYLES[each.verdict] if each.verdict in ("faster", "slower") else ""
            ),
        )
    return table


def _footnotes(comparisons: list[Comparison], compared: Compared) -> Iterator[str]:
    if len(comparisons) > 1:
        yield from (
            f"{words.case_name(each)}: {each.reason}" for each in comparisons if each.reason
        )
        yield "The intervals are widened for the number of cases, to hold all at once."
    elif comparisons and comparisons[0].pairs:
        only = comparisons[0]
        if change := words.memory_change(only):
            yield f"Peak memory: {change}."
        yield f"{only.pairs} pair{'s' * (only.pairs != 1)} of trials, {_DESIGNS[str(only.design)]}."
    if compared.only_baseline:
        yield f"Only in the baseline: {'; '.join(compared.only_baseline)}."
    if compared.only_candidate:
        yield f"Only in the candidate: {'; '.join(compared.only_candidate)}."


def _differences(differences: list[Difference]) -> Table:
    table = _table("what differs")
    for header in ("baseline", "candidate"):
        table.add_column(header, overflow="fold")
    for each in differences:
        cells = (words.fact(each.name, value) for value in (each.baseline, each.candidate))
        table.add_row(Text(f"  {figures.line(each.name)}"), *(Text(figures.line(c)) for c in cells))
    return table
