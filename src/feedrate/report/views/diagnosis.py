"""A diagnosis: the verdict, the stages, and each finding with its fix and its proof."""

import os
import shlex
from collections.abc import Iterator
from dataclasses import replace

from feedrate.agent.settings import Settings
from feedrate.model import figures
from feedrate.model.diagnosis import Adoption, Attempt, Diagnosis, Edit, Finding, Proof, Stage
from feedrate.model.figures import or_dash
from feedrate.model.result import Result
from feedrate.model.run import Run
from feedrate.report import charts
from feedrate.report.charts import Bar, BarChart
from feedrate.report.document import Card, Code, Column, Document, Entry, Row, Table, Tone, present
from feedrate.report.views import cases, context, page_cache, proving, results, wall_clock

# What fits one screen beside the findings.
_MOST_STAGES = 7
_LEAST_STAGE_SHARE = 0.01
# Less is the noise in reading it.
_LEAST_MEMORY_BYTES = 5e6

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
_COLOURS = {
    "CPU": charts.BLUE,
    "waiting": charts.ORANGE,
    "no free core": charts.SKY,
    "GIL": charts.PINK,
}


def document(run: Run) -> Document:
    assert run.diagnosis is not None
    measured = run.results or []
    baseline = measured[0] if measured else None
    if run.diagnosis.wall_clock:
        return _of_a_job(run, run.diagnosis, measured)
    found = body(run, _headline(run.diagnosis, baseline), baseline)
    fed = run.diagnosis.accelerators_fed
    enough = f"At full speed it makes enough for {figures.count(fed)} such steps." if fed else None
    return replace(
        found,
        remarks=present(enough, *page_cache.remarks(run.dataset, measured[:1]), *found.remarks),
        # The verdict rests on the baseline alone.
        warnings=[*found.warnings, *cases.warnings(measured[:1])],
        tables=[*found.tables, *(replace(t, is_detail=True) for t in results.tables(measured))],
        footer=[context.machine_line(run.machine)],
    )


def _of_a_job(run: Run, diagnosis: Diagnosis, measured: list[Result]) -> Document:
    """Its stall share is the whole job's, and each result's that of one loop."""
    baseline = replace(measured[0], stall_share=diagnosis.stall_share)
    found = body(run, wall_clock.headline(diagnosis), baseline)
    details = [replace(each, is_detail=True) for each in results.tables(measured)]
    return replace(
        found,
        remarks=present(
            *wall_clock.remarks(diagnosis), _adopted(diagnosis.adoption), *found.remarks
        ),
        warnings=[*found.warnings, *cases.warnings(measured[:1])],
        tables=[*wall_clock.tables(diagnosis), *found.tables, *details],
        footer=[context.machine_line(run.machine)],
    )


