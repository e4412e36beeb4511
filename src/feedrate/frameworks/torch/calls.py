"""PyTorch's barrier and its profiler."""

import contextlib
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from feedrate.frameworks.calls import Call


def barrier() -> Call | None:
    return _wait_for_gpus if torch.cuda.is_initialized() else None


def _wait_for_gpus() -> None:
    for device in range(torch.cuda.device_count()):
        if torch.cuda.memory_reserved(device):  # waiting for an unused one would start it up
            torch.cuda.synchronize(device)


def small_op(op: Callable[[Any, Any], Any], mode: str) -> Call:
    return partial(op, torch.ones(2, 2), torch.ones(2, 2))


@contextlib.contextmanager
def profiling(folder: str, python: bool) -> Iterator[None]:
    with torch.profiler.profile(with_stack=python) as profiler:
        yield
    profiler.export_chrome_trace(os.path.join(folder, "calls.pt.trace.json"))
