"""A product in NumPy's BLAS."""

from functools import partial

import numpy as np
import threadpoolctl
from numpy.typing import NDArray

from feedrate.agent.errors import CaseSkippedError
from feedrate.microbench.cores.products import Products, ProductShape

# TensorFlow copies a fed array that is aligned to less, and the copy would be timed.
_ALIGNMENT_BYTES = 64


def operands(size: int) -> list[NDArray[np.float32]]:
    """Two matrices of float32. Feeding float64 instead would add a conversion to every call."""
    random, matrices = np.random.default_rng(0), []
    for _ in range(2):
        memory = np.empty(4 * size * size + _ALIGNMENT_BYTES, np.uint8)
        start = -memory.ctypes.data % _ALIGNMENT_BYTES
        matrix = memory[start : start + 4 * size * size].view(np.float32).reshape(size, size)
        random.random(dtype=np.float32, out=matrix)
        matrices.append(matrix)
    return matrices


def build(source: ProductShape) -> Products:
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
