"""A run as a document, in no format yet: Markdown and HTML both set it out.

Every text in it is plain, and may be the user's. Escaping is the job of each format.
"""

import shlex
from dataclasses import dataclass

from feedrate.model import figures
from feedrate.model.run import Run
from feedrate.report import run_words, watch_words
from feedrate.report.outline import facts, findings, tables, verdicts
from feedrate.report.outline.findings import Card
from feedrate.report.outline.table import Table


@dataclass(frozen=True)
class Outline:
    title: str
    verdict: verdicts.Verdict
    findings: list[Card]
    # Changes that were tried, and are not recommended.
    tried: list[str]
    warnings: list[str]
    # Each case's name, and its traceback.
    failures: list[tuple[str, str]]
    tables: list[Table]
    machine: list[tuple[str, str]]
    command: str


def outline_of(run: Run) -> Outline:
    results = run.results or []
    notes = [*watch_words.unobserved(results), *(run.diagnosis.notes if run.diagnosis else ())]
    return Outline(
        title=" ".join(run.command[:2]),
        verdict=verdicts.verdict_of(run),
        findings=findings.cards(run.diagnosis) if run.diagnosis else [],
        tried=findings.tried(run.diagnosis) if run.diagnosis else [],
        warnings=[*notes, *run_words.warnings(run)],
        failures=[(each.name, each.reason or "") for each in results if each.status == "failed"],
        tables=[table for table in tables.tables_of(run) if table.rows],
        machine=facts.of_machine(run),
        command=figures.plain(shlex.join(run.command)),
    )
