"""JAX has no pipelines of its own, but its arrays arrive before they are computed."""

from __future__ import annotations

from typing import Any

from .loader import Adapter


class JaxAdapter(Adapter):
    def is_asynchronous(self, value: Any) -> bool:
        return hasattr(value, "block_until_ready")

    def wait(self, value: Any) -> None:
        value.block_until_ready()


ADAPTER = JaxAdapter()
