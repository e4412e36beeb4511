"""What comes first in a report: the answer, in the terminal's own sentences."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from feedrate.model.cluster import Cluster
from feedrate.model.comparison import Comparison
from feedrate.model.diagnosis import Diagnosis
from feedrate.model.result import Result
from feedrate.model.run import Run
from feedrate.report import (
    cluster_words,
    comparison_words,
    cores_words,
    dataset_words,
    diagnosis_words,
    kinds,
    ladder_words,
    micro_words,
    result_words,
    trace_words,
    transfer_words,
    watch_words,
)

Tone: TypeAlias = Literal["good", "bad", "neutral"]
_Lines: TypeAlias = Iterable[str | None]

_TONES: dict[str, Tone] = {
    "input-bound": "bad",
    "not-input-bound": "good",
    "faster": "good",
    "slower": "bad",
    "failed": "bad",
    "passed": "good",
}


@dataclass(frozen=True)
class Paragraph:
    text: str
    is_code: bool = False


@dataclass(frozen=True)
class Verdict:
    headline: str
    more: list[Paragraph]
    tone: Tone


def verdict_of(run: Run) -> Verdict:
    headline, *rest = list(filter(None, _lines(run))) or ["No case gave a rate."]
    more: list[Paragraph] = []
    for line in rest:
        # The sentences' modules indent a line that is to be copied.
        if not line.startswith("  "):
            more.append(Paragraph(line))
        elif more and more[-1].is_code:
            more[-1] = Paragraph(f"{more[-1].text}\n{line[2:]}", True)
        else:
            more.append(Paragraph(line[2:], True))
    return Verdict(headline, more, _tone(run))


def _lines(run: Run) -> _Lines:
    results = run.results or []
    match kinds.kind_of(run):
        case "trace" if run.trace:
            return trace_words.verdict(run.trace), trace_words.waits_in(run.trace), run.trace.reason
        case "dataset" if run.dataset:
            return dataset_words.summary(run.dataset), dataset_words.VERIFIED * run.dataset.verified
        case "watch":
            return _of_watch(run)
        case "diagnosis" if run.diagnosis:
            return _of_diagnosis(run.diagnosis, results[0] if results else None)
        case "cluster" if run.cluster:
            return _of_cluster(run.cluster, results)
        case "comparison":
            return _of_comparisons(run.comparisons or [])
        case "transfer":
            return transfer_words.conclusion(run)
        case "micro":
            return micro_words.conclusion(results)
        case "cores":
            return cores_words.conclusion(results, code_apart=True)
    return _of_measurement(*kinds.delivered_and_rungs(run))


def _tone(run: Run) -> Tone:
    if judged := run.diagnosis or run.trace:
        return _TONES.get(judged.verdict, "neutral")
    compared = run.comparisons or [] if run.compared else []
    tones = {_TONES.get(word or "") for each in compared for word in (each.verdict, each.gate)}
    if "bad" in tones or any(result.status == "failed" for result in run.results or ()):
        return "bad"
    return "good" if "good" in tones else "neutral"


def _of_measurement(delivered: list[Result], rungs: list[Result]) -> _Lines:
    if len(delivered) > 1:
        yield result_words.sweep_verdict(delivered)
    elif delivered and delivered[0].rate:
        yield f"{result_words.rate_of(delivered[0])} from {delivered[0].name}"
        yield result_words.step(delivered[0])
    elif delivered:
        yield result_words.no_rate(delivered[0])
    if rungs:
        yield ladder_words.verdict(ladder_words.steps_of(rungs, delivered))


def _of_diagnosis(diagnosis: Diagnosis, baseline: Result | None) -> _Lines:
    yield diagnosis_words.verdict(diagnosis, baseline)
    yield diagnosis_words.accelerators(diagnosis)
    yield diagnosis_words.nothing_found(diagnosis)


def _of_watch(run: Run) -> _Lines:
    yield watch_words.verdict(run)
    yield diagnosis_words.nothing_found(run.diagnosis) if run.diagnosis else None
    if line := watch_words.next_step(run):
        yield from (watch_words.UNTRIED, f"  {line}")


def _of_cluster(cluster: Cluster, results: list[Result]) -> _Lines:
    shown = cluster_words.largest_case(cluster, results)
    if shown is None:
        yield from map(result_words.no_rate, results)
        return
    largest, spread = shown
    yield cluster_words.total(largest, spread)
    yield from cluster_words.conclusions(cluster)
    yield from cluster_words.about_ranks(largest, spread)


def _of_comparisons(comparisons: list[Comparison]) -> _Lines:
    yield comparison_words.headline(comparisons)
    yield comparison_words.gate(comparisons)
    yield comparison_words.more(comparisons)
