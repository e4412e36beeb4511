"""PyTorch's ways to and from NumPy."""

from functools import partial
from typing import Any

import numpy as np
import torch

from feedrate.agent.errors import CaseSkippedError
from feedrate.microbench.transfer.link import Call, Link
from feedrate.microbench.transfer.pattern import Array, Pattern
from feedrate.model.transfer import TransferShape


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
