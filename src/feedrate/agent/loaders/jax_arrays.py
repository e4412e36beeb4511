"""JAX has no loader of its own, but its arrays arrive before they are computed."""

from __future__ import annotations

from typing import Any

from .framework import Framework


class Jax(Framework):
    def is_asynchronous(self, value: Any) -> bool:
        return hasattr(value, "block_until_ready")

    def wait(self, value: Any) -> None:
        value.block_until_ready()


FRAMEWORK = Jax()
