"""Two sides on the terminal: the verdict, the figures behind it, and the gate."""

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from feedrate.model import figures
from feedrate.model.comparison import Compared, Comparison, Difference
from feedrate.model.result import Result
from feedrate.report import comparison_words as words
from feedrate.report import result_words, tables

_STYLES = {"faster": "bold green", "slower": "bold red", "same": "bold", "inconclusive": "bold"}


def draw(
    console: Console, comparisons: list[Comparison], compared: Compared, results: list[Result]
) -> None:
    style = _STYLES[comparisons[0].verdict] if len(comparisons) == 1 else "bold"
    console.print(Text(words.headline(comparisons), style))
    for line in filter(None, [words.gate(comparisons), words.more(comparisons)]):
        console.print(Text(figures.line(line)))
    if comparisons:
        console.print()
    if len(comparisons) == 1 and compared.paired and results:
        console.print(_sides(results))
    elif comparisons:
        console.print(_cases(comparisons))
    covered = result_words.least_covered(results)
    for line in filter(None, [*words.footnotes(comparisons, compared), covered]):
        console.print(Text(f"  {figures.line(line)}", "dim"))
    if compared.differences:
        console.print()
        console.print(_differences(compared.differences))


def _name(name: str) -> Padding:
    """Indented also where it wraps."""
    return Padding.indent(Text(figures.line(name)), 2)


def _sides(results: list[Result]) -> Table:
    stepped = ["waiting"] * any(result.step_seconds for result in results)
    table = tables.of_figures(
        "baseline, candidate", f"{results[0].unit}/s", *stepped, "cores", "memory"
    )
    for result in results:
        table.add_row(
            _name(result.name),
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
    table = tables.of_figures("case", *words.HEADERS, "verdict")
    for each in comparisons:
        table.add_row(
            _name(words.case_name(each)),
            *words.cells(each),
            Text(
                each.verdict, _STYLES[each.verdict] if each.verdict in ("faster", "slower") else ""
            ),
        )
    return table


def _differences(differences: list[Difference]) -> Table:
    table = tables.of_figures("what differs")
    for header in ("baseline", "candidate"):
        table.add_column(header, overflow="fold")
    for each in differences:
        cells = (words.fact(each.name, value) for value in (each.baseline, each.candidate))
        table.add_row(Text(f"  {figures.line(each.name)}"), *(Text(figures.line(c)) for c in cells))
    return table
