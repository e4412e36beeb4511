"""From a Run to its Document: the view for its kind, and what every kind of run has to say."""

import shlex
from collections.abc import Callable
from dataclasses import replace

from feedrate.model.run import Run
from feedrate.report.document import Document, Table
from feedrate.report.views import (
    cluster,
    comparison,
    context,
    cores,
    dataset,
    demo,
    diagnosis,
    micro,
    results,
    trace,
    transfer,
    watch,
)

# Where every case failed, only the command tells these from a measurement.
_BY_COMMAND = {"transfer": transfer.document, "micro": micro.document, "cores": cores.document}


def document_of(run: Run) -> Document:
    view = _view_of(run)
    document, failures = view(run), failures_of(run)
    if run.command[1:2] == ["demo"]:
        document = demo.with_its_command(document, run)
    # Ctrl-C is an ordinary way to end a watched script.
    is_cut_short = run.interrupted and view is not watch.document
    return replace(
        document,
        tone="bad" if failures and not run.diagnosis else document.tone,
        warnings=[
            *["Interrupted: these are the trials that had ended."] * is_cut_short,
            *(run.dataset.warnings if run.dataset else ()),
            *comparison.warnings(run.comparisons or []),
            *(run.trace.notes if run.trace else ()),
            *document.warnings,
        ],
        failures=failures,
        tables=[
            each
            for each in document.tables
            if each.rows or (isinstance(each, Table) and each.notes)
        ],
        title=" ".join(run.command[:2]),
        started=run.started,
        machine=context.facts(run),
        command=shlex.join(run.command),
    )


def failures_of(run: Run) -> list[tuple[str, str]]:
    return [(each.name, each.reason or "") for each in run.results or () if each.status == "failed"]


def _view_of(run: Run) -> Callable[[Run], Document]:
    command = " ".join(run.command[1:2])
    if run.results is None and run.trace:
        return trace.document
    if run.results is None and run.dataset:
        return dataset.document
    if run.diagnosis:
        # Diagnosing a script gives what was watched, if its loader could not be tried.
        is_watched = command == "watch" or bool(run.results and run.results[0].loop)
        return watch.document if is_watched else diagnosis.document
    if run.cluster:
        return cluster.document
    if run.compared:
        return comparison.document
    return _BY_COMMAND.get(command, results.document)
