"""What a trial of `transfer` does: one transfer after another, checked off the clock."""

import ctypes
import gc
import itertools
import os
import resource
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import psutil

from feedrate.agent.case import Case
from feedrate.agent.errors import CaseFailedError, CaseSkippedError
from feedrate.agent.items.meter import Meter
from feedrate.agent.loaders.loader import Layout
from feedrate.agent.workload import Workload
from feedrate.microbench.frameworks.adapter import Call, adapter_of
from feedrate.microbench.transfer import server_process
from feedrate.microbench.transfer.server_process import Companion
from feedrate.model.transfer import TransferShape

if TYPE_CHECKING:  # it imports numpy
    from feedrate.microbench.frameworks.arrays import Link


# tcmalloc took up to four calls to stop growing.
MOST_GROWING_CALLS = 6
# tcmalloc handed a block back once about this much had been freed, and then after each 8.6 GB.
FIRST_RELEASE_BYTES = 2**31
# Below this size, a trial has enough calls for a release not to decide its rate.
LARGE_BYTES = 16_000_000


class TransferSource(TransferShape):
    def build(self, case: Case) -> Workload:
        link, companion = _link(self)
        if case.process.allocator == "tcmalloc" and self.size_bytes >= LARGE_BYTES:
            _pass_first_release(self.size_bytes)
        # glibc hands a large block back at once, so it has no heap to grow.
        keeps_heap = case.process.allocator not in (None, "glibc", "glibc-hugepages")
        return workload(self, link, companion, keeps_heap)


def workload(
    source: TransferShape,
    link: "Link",
    companion: Companion | None = None,
    keeps_heap: bool = False,
) -> Workload:
    call, is_right, shares = link.prepared(source)
    latest, calls, faults_before, is_checked = None, 0, 0, False

    def transfers() -> Iterator[None]:
        nonlocal latest, calls
        latest = call()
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
        """Only after the untimed first call, since a check takes as long as a slice."""
        nonlocal latest, faults_before, is_checked
        if is_checked:
            return
        if not is_right(latest):
            raise CaseFailedError("What arrived differs from what was sent, so there is no rate.")
        if keeps_heap:  # now, as the check's own arrays may have split a free block
            # JAX may free a sent array only after the next send, so the heap needs room for two.
            latest = latest if source.direction == "from-python" else None
            _grow_heap(call, companion, size_bytes)
        faults_before, is_checked = _summed(_own_faults, companion), True

    size_bytes = source.size_bytes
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


def _pass_first_release(size_bytes: int) -> None:
    """Else every trial of a fast path would hold it, at several times its share of a long run.

    The blocks are never touched, so they cost nothing.
    """
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    for _ in range(FIRST_RELEASE_BYTES // size_bytes + 1):
        libc.free(ctypes.c_void_p(libc.malloc(ctypes.c_size_t(size_bytes))))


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


def _link(source: TransferShape) -> tuple["Link", Companion | None]:
    route = source.route
    if not route.server:
        return adapter_of(route.framework).link(source), None
    _confine(source.allow_open_port)
    from feedrate.microbench.frameworks import tensorflow_calls as tensorflow

    # gRPC would otherwise reach even localhost through the user's proxy. A variable that was set
    # before the import would cost this case an import of its own.
    os.environ["no_grpc_proxy"] = "localhost"  # noqa: SIM112
    companion = Companion() if route.server == "worker" else None
    target = companion.call(tensorflow.serve) if companion else tensorflow.serve()
    return tensorflow.link(source, target), companion


def _confine(allow_open_port: bool) -> None:
    if (obstacle := server_process.confine()) and not allow_open_port:
        raise CaseSkippedError(
            "TensorFlow's server lets anyone who can reach this machine run code, so it needs a "
            f"private network namespace, and {obstacle}. --allow-open-port runs it without."
        )
