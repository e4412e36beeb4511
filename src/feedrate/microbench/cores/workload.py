"""Matrix products, or the user's own function, on a given number of cores."""

import dataclasses
import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from feedrate.agent.case import Case
from feedrate.agent.items.meter import Meter
from feedrate.agent.loaders.loader import Layout
from feedrate.agent.settings import Settings
from feedrate.agent.trial.sources import LiveSource, NamedSource
from feedrate.agent.workload import Workload
from feedrate.microbench.cores import affinity
from feedrate.microbench.cores.products import ProductShape, products_of
from feedrate.microbench.micro import workload as micro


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


def _products(source: ProductSource) -> Workload:
    products = products_of(source)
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
    if _takes_cores(function) and "cores" not in arguments:
        arguments = {**arguments, "cores": source.cores}
        facts = {"setting": f"cores={source.cores}"}
    workload = micro.calibrated(micro.prepare(micro.bound(function, arguments, name)))
    return dataclasses.replace(workload, facts=workload.facts | facts)


def _takes_cores(function: Any) -> bool:
    try:
        return "cores" in inspect.signature(function).parameters
    except (TypeError, ValueError):  # many built-ins have no signature
        return False
