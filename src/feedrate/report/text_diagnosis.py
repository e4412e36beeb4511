"""A diagnosis on the terminal: the verdict, the stages, then each finding with its proof."""

import os

from rich.console import Console
from rich.table import Table
from rich.text import Text

from feedrate.model import figures
from feedrate.model.diagnosis import Diagnosis, Finding, Stage
from feedrate.model.result import Result
from feedrate.report import diagnosis_words as words
from feedrate.report import text_lines

# The answer has to fit one screen. The run file holds every stage.
MOST_STAGES = 7
LEAST_STAGE_SHARE = 0.01
_LABEL_WIDTH = 11


def draw(console: Console, diagnosis: Diagnosis, baseline: Result | None = None) -> None:
    _draw_verdict(console, diagnosis, baseline)
    draw_body(console, diagnosis)


def _draw_verdict(console: Console, diagnosis: Diagnosis, baseline: Result | None) -> None:
    figure = None
    if baseline and (rate := baseline.rate):
        figure = f"{figures.count(rate.value)} records/s ({figures.interval(rate.low, rate.high)})"
    text_lines.headline(console, words.verdict(diagnosis, baseline), figure)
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
        text_lines.wrapped(console, words.attempt(tried), "dim")
    for note in diagnosis.notes:
        text_lines.wrapped(console, note, "yellow", "! ")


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
    text_lines.wrapped(console, f"{finding.summary} [{finding.cause}]", "bold", f"{number}. ")
    text_lines.wrapped(console, finding.evidence, label="   ")
    if finding.where:
        _draw_verbatim(console, "Where:", words.place(finding.where))
    if not finding.settings:
        text_lines.wrapped(
            console, f"{finding.fix} {words.unproven(finding)}", label=_label("Fix:")
        )
        return
    for index, line in enumerate(finding.fix.split("\n")):
        _draw_verbatim(console, "" if index else "Fix:", line, "green" if finding.proof else "")
    if finding.fix_where not in (None, finding.where):
        _draw_verbatim(console, "At:", words.place(finding.fix_where))
    text_lines.wrapped(console, words.proof_of(number, findings), label=_label("Proof:"))
    if words.is_proven_above(number, findings):
        return
    if finding.proof and finding.proof.checked:
        text_lines.wrapped(console, f"Checked on {finding.proof.checked}.", "dim", _label(""))
    _draw_verbatim(console, "Try:", words.set_options(finding.settings))


def _label(name: str) -> str:
    return f"   {name}".ljust(_LABEL_WIDTH)


def _draw_verbatim(console: Console, label: str, text: str, style: str = "") -> None:
    """Unwrapped, so that it can be copied."""
    console.print(Text.assemble(_label(label), (figures.line(text), style)), soft_wrap=True)
