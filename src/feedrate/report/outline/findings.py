"""Each finding of a diagnosis, with its fix and its proof."""

from dataclasses import dataclass

from feedrate.model.diagnosis import Diagnosis, Finding
from feedrate.report import diagnosis_words as words


@dataclass(frozen=True)
class Entry:
    label: str
    text: str
    is_code: bool = False


@dataclass(frozen=True)
class Card:
    summary: str
    cause: str
    evidence: str
    is_proven: bool
    entries: list[Entry]


def cards(diagnosis: Diagnosis) -> list[Card]:
    found = diagnosis.findings
    return [
        Card(each.summary, each.cause, each.evidence, bool(each.proof), _entries(number, found))
        for number, each in enumerate(found, 1)
    ]


def tried(diagnosis: Diagnosis) -> list[str]:
    return [words.attempt(each) for each in diagnosis.tried]


def _entries(number: int, findings: list[Finding]) -> list[Entry]:
    finding = findings[number - 1]
    proof = words.proof_of(number, findings)
    is_proven_above = words.is_proven_above(number, findings)
    if finding.proof and not is_proven_above and finding.proof.checked:
        proof += f" Checked on {finding.proof.checked}."
    fix_where = None if finding.fix_where == finding.where else finding.fix_where
    options = "" if is_proven_above else words.set_options(finding.settings or {})
    entries = [
        Entry("Where", words.place(finding.where), is_code=True),
        Entry("Fix", finding.fix, is_code=bool(finding.settings)),
        Entry("At", words.place(fix_where), is_code=True),
        Entry("Proof", proof),
        Entry("Try", options, is_code=True),
    ]
    return [entry for entry in entries if entry.text]
