"""The tables of each kind of run. Unlike the terminal's, they leave no row out."""

from collections.abc import Iterator

from feedrate.model import figures
from feedrate.model.cluster import Cluster
from feedrate.model.comparison import Compared, Comparison
from feedrate.model.diagnosis import Stage
from feedrate.model.result import Result
from feedrate.model.run import Run
from feedrate.model.trace import TraceSummary
from feedrate.report import (
    cluster_words,
    comparison_words,
    dataset_words,
    diagnosis_words,
    kinds,
    ladder_words,
    result_words,
    trace_words,
)
from feedrate.report.outline import case_tables
from feedrate.report.outline.table import Table, listing
from feedrate.report.result_words import or_dash


def tables_of(run: Run) -> Iterator[Table]:
    results = run.results or []
    if run.diagnosis:
        yield _stages(run.diagnosis.stages)
    match kinds.kind_of(run):
        case "trace" if run.trace:
            yield from _of_trace(run.trace)
        case "dataset" if run.dataset:
            rows = [dataset_words.cells(field) for field in run.dataset.fields]
            yield Table("Fields", ("field", "type", "shape", "bytes", ""), rows, (), (0, 1, 2, 4))
        case "watch":
            yield from case_tables.of_loaders(results)
        case "cluster" if run.cluster:
            yield from _of_cluster(run.cluster, results)
        case "comparison" if run.compared:
            yield from _of_comparisons(run.comparisons or [], run.compared, results)
        case "transfer":
            yield case_tables.of_transfers(results)
        case "micro":
            yield case_tables.of_calls(results)
        case "cores":
            yield case_tables.of_cores(results)
        case _:
            yield from _of_measurement(*kinds.delivered_and_rungs(run))


def _of_measurement(delivered: list[Result], rungs: list[Result]) -> Iterator[Table]:
    if len(delivered) == 1 and delivered[0].rate:
        yield listing("Figures", result_words.details(delivered[0]))
    else:
        yield case_tables.of_sweep(delivered)
    if rungs:
        steps = ladder_words.steps_of(rungs, delivered)
        notes = ladder_words.notes(steps)
        yield Table("The ladder", ("rung", *ladder_words.HEADERS), ladder_words.rows(steps), notes)


def _stages(stages: list[Stage]) -> Table:
    rows = [
        [
            stage.name,
            or_dash(stage.share, figures.share),
            or_dash(diagnosis_words.record_seconds(stage), figures.duration),
            diagnosis_words.kind(stage),
            diagnosis_words.place(stage.where),
        ]
        for stage in stages
    ]
    notes = [f"{stage.name}: {stage.opaque}" for stage in stages if stage.opaque]
    return Table("Stages", ("stage", "share", "a record", "kind", "where"), rows, notes, (0, 3, 4))


def _of_comparisons(
    comparisons: list[Comparison], compared: Compared, results: list[Result]
) -> Iterator[Table]:
    rows = [
        [comparison_words.case_name(each), *comparison_words.cells(each), each.verdict]
        for each in comparisons
    ]
    notes = list(comparison_words.footnotes(comparisons, compared))
    yield Table("Comparison", ("case", *comparison_words.HEADERS, "verdict"), rows, notes)
    yield case_tables.of_sweep(results, "Both sides" if compared.paired else "The candidate's run")
    rows = [
        [each.name, *(comparison_words.fact(each.name, v) for v in (each.baseline, each.candidate))]
        for each in compared.differences
    ]
    yield Table("What differs", ("", "baseline", "candidate"), rows, (), (0, 1, 2))


def _of_cluster(cluster: Cluster, results: list[Result]) -> Iterator[Table]:
    headers, rows = cluster_words.cases(cluster, results)
    yield Table("Cases", headers, rows, result_words.skipped(results))
    if shown := cluster_words.largest_case(cluster, results):
        largest, spread = shown
        notes = [f"{largest.name}: {cluster_words.method(cluster, largest, spread)}."]
        yield Table(
            "Nodes", cluster_words.NODE_HEADERS, cluster_words.nodes(cluster, spread), notes
        )


def _of_trace(summary: TraceSummary) -> Iterator[Table]:
    if len(summary.consumers) > 1:
        rows = [trace_words.consumer_cells(each) for each in summary.consumers]
        yield Table("Consumers", ("consumer", "waits", "steps"), rows)
    rows = [trace_words.operation_cells(each) for each in summary.top]
    yield Table(
        "Operations", ("operation", "self time", "calls"), rows, [trace_words.events(summary)]
    )
    for kind, tracks in (("device", summary.devices), ("thread", summary.threads)):
        if len(tracks) > 1:
            rows = [trace_words.track_cells(each, len(summary.devices) > 1) for each in tracks]
            headers = (kind, "its top operation", "self time")
            yield Table(f"{kind.title()}s", headers, rows, (), (0, 1))
