"""PyTorch's tensors and its global generator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ... import surroundings
from ...record_check import generators
from ..framework import DEVICE_SHARE, Framework
from . import pinned_copy


class Torch(Framework):
    def is_asynchronous(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.device.type not in ("cpu", "meta")

    def wait(self, value: Any) -> None:
        if value.is_cuda:  # the tensor's own device, which need not be the current one
            torch.cuda.synchronize(value.device)
        else:
            getattr(torch, value.device.type).synchronize()

    def catch_up(self) -> bool:
        device = surroundings.asynchronous_device() or ""
        if is_in_use := device in ("CUDA", "XPU", "MPS"):
            getattr(torch, device.lower()).synchronize()
        return is_in_use

    def room_bytes(self, value: Any) -> float:
        if getattr(value, "is_cuda", False):
            return float(DEVICE_SHARE * torch.cuda.mem_get_info(value.device)[0])
        return super().room_bytes(value)

    def size_bytes(self, value: Any) -> int | None:
        if not isinstance(value, torch.Tensor):
            return None
        if value.layout is torch.sparse_coo:
            return int(value._values().nbytes + value._indices().nbytes)
        stored = value if value.layout is torch.strided else value.values()
        return int(stored.numel() * stored.element_size())

    def as_plain(self, value: Any) -> Any:
        return pinned_copy.as_plain(value)

    def seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)

    def reseed(self, seed: int | None = None) -> None:
        if seed is None:
            torch.default_generator.seed()
        else:
            self.seed(seed)

    def note_randomness(self) -> Callable[[], object]:
        return generators.note_state(torch.default_generator)


FRAMEWORK = Torch()
