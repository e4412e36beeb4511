"""Matrix products, or the user's own function, on a given number of cores."""

import dataclasses
import inspect
from collections.abc import Iterator
from typing import Any

from feedrate.frameworks import affinity
from feedrate.frameworks.products import products_of
from feedrate.model.case import ConfinedSource, ProductSource, Settings
from feedrate.model.messages import Layout
from feedrate.workloads import micro
from feedrate.workloads.items import Meter
from feedrate.workloads.workload import Workload


def build(source: ProductSource | ConfinedSource, name: str) -> Workload:
    return _products(source) if isinstance(source, ProductSource) else _function(source, name)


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
    function, arguments = micro.load(source.function)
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