def _adopted(adoption: Adoption | None) -> str | None:
    if adoption is None:
        return None
    settings = _settings(adoption.settings)
    if speedup := adoption.speedup:
        return (
            f"Adopted {settings}: over the {adoption.items:,} items since, the job ran "
            f"{figures.count(speedup.value)}x as fast "
            f"({figures.interval(speedup.low, speedup.high)}). The other figures are from before."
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
    findings = diagnosis.findings
    proof = next((each.proof for each in findings if each.proof), None)
    return Document(
        headline=headline,
        tone=cases.TONES[diagnosis.verdict],
        remarks=present(_nothing_found(diagnosis)),
        key_figures=cases.key_figures(subject, proof),
        findings=[
            Card(
                _summary(each, findings),
                each.cause,
                each.evidence,
                bool(each.proof),
                [*_entries(n, diagnosis)],
            )
            for n, each in enumerate(findings, 1)
        ],
        tried=[_attempt(each) for each in diagnosis.tried],
        next_step=[*present(diagnosis.patch), *proving.steps(run)],
        warnings=diagnosis.notes,
        tables=[_stages(diagnosis.stages)],
        charts=lambda: [
            _stage_costs(diagnosis.stages, of_dataset=run.dataset is not None),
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


def _entries(number: int, diagnosis: Diagnosis) -> Iterator[Entry]:
    """Of the finding with this number, counted from 1."""
    findings = diagnosis.findings
    finding = findings[number - 1]
    if finding.where:
        is_new = all(each.call != finding.call for each in findings[: number - 1])
        yield Entry("Where", Code(present(_place(finding.where), finding.call if is_new else None)))
    place = "" if finding.fix_where == finding.where else _place(finding.fix_where)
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
        place = "; ".join(present(mark, now and f"now {now}", _place(edit.where)))
        code = Code(edit.code.split("\n"))
        yield Entry("And" if index else label, code, place, edit.note or "", tone)


def _proof(proof: Proof) -> str:
    speedup, memory = proof.speedup, proof.extra_memory_bytes
    bounds = figures.interval(speedup.low, speedup.high)
    place = " in your training loop" if proof.measured_in == "training" else ""
    parts = [
        f"{figures.count(speedup.value)}x faster{place} ({bounds})",
        _DATA[proof.data],
    ]
    if memory and abs(memory) >= _LEAST_MEMORY_BYTES:
        parts.append(f"{'+' if memory > 0 else '-'}{figures.size(abs(memory))}")
    stall_share = proof.stall_share
    then = "The job then loses" if place else "The step now waits"
    now = "" if stall_share is None else f" {then} {figures.share(stall_share)}."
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
        bounds = figures.interval(speedup.low, speedup.high)
        gain = f"{figures.count(speedup.value)}x as fast ({bounds})"
        return f"Tried, not proven: {_settings(tried.settings)} was {gain}, but {tried.reason}."
    return f"Tried, {_OUTCOMES[tried.outcome]}: {_settings(tried.settings)}{reason}."


def _place(where: str | None) -> str:
    """From the current folder, if the file is in it."""
    return (where or "").removeprefix(os.getcwd() + os.sep)


def _stages(stages: list[Stage]) -> Table:
    costliest = sorted(stages, key=lambda stage: -(stage.share or 0.0))[:_MOST_STAGES]
    shown = [each for each in costliest if (each.share or 0.0) >= _LEAST_STAGE_SHARE or each.opaque]
    columns = [
        Column("stage", "text"),
        Column("share"),
        Column("per record"),
        Column("kind", "word"),
        Column("where", "place"),
    ]
    rows = [Row(_stage_cells(stage), is_detail=stage not in shown) for stage in stages]
    reasons = [f"{stage.name}: {stage.opaque}" for stage in stages if stage.opaque]
    return Table("Stages", columns, rows, details=reasons)


def _stage_cells(stage: Stage) -> list[str]:
    times = _times(stage)
    # Without the queueing that others cause.
    own_seconds = (stage.cpu_seconds or 0.0) + (stage.blocked_seconds or 0.0)
    return [
        stage.name,
        or_dash(stage.share, figures.share),
        or_dash(own_seconds or None, figures.duration),
        "opaque" if stage.opaque else max(times, key=times.__getitem__, default=""),
        _place(stage.where),
    ]


def _times(stage: Stage) -> dict[str, float]:
    """The seconds per record of each kind of time that the stage has."""
    times = {
        "CPU": stage.cpu_seconds,
        "waiting": stage.blocked_seconds,
        "no free core": stage.core_wait_seconds,
        "GIL": stage.gil_wait_seconds,
    }
    return {kind: seconds for kind, seconds in times.items() if seconds}


def _stage_costs(stages: list[Stage], of_dataset: bool) -> BarChart:
    bars = []
    kinds: set[str] = set()
    for stage in stages:
        if stage.share is None:
            continue
        times, percent = _times(stage), 100 * stage.share
        total = sum(times.values())
        parts = [(_COLOURS[kind], percent * seconds / total) for kind, seconds in times.items()]
        split = ", ".join(f"{kind} {figures.duration(seconds)}" for kind, seconds in times.items())
        tip = f"Per record: {split}. " * bool(split) + _place(stage.where)
        share = figures.share(stage.share)
        bars.append(Bar(stage.name, charts.exact(percent), share, tip, None, parts))
        kinds |= times.keys()
    caption = "From the source on."
    # Only a dataset's fields, which are timed once more on their own, take the sum past the whole.
    if of_dataset and round(sum(bar.extent.value for bar in bars)) > 100:
        caption += " The fields are parts of the stages above them."
    legend = [(colour, kind) for kind, colour in _COLOURS.items() if kind in kinds]
    return BarChart("Stage costs", "share of all stages' cost (%)", bars, caption, legend)
