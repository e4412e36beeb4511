"""A diagnosis: the verdict, the stages, and each finding with its fix and its proof."""

import shlex
from collections.abc import Iterator
from dataclasses import replace

from feedrate.agent.settings import Settings
from feedrate.model import figures
from feedrate.model.diagnosis import Adoption, Attempt, Diagnosis, Edit, Finding, Proof, field_cost
from feedrate.model.result import Result
from feedrate.model.run import Run
from feedrate.report.document import Card, Code, Document, Entry, KeyFigure, Table, Tone, present
from feedrate.report.views import (
    blocks,
    cases,
    context,
    course,
    page_cache,
    proving,
    results,
    stages,
    wall_clock,
)
from feedrate.report.views.stages import place_of

# Less is the noise in reading it.
_LEAST_MEMORY_BYTES = 5e6
# What a screen of 80 columns has beside a label.
_MOST_JOINED_CHARACTERS = 68

_OF_THE_LOOP = "Of the examined loop alone, in its blocks of steps."
_NO_RATIO = "A proof comes from fresh pairs of trials, and is not the ratio of two of these rates."
_DATA = {
    "identical": "identical records",
    "reordered": "the same records in another order",
    "other-randomness": "the same records with other random values",
}
_OUTCOMES = {
    "no-gain": "no gain",
    "changed-data": "unsafe",
    "too-much-memory": "too much memory",
    "failed": "failed",
    "unconfirmed": "not confirmed",
}


def document(run: Run) -> Document:
    assert run.diagnosis is not None
    measured = run.results or []
    baseline = measured[0] if measured else None
    if run.diagnosis.wall_clock:
        return _of_a_job(run, run.diagnosis, measured)
    found = body(run, _headline(run.diagnosis, baseline), baseline)
    details = [replace(each, is_detail=True) for each in results.tables(measured)]
    if run.comparisons and details and isinstance(details[0], Table):
        details[0] = replace(details[0], details=[_NO_RATIO])
    fed = run.diagnosis.accelerators_fed
    enough = f"At full speed it makes enough for {figures.count(fed)} such steps." if fed else None
    return replace(
        found,
        remarks=present(enough, *page_cache.remarks(run.dataset, measured[:1]), *found.remarks),
        # The verdict rests on the baseline alone.
        warnings=[*found.warnings, *cases.warnings(measured[:1])],
        tables=[*found.tables, *details],
        footer=context.footer(run),
    )


def _of_a_job(run: Run, diagnosis: Diagnosis, measured: list[Result]) -> Document:
    """Its stall share is the whole job's, and each result's that of one loop."""
    found = of_the_whole_job(body(run, wall_clock.headline(diagnosis), measured[0]), diagnosis)
    in_blocks = [each for each in measured if not each.loop]
    # The main loader's rate is the baseline's, so what was watched of it gives only its plots.
    main = [each for each in measured if each.loop and each.loop.main]
    others = [each for each in measured if each.loop and not each.loop.main]
    details = [
        *blocks.tables(run),
        _rates("The examined loop alone, with each change", in_blocks),
        _rates("The other loaders, each in its own loop", others),
    ]
    return replace(
        found,
        remarks=present(
            *wall_clock.remarks(diagnosis), _adopted(diagnosis.adoption), *found.remarks
        ),
        warnings=[*found.warnings, *cases.warnings(measured[:1])],
        tables=[*wall_clock.tables(diagnosis), *found.tables, *details],
        charts=lambda: [
            wall_clock.chart(diagnosis),
            stages.chart(diagnosis.stages, of_dataset=False),
            *blocks.bar_charts(run),
            *(replace(each, caption=_OF_THE_LOOP) for each in cases.rate_charts(in_blocks)),
            *course.plots(main, "the steps before the experiments"),
        ],
        footer=context.footer(run),
    )


def _rates(title: str, measured: list[Result]) -> Table:
    return replace(cases.table(measured), title=title, is_detail=True)


