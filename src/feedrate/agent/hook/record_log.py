"""For `compare --commands`: fingerprints of the records that a job's loaders give."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def writer(folder: str, name: str) -> Callable[[Any, int], None] | None:
    """None unless the command that started the job has asked for them."""
    return None
