"""Count and cap the thread pools of the numerical libraries in this process.

PyTorch and OpenCV have setters of their own. The pools of BLAS and OpenMP can be reached only
through threadpoolctl, which the user's environment may not have.
"""

from __future__ import annotations

import contextlib
import importlib
import sys
from typing import Any

from ..errors import UsageError

SETTING = "library_threads"
NOT_COUNTED = (
    "The thread pools of BLAS and OpenMP were not counted. Install threadpoolctl in the "
    "pipeline's environment to have them counted and capped."
)
# Each library's function that takes a number of threads.
_SETTERS = {
    "threadpoolctl": "threadpool_limits",
    "torch": "set_num_threads",
    "cv2": "setNumThreads",
}


def can_cap() -> bool:
    return bool(_libraries())


def require_cap() -> None:
    if not can_cap():
        raise UsageError(
            f"{SETTING} needs threadpoolctl. Install it in the pipeline's environment."
        )


def cap_thread_pools(threads: int) -> None:
    """Those that can be reached."""
    for name, library in _libraries().items():
        getattr(library, _SETTERS[name])(threads)


def code(threads: int) -> str:
    """Exactly what `cap_thread_pools` does in this process, so a proof holds for these calls."""
    return "; ".join(f"{name}.{_SETTERS[name]}({threads})" for name in _libraries())


def largest_pool() -> int | None:
    """In threads. None if the pools cannot be counted."""
    control = _libraries().get("threadpoolctl")
    if control is None:
        return None
    return max((int(pool["num_threads"]) for pool in control.threadpool_info()), default=1)


def _libraries() -> dict[str, Any]:
    """A library that the pipeline has not loaded has no pool."""
    with contextlib.suppress(ImportError):
        importlib.import_module("threadpoolctl")
    return {name: sys.modules[name] for name in _SETTERS if sys.modules.get(name)}
