"""PyTorch: its barrier and profiler, a product on its threads, and its transfer paths."""

import contextlib
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from feedrate.agent.errors import CaseSkippedError
from feedrate.agent.spans import Span
from feedrate.microbench.frameworks.adapter import Call, Products, ProductShape
from feedrate.microbench.frameworks.arrays import Array, Link, Pattern, operands
from feedrate.model.transfer import TransferShape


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
    # Imported here: it loads protobuf, and a timed trial has no use for it.
    from feedrate.traces.xplane import write_profile

    with torch.profiler.profile(with_stack=python) as profiler:
        yield
    chrome = Path(folder, "calls.pt.trace.json")
    profiler.export_chrome_trace(str(chrome))
    # PyTorch writes only a Chrome trace, which xprof does not take.
    events = json.loads(chrome.read_text(errors="replace"), strict=False)["traceEvents"]
    spans = [
        Span(each["name"], "", "", f"{each['tid']}", each["ts"] / 1e6, each["dur"] / 1e6)
        for each in events
        if each.get("ph") == "X"
    ]
    write_profile(Path(folder), spans)


def products(source: ProductShape) -> Products:
    torch.set_num_threads(source.cores)
    left, right = map(torch.from_numpy, operands(source.size))
    return Products(
        partial(torch.mm, left, right, out=torch.empty_like(left)),
        facts={
            "threads": torch.get_num_threads(),
            "setting": f"torch.set_num_threads({source.cores})",
        },
    )


def link(source: TransferShape) -> Link:
    if source.route.device == "cpu":
        return _Host(source.route.path)
    if not torch.cuda.is_available():
        raise CaseSkippedError(f"PyTorch {torch.__version__} sees no CUDA device.")
    return _Cuda(pinned=source.route.path == "pinned")


class _Host(Link):
    def __init__(self, path: str) -> None:
        self._path = path

    def sender(self, array: Array) -> Call:
        calls = {"copy": torch.tensor, "view": torch.from_numpy, "dlpack": torch.from_dlpack}
        return partial(calls[self._path], array)

    def fetcher(self, pattern: Pattern) -> Call:
        tensor = torch.from_numpy(pattern.array(aligned=True))
        calls: dict[str, Call] = {
            "copy": lambda: tensor.clone().numpy(),
            "view": tensor.numpy,
            "dlpack": partial(np.from_dlpack, tensor),
        }
        return calls[self._path]

    def holds(self, result: Any, pattern: Pattern) -> bool:
        return pattern.matches(result.numpy())


class _Cuda(Link):
    def __init__(self, pinned: bool) -> None:
        self._pinned = pinned

    def sender(self, array: Array) -> Call:
        tensor = torch.from_numpy(array)
        return partial(self._move, tensor.pin_memory() if self._pinned else tensor, "cuda")

    def fetcher(self, pattern: Pattern) -> Call:
        tensor = torch.from_numpy(pattern.array()).cuda()
        return lambda: self._move(tensor, "cpu").numpy()

    def holds(self, result: Any, pattern: Pattern) -> bool:
        return pattern.matches(result.cpu().numpy())

    def _move(self, tensor: Any, device: str) -> Any:
        # A copy to the host that does not block lands in pinned memory.
        moved = tensor.to(device, non_blocking=self._pinned)
        torch.cuda.synchronize()
        return moved
