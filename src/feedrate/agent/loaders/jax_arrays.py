"""JAX has no loader of its own, but its arrays arrive before they are computed."""

from __future__ import annotations

import math
import sys
from typing import Any

from .. import surroundings
from .framework import DEVICE_SHARE, Framework


class Jax(Framework):
    def is_asynchronous(self, value: Any) -> bool:
        return hasattr(value, "block_until_ready")

    def wait(self, value: Any) -> None:
        value.block_until_ready()

    def catch_up(self) -> bool:
        if is_in_use := surroundings.asynchronous_device() == "JAX":
            jax = sys.modules["jax"]
            jax.block_until_ready(jax.live_arrays())
        return is_in_use

    def room_bytes(self, value: Any) -> float:
        devices = value.devices() if self.is_asynchronous(value) else ()
        used = [each.memory_stats() or {} for each in devices if each.platform != "cpu"]
        free = (each.get("bytes_limit", 0) - each.get("peak_bytes_in_use", 0) for each in used)
        return float(DEVICE_SHARE * min(free, default=math.inf))


FRAMEWORK = Jax()