def of_the_whole_job(document: Document, diagnosis: Diagnosis) -> Document:
    """With the job's loss as its key figure, in place of its main loader's."""
    rate, others = document.key_figures[:1], document.key_figures[1:]
    others = [each for each in others if each.label != cases.WAITING]
    lost = KeyFigure(wall_clock.lost(diagnosis), "lost to data")
    return replace(document, key_figures=[*rate, lost, *others])


def _adopted(adoption: Adoption | None) -> str | None:
    if adoption is None:
        return None
    settings = _settings(adoption.settings)
    if speedup := adoption.speedup:
        return (
            f"Adopted {settings}: over the {adoption.items:,} items since, the job ran "
            f"{cases.gain(speedup, ' as fast')}. The other figures are from before."
        )
    if adoption.reason:
        done = (
            f"Adopted {settings}, with no gain timed"
            if adoption.items
            else f"Did not adopt {settings}"
        )
        return f"{done}: {adoption.reason}."
    return f"The job goes on with {settings} from its next epoch."


def _settings(settings: Settings) -> str:
    return " ".join(f"{name}={value}" for name, value in settings.items())


def body(run: Run, headline: str, subject: Result | None) -> Document:
    """What a diagnosed pipeline and a watched script have in common."""
    diagnosis = run.diagnosis
    assert diagnosis is not None
    findings, of_dataset = diagnosis.findings, run.dataset is not None
    proof = next((each.proof for each in findings if each.proof), None)
    is_partly_timed = any(cases.has_warning(each, "untimed-wrapper") for each in run.results or ())
    return Document(
        headline=headline,
        tone=cases.TONES[diagnosis.verdict],
        remarks=present(None if is_partly_timed else _nothing_found(diagnosis)),
        key_figures=cases.key_figures(subject, proof),
        findings=[
            Card(
                _summary(each, findings),
                each.cause,
                _evidence(each, diagnosis),
                bool(each.proof),
                [*_entries(n, diagnosis)],
            )
            for n, each in enumerate(findings, 1)
        ],
        tried=[_attempt(each) for each in diagnosis.tried],
        next_step=[*present(diagnosis.patch), *proving.steps(run)],
        warnings=diagnosis.notes,
        tables=[stages.table(diagnosis.stages, of_dataset)],
        charts=lambda: [
            stages.chart(diagnosis.stages, of_dataset),
            *results.charts(run.results or []),
        ],
    )


def _headline(diagnosis: Diagnosis, baseline: Result | None) -> str:
    stall_share, step_seconds = diagnosis.stall_share, diagnosis.step_seconds
    if stall_share is None:
        if baseline and baseline.rate:
            return "With no step to feed, the goal is the highest rate."
        return "No verdict."
    length = f" {figures.duration(step_seconds)}" if step_seconds else ""
    count = diagnosis.accelerators or 1
    waits = f"{count} steps of{length} wait" if count > 1 else f"a{length} step waits"
    name = "Input-bound" if diagnosis.verdict == "input-bound" else "Not input-bound"
    return f"{name}: {waits} {figures.share(stall_share)} of the time."


def _nothing_found(diagnosis: Diagnosis) -> str | None:
    if diagnosis.findings or not diagnosis.stages:
        return None
    if diagnosis.verdict == "not-input-bound":
        return "Nothing to fix: a faster pipeline would not make training faster."
    if diagnosis.stall_share is None:
        return "No fault was found. The stages show where the time goes."
    return "No cause was established."


def _evidence(finding: Finding, diagnosis: Diagnosis) -> str:
    """A field's cost comes from its stage's row. A stored sentence may be of another whole."""
    stage = next((each for each in diagnosis.stages if each.name == finding.stage), None)
    if finding.cause == "heavy-field" and not finding.call and stage and stage.share:
        return field_cost(stage, stage.share)
    return finding.evidence


