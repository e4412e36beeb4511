"""A diagnosis on the terminal: the verdict, the stages, then each finding with its proof."""

import os
import textwrap

from rich.console import Console
from rich.table import Table
from rich.text import Text

from feedrate.model.diagnosis import Diagnosis, Finding, Stage
from feedrate.model.result import Result
from feedrate.report import diagnosis_words as words
from feedrate.report import figures

# The answer has to fit one screen. The run file holds every stage.
MOST_STAGES = 7
LEAST_STAGE_SHARE = 0.01
_LABEL_WIDTH = 11


def draw(console: Console, diagnosis: Diagnosis, baseline: Result | None = None) -> None:
    draw_verdict(console, diagnosis, baseline)
    draw_body(console, diagnosis)


def draw_verdict(console: Console, diagnosis: Diagnosis, baseline: Result | None) -> None:
    headline = Text(words.verdict(diagnosis, baseline), "bold")
    if baseline and (rate := baseline.rate):
        figure = f"{figures.count(rate.value)} records/s ({figures.interval(rate.low, rate.high)})"
        fits = len(headline) + len(figure) + 3 <= console.width
        headline = Text.assemble(headline, "   " if fits else "\n", figure)
    console.print(headline)
    if fed := words.accelerators(diagnosis):
        console.print(fed)


def draw_body(console: Console, diagnosis: Diagnosis) -> None:
    """All but the verdict."""
    if diagnosis.stages:
        console.print()
        _draw_stages(console, diagnosis.stages)
    if nothing := words.nothing_found(diagnosis):
        console.print(f"\n{nothing}")
    for number, finding in enumerate(diagnosis.findings, 1):
        console.print()
        _draw_finding(console, number, finding, diagnosis.findings)
    if diagnosis.tried or diagnosis.notes:
        console.print()
    for tried in diagnosis.tried:
        _draw_wrapped(console, "", words.attempt(tried), "dim", 2)
    for note in diagnosis.notes:
        _draw_wrapped(console, "! ", note, "yellow")


def _draw_stages(console: Console, stages: list[Stage]) -> None:
    costliest = sorted(stages, key=lambda stage: -(stage.share or 0.0))[:MOST_STAGES]
    shown = [each for each in costliest if (each.share or 0.0) >= LEAST_STAGE_SHARE or each.opaque]
    table = Table(box=None, header_style="dim", padding=(0, 1), pad_edge=False)
    table.add_column("  stage", overflow="fold")
    table.add_column("share", justify="right", no_wrap=True)
    table.add_column("a record", justify="right", no_wrap=True)
    table.add_column("kind", no_wrap=True)
    table.add_column("where", overflow="fold")
    for stage in (each for each in stages if each in shown):
        seconds = words.record_seconds(stage)
        table.add_row(
            Text(f"  {figures.line(stage.name)}"),
            "-" if stage.share is None else figures.share(stage.share),
            figures.duration(seconds) if seconds else "-",
            words.kind(stage),
            Text(figures.line(os.path.basename(stage.where or ""))),
        )
    console.print(table)


def _draw_finding(console: Console, number: int, finding: Finding, findings: list[Finding]) -> None:
    _draw_wrapped(console, f"{number}. ", f"{finding.summary} [{finding.cause}]", "bold")
    _draw_wrapped(console, "   ", finding.evidence)
    if finding.where:
        _draw_verbatim(console, "Where:", words.place(finding.where))
    if not finding.settings:
        _draw_wrapped(console, _label("Fix:"), f"{finding.fix} {words.unproven(finding)}")
        return
    for index, line in enumerate(finding.fix.split("\n")):
        _draw_verbatim(console, "" if index else "Fix:", line, "green" if finding.proof else "")
    if finding.fix_where not in (None, finding.where):
        _draw_verbatim(console, "At:", words.place(finding.fix_where))
    _draw_wrapped(console, _label("Proof:"), words.proof_of(number, findings))
    if words.is_proven_above(number, findings):
        return
    if finding.proof:
        _draw_wrapped(console, _label(""), f"Checked on {finding.proof.checked}.", "dim")
    _draw_verbatim(console, "Try:", words.set_options(finding.settings))


def _label(name: str) -> str:
    return f"   {name}".ljust(_LABEL_WIDTH)


def _draw_verbatim(console: Console, label: str, text: str, style: str = "") -> None:
    """Unwrapped, so that it can be copied."""
    console.print(Text.assemble(_label(label), (figures.line(text), style)), soft_wrap=True)


def _draw_wrapped(
    console: Console, label: str, text: str, style: str = "", indent: int = 0
) -> None:
    wrapped = textwrap.fill(
        figures.line(text),
        console.width,
        initial_indent=label,
        subsequent_indent=" " * (len(label) or indent),
        break_on_hyphens=False,
    )
    console.print(Text(wrapped, style), soft_wrap=True)
