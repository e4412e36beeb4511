"""What `measure` runs: a sweep, and then the check that its settings keep the records."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from feedrate.agent.case import Case
from feedrate.agent.loaders import pipeline
from feedrate.cluster.cluster_sweep import sweep_on_cluster
from feedrate.cluster.rank_groups import Request
from feedrate.diagnosis.swept_records import SweptRecords
from feedrate.model import values
from feedrate.model.dataset import DatasetInfo
from feedrate.model.measured import Ending, Measured
from feedrate.model.output_file import OutputPath
from feedrate.model.result import Result
from feedrate.model.secrets.redaction import redact_sweep
from feedrate.runners.runner import Runner
from feedrate.timing.cache_figures import CacheFigures
from feedrate.timing.experiment import Checkpointing, run_anywhere
from feedrate.timing.goal import Goal
from feedrate.timing.observer import Observer
from feedrate.timing.sweep import Sweep, mark_best
from feedrate.timing.tracer import Tracer, worth_tracing

if TYPE_CHECKING:
    from feedrate.datasets.format import Dataset


def swept_cases(template: Case, swept: values.SweptSettings) -> list[Case]:
    """In a sweep, a case is named by the settings that set it apart."""
    rows = values.combinations(swept)
    first = rows[0]
    varied = [name for name in first if any(repr(row[name]) != repr(first[name]) for row in rows)]
    cases = []
    for settings, shown in zip(rows, redact_sweep(rows), strict=True):
        name = " ".join(f"{key}={shown[key]}" for key in varied)
        cases.append(replace(template, name=name or template.name, settings=settings))
    return cases


@dataclass(frozen=True)
class _CheckedSweep:
    sweep: Sweep
    cases: list[Case]
    records: SweptRecords
    tracer: Tracer
    runner: Runner
    caches: CacheFigures | None

    def run(self) -> None:
        self.sweep.run()
        # Before the second figure, whose trials leave the page cache otherwise.
        self.tracer.record(worth_tracing(self.cases, self.sweep.results()), self.runner)
        if self.caches:
            self.caches.run(self.sweep.results()[0], self.sweep.spent_seconds, self.runner)
        self.records.run(self.sweep.results())

    def results(self) -> list[Result]:
        results = self.tracer.noted(mark_best(self.records.applied(self.sweep.results())))
        return self.caches.applied(results) if self.caches else results


@dataclass(frozen=True)
class Measurement:
    # As the user gave them, since a source that cannot be sent is built in this process.
    source: Any
    args: dict[str, Any]
    cases: list[Case]
    info: DatasetInfo | None
    goal: Goal
    observer: Observer

    @property
    def _goal(self) -> Goal:
        return replace(self.goal, has_epochs_option=True)

    def here(
        self,
        trace: OutputPath | None,
        checkpoint: Callable[[Measured], None] | None,
        caches: CacheFigures | None,
    ) -> Measured:
        """`checkpoint` is given what has been finished, from time to time."""
        cases = caches.cases if caches else self.cases
        observer, budget_seconds = self.observer, self.goal.budget_seconds

        def design(runner: Runner, inline: bool) -> _CheckedSweep:
            def save() -> None:
                if checkpoint:
                    so_far = Measured(checked.results(), sweep.ready, Ending(interrupted=True))
                    checkpoint(self._with_dataset(so_far))

            runs_once = inline and isinstance(self.source, Iterator)
            goal = replace(self._goal, most_trials=1) if runs_once else self._goal
            goal = replace(goal, kept_seconds=caches.kept_seconds) if caches else goal
            saving = Checkpointing(runner, save)
            sweep = Sweep(cases, goal, saving, observer)
            # An iterator has been used up by then, and nothing else can be set against it.
            swept = [] if runs_once else cases
            records = SweptRecords(swept, budget_seconds, runner, observer, not inline)
            tracer = Tracer(trace, budget_seconds)
            checked = _CheckedSweep(sweep, cases, records, tracer, saving, caches)
            return checked

        build_inline = partial(pipeline.build, self.source, self.args)
        outcome = run_anywhere(cases, design, build_inline, observer)
        if caches:
            with outcome.ending.noted():
                caches.put_back()
        results = outcome.noted(outcome.experiment.results())
        return self._with_dataset(Measured(results, outcome.experiment.sweep.ready, outcome.ending))

    def on_cluster(self, request: Request, dataset: "Dataset | None") -> Measured:
        goal, observer = self._goal, self.observer

        def records(cases: list[Case], runner: Runner) -> SweptRecords:
            return SweptRecords(cases, goal.budget_seconds, runner, observer)

        measured = sweep_on_cluster(
            request, self.source, self.args, dataset, self.cases, goal, records, observer
        )
        return self._with_dataset(measured)

    def _with_dataset(self, measured: Measured) -> Measured:
        """A format that does not declare its records has been counted, if an epoch of it ended."""
        if self.info is None:
            return measured
        counts = (
            result.epoch_records
            for result in measured.results or ()
            if result.settings.get("engine") == "native"
            and result.settings.get("shard_count", 1) == 1
            and result.records_rule != "option"
        )
        records = self.info.records or next(filter(None, counts), None)
        return replace(measured, dataset=replace(self.info, records=records))
