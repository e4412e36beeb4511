"""Roughly how many bytes of data a stage's output holds, without making it do any work."""

from __future__ import annotations

from itertools import islice
from typing import Any

_DEEPEST = 4
# The rest of a long list is taken to be like its start.
_WIDEST = 16
_NUMBER_BYTES = 8


def size_bytes(value: Any, depth: int = 0) -> float | None:
    kind = type(value)
    if isinstance(value, (bytes, bytearray, str)):
        return len(value)
    if isinstance(value, (int, float)):
        return _NUMBER_BYTES
    if hasattr(kind, "nbytes"):
        size = value.nbytes
        return size if isinstance(size, int) else None
    if hasattr(kind, "getbands"):
        return int(value.width * value.height * len(value.getbands()))
    if isinstance(value, dict):
        parts: Any = dict.values(value)
    elif isinstance(value, (list, tuple)):
        parts = value
    elif hasattr(kind, "__dataclass_fields__"):
        parts = list(getattr(value, "__dict__", {}).values())
    else:
        return None
    if depth >= _DEEPEST:
        return None
    sizes = [size_bytes(part, depth + 1) for part in islice(parts, _WIDEST)]
    known = [size for size in sizes if size is not None]
    return sum(known) * len(parts) / len(sizes) if known else None
