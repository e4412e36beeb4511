"""NumPy, the yardstick: a small op, a product in its BLAS, and the machine's own copy."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import threadpoolctl

from feedrate.agent.errors import CaseSkippedError
from feedrate.microbench.frameworks.adapter import Call, Products, ProductShape
from feedrate.microbench.frameworks.arrays import Array, Link, operands
from feedrate.model.transfer import MEMCPY, TransferShape


def small_op(op: Callable[[Any, Any], Any], mode: str) -> Call:
    return partial(op, np.ones((2, 2), np.float32), np.ones((2, 2), np.float32))


def products(source: ProductShape) -> Products:
    threadpoolctl.threadpool_limits(source.cores, user_api="blas")
    pools = [each for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"]
    if not pools:  # every count would run on the same threads
        raise CaseSkippedError(
            "This NumPy's BLAS (such as Apple's Accelerate) has no thread count that can be set. "
            "Use --framework torch, or a NumPy built on OpenBLAS."
        )
    left, right = operands(source.size)
    return Products(
        partial(np.matmul, left, right, out=np.empty_like(left)),
        facts={
            "threads": max(each["num_threads"] for each in pools),
            "setting": f"threadpoolctl.threadpool_limits({source.cores})",
        },
    )


def link(source: TransferShape) -> Link:
    return _Memcpy() if source.route == MEMCPY else Link()


class _Memcpy(Link):
    """A copy into memory that is already mapped: what one core can do at best. It only sends."""

    def sender(self, array: Array) -> Call:
        return partial(_copy_into, np.zeros_like(array), array)


def _copy_into(target: Array, array: Array) -> Array:
    np.copyto(target, array)
    return target
