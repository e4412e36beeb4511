"""What a trial of `cores` does: products or the user's function, on a given number of cores."""

import dataclasses
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from feedrate.agent.case import Build, Case
from feedrate.agent.items.meter import Meter
from feedrate.agent.loaders.loader import Layout
from feedrate.agent.loaders.pipeline import parameters_of
from feedrate.agent.settings import Settings
from feedrate.agent.spans import Activity, Span
from feedrate.agent.trial.sources import LiveSource, NamedSource
from feedrate.agent.workload import Workload
from feedrate.microbench import affinity
from feedrate.microbench.frameworks.adapter import Products, ProductShape, adapter_of
from feedrate.microbench.micro.call_loop import bound, calibrated, prepare


class ProductSource(ProductShape):
    def build(self, case: Case) -> Workload:
        return _products(self)


@dataclass(frozen=True)
class ConfinedSource:
    """A function to call over and over, on this many cores."""

    function: NamedSource | LiveSource
    cores: int

    def build(self, case: Case) -> Workload:
        return _function(self, case.name)


@dataclass(frozen=True)
class CallTraceTask:
    """Make some calls, and record when each thing happened."""

    calls: int

    def perform(self, case: Case, build: Build) -> Activity:
        """The framework's own timeline, and else a span for each call."""
        workload = build(case)
        work = workload.pipeline
        if isinstance(work, Products) and (activity := work.traced(self.calls)):
            return activity
        call = work.call if isinstance(work, Products) else partial(work, 1)
        spans = []
        for _ in range(self.calls):
            began = time.perf_counter()
            call()
            seconds = time.perf_counter() - began
            spans.append(Span("call", workload.kind, "CPU", "main", began, seconds))
        return Activity(spans)


def _products(source: ProductSource) -> Workload:
    products = adapter_of(source.framework).products(source)
    # A multiplication and an addition for each term of each element.
    flops = products.per_call * 2 * source.size**3
    call = products.call
    call()  # the first compiles, and starts the threads

    def items() -> Iterator[None]:
        while True:
            call()
            yield

    return Workload(
        kind="products",
        start_epoch=items,
        meter_for=lambda _: Meter("declared-batching", flops, size_bytes=lambda _: 0),
        layout=Layout(endless=True),
        pipeline=products,
        facts={"products": products.per_call, **products.facts},
    )


def _function(source: ConfinedSource, name: str) -> Workload:
    """The case's variables size the libraries' pools, and the affinity holds for the rest."""
    facts: Settings = {"setting": f"OMP_NUM_THREADS={source.cores} python ..."}
    if affinity.AVAILABLE:
        cpus = affinity.confine(source.cores)
        facts = {"setting": f"OMP_NUM_THREADS={source.cores} {affinity.taskset(cpus)}"}
    function, arguments = source.function.load()
    if callable(function) and "cores" in parameters_of(function) and "cores" not in arguments:
        arguments = {**arguments, "cores": source.cores}
        facts = {"setting": f"cores={source.cores}"}
    workload = calibrated(prepare(bound(function, arguments, name)))
    return dataclasses.replace(workload, facts=workload.facts | facts)
