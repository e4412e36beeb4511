"""One transfer after another as a workload, with the contents checked off the clock."""

import gc
import importlib
import itertools
import os
import resource
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
import psutil

from feedrate.agent.errors import CaseFailedError, CaseSkippedError
from feedrate.agent.items.meter import Meter
from feedrate.agent.loaders.loader import Layout
from feedrate.agent.workload import Workload
from feedrate.microbench.transfer import network
from feedrate.microbench.transfer.companion import Companion
from feedrate.microbench.transfer.link import Call, Link, Memcpy
from feedrate.microbench.transfer.pattern import Pattern
from feedrate.model.transfer import MEMCPY, TransferShape

# tcmalloc took up to four calls to stop growing.
MOST_GROWING_CALLS = 6

# The call, whether a result of it is right, and whether it only shares memory.
Prepared: TypeAlias = tuple[Call, Callable[[Any], bool], bool]


def build(source: TransferShape, allocator: str | None) -> Workload:
    link, companion = _link(source)
    # glibc hands a large block back at once, so its second call is like all that follow.
    keeps_heap = allocator not in (None, "glibc", "glibc-hugepages")
    return workload(source, link, companion, keeps_heap)


def workload(
    source: TransferShape, link: Link, companion: Companion | None = None, keeps_heap: bool = False
) -> Workload:
    prepare = _to_python if source.direction == "to-python" else _from_python
    call, is_right, shares = prepare(source, link)
    latest, calls, faults_before = None, 0, 0

    def transfers() -> Iterator[None]:
        nonlocal latest, calls, faults_before
        latest = call()
        faults_before = _summed(_own_faults, companion)
        yield
        for calls in itertools.count(1):  # noqa: B007
            # Freeing a result is part of what it costs. No more than one is alive at a time.
            latest = None
            latest = call()
            yield

    def faults_per_call() -> float | None:
        # Every process faults as it starts, so a system that says 0 does not count them.
        if not calls or not faults_before:
            return None
        return (_summed(_own_faults, companion) - faults_before) / calls

    def verify() -> None:
        if not is_right(latest):
            raise CaseFailedError("What arrived differs from what was sent, so there is no rate.")

    size_bytes = source.elements * np.dtype(source.dtype).itemsize
    if keeps_heap:
        _grow_heap(call, companion, size_bytes)
    for _ in range(source.warmup_calls):
        call()
    gc.disable()
    meter = Meter("option", 1 if shares else size_bytes, size_bytes=lambda _: size_bytes)
    return Workload(
        kind="transfer",
        start_epoch=transfers,
        meter_for=lambda _: meter,
        layout=Layout(endless=True),
        facts={"shares_memory": bool(shares)},
        verify=verify,
        faults_per_item=faults_per_call,
        pipeline=companion,
    )


def _to_python(source: TransferShape, link: Link) -> Prepared:
    pattern = Pattern(source.dtype, source.elements, 1)
    fetch = link.fetcher(pattern)
    # Two copies that are alive together cannot be at one address.
    may_share = source.route.server != "worker"
    shares = may_share and np.may_share_memory(np.asarray(fetch()), np.asarray(fetch()))
    return fetch, lambda result: pattern.matches(np.asarray(result)), shares


def _from_python(source: TransferShape, link: Link) -> Prepared:
    before, pattern = (Pattern(source.dtype, source.elements, seed) for seed in (0, 1))
    array = before.array(aligned=source.route.meant_to_share)
    # A copy keeps the old contents. It also cannot pass for the result of a timed call.
    may_share = source.route.server != "worker"
    sent = link.sender(array)() if may_share else None
    pattern.fill(array)
    shares = may_share and link.holds(sent, pattern)
    return link.sender(array), lambda result: link.holds(result, pattern), shares


def _grow_heap(call: Call, companion: Companion | None, size_bytes: int) -> None:
    """An allocator that keeps its memory pays for it once, which a short trial must not time."""
    before = _summed(_resident_bytes, companion)
    for _ in range(MOST_GROWING_CALLS):
        call()
        after = _summed(_resident_bytes, companion)
        if after - before < size_bytes / 2:
            return
        before = after


def _summed(count: Callable[[], int], companion: Companion | None) -> int:
    return (companion.call(count) if companion else 0) + count()


def _resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def _own_faults() -> int:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_minflt + usage.ru_majflt


def _link(source: TransferShape) -> tuple[Link, Companion | None]:
    route = source.route
    if route.framework == "numpy":
        return Memcpy() if route == MEMCPY else Link(), None
    if route.server:
        _confine(source.allow_open_port)
    module = importlib.import_module(f"feedrate.microbench.frameworks.{route.framework}_transfer")
    if not route.server:
        return module.link(source), None
    # gRPC would otherwise reach even localhost through the user's proxy. A variable that was set
    # before the import would cost this case an import of its own.
    os.environ["no_grpc_proxy"] = "localhost"  # noqa: SIM112
    companion = Companion() if route.server == "worker" else None
    target = companion.call(module.serve) if companion else module.serve()
    return module.link(source, target), companion


def _confine(allow_open_port: bool) -> None:
    if (obstacle := network.confine()) and not allow_open_port:
        raise CaseSkippedError(
            "TensorFlow's server lets anyone who can reach this machine run code, so it needs a "
            f"private network namespace, and {obstacle}. --allow-open-port runs it without."
        )