def _entries(number: int, diagnosis: Diagnosis) -> Iterator[Entry]:
    """Of the finding with this number, counted from 1."""
    findings = diagnosis.findings
    finding = findings[number - 1]
    if finding.where:
        is_new = all(each.call != finding.call for each in findings[: number - 1])
        lines = present(place_of(finding.where), finding.call if is_new else None)
        line = "  ".join(lines)
        yield Entry("Where", Code([line] if len(line) <= _MOST_JOINED_CHARACTERS else lines))
    place = "" if finding.fix_where == finding.where else place_of(finding.fix_where)
    if not (finding.settings or finding.proof):
        yield Entry("Fix", f"{finding.fix} Unproven.", place)
        yield from _what_if(finding, findings)
        yield from _edits(finding.edits, "Try", "neutral", "unproven")
        return
    tone: Tone = "good" if finding.proof else "neutral"
    if finding.edits:
        yield from _edits(finding.edits, "Fix", tone)
    else:
        fix = Code(finding.fix.split("\n")) if finding.settings else finding.fix
        yield Entry("Fix", fix, place, tone=tone)
    if (proof := finding.proof) is None:
        yield Entry("Proof", "Unproven.")
        yield from _what_if(finding, findings)
    else:
        # Changes that were proven together share one proof.
        first, *others = [n for n, each in enumerate(findings, 1) if each.proof == proof]
        if first != number:
            yield Entry("Proof", f"Together with {first}, above.")
            return
        together = f"With {' and '.join(map(str, others))}, " if others else ""
        checked = f"Checked on {proof.checked}." if proof.checked else ""
        yield Entry("Proof", together + _proof(proof), note=checked)
    # `--set` is for a source. Under a command, it would ask about a copy.
    if finding.settings and not diagnosis.wall_clock:
        pairs = (shlex.quote(f"{name}={value}") for name, value in finding.settings.items())
        yield Entry("Try", Code([" ".join(f"--set {pair}" for pair in pairs)]))


def _edits(edits: list[Edit], label: str, tone: Tone, mark: str | None = None) -> Iterator[Entry]:
    for index, edit in enumerate(edits):
        now = _settings(edit.now) if len(edit.now) > 1 else " ".join(map(str, edit.now.values()))
        place = "; ".join(present(mark, now and f"now {now}", place_of(edit.where)))
        code = Code(edit.code.split("\n"))
        yield Entry("And" if index else label, code, place, edit.note or "", tone)


def _proof(proof: Proof) -> str:
    memory = proof.extra_memory_bytes
    place = " in your training loop" if proof.measured_in == "training" else ""
    parts = [cases.gain(proof.speedup, f" faster{place}"), _DATA[proof.data]]
    if memory and abs(memory) >= _LEAST_MEMORY_BYTES:
        parts.append(f"{'+' if memory > 0 else '-'}{figures.size(abs(memory))} of memory")
    stall_share = proof.stall_share
    then = " The job then loses {} to data." if place else " The step now waits {}."
    now = "" if stall_share is None else then.format(figures.share(stall_share))
    return f"{', '.join(parts)}.{now}"


def _what_if(finding: Finding, findings: list[Finding]) -> Iterator[Entry]:
    if gain := finding.what_if:
        bounds = figures.interval(gain.low, gain.high) if gain.low else "in one pair of trials"
        on_top = f", on top of fixing {_number_of(finding.behind, findings)}" * bool(finding.behind)
        text = (
            f"{figures.count(gain.value)}x faster ({bounds}) in a copy without this cost{on_top}."
        )
        yield Entry("Gain", text)


def _number_of(cause: str | None, findings: list[Finding]) -> int:
    return next((n for n, each in enumerate(findings, 1) if each.cause == cause), 0)


def _summary(finding: Finding, findings: list[Finding]) -> str:
    after = f"Once {_number_of(finding.behind, findings)} is fixed: " * bool(finding.behind)
    return after + finding.summary


def _attempt(tried: Attempt) -> str:
    reason = f" ({tried.reason})" if tried.reason else ""
    if speedup := tried.speedup:
        gain = cases.gain(speedup, " as fast")
        return f"Tried, not proven: {_settings(tried.settings)} was {gain}, but {tried.reason}."
    return f"Tried, {_OUTCOMES[tried.outcome]}: {_settings(tried.settings)}{reason}."
