"""How many bytes an item delivers."""

from __future__ import annotations

import datetime
import decimal
from collections import UserDict
from itertools import islice
from typing import Any

from ..loaders.framework import framework_of
from .leaves import leaves, parts_of

# As the 64-bit values that they become in a tensor.
_NUMBERS = (int, float, decimal.Decimal, datetime.date, datetime.time, datetime.timedelta)
_NUMBER_BYTES = 8
_BYTES_PER_BAND = {"I": 4, "F": 4, "I;16": 2}
# A rough size takes the rest of a long list to be like its start, and looks no deeper than this.
_ROUGH_PARTS = 16
_ROUGH_DEPTH = 4


class UnknownSizeError(Exception):
    """Carries the name of a type whose size cannot be told."""


def size_bytes(item: Any) -> int:
    return sum(
        size_bytes(leaf.tolist()) if _holds_objects(leaf) else _leaf_bytes(leaf)
        for leaf in leaves(item)
    )


def rough_size_bytes(value: Any, depth: int = 0) -> float | None:
    """From a sample of the parts whose size can be told, for a loop that is not feedrate's own."""
    parts = value.flat if _holds_objects(value) else parts_of(value)
    if parts is None:
        try:
            return None if value is None else _leaf_bytes(value)
        except UnknownSizeError:
            return None
    # Any other mapping may decode a value when it is asked for it.
    if isinstance(parts, (dict, UserDict)):
        parts = dict.values(parts.data if isinstance(parts, UserDict) else parts)
    elif hasattr(parts, "keys"):
        return None
    sample = islice(parts, _ROUGH_PARTS if depth < _ROUGH_DEPTH else 0)
    sizes = [rough_size_bytes(part, depth + 1) for part in sample]
    known = [size for size in sizes if size is not None]
    return sum(known) * len(parts) / len(sizes) if known else None


def _holds_objects(value: Any) -> bool:
    """Such an array reports the size of its pointers."""
    is_array = hasattr(type(value), "nbytes") and hasattr(type(value), "tolist")
    return is_array and getattr(getattr(value, "dtype", None), "kind", "") == "O"


def _leaf_bytes(leaf: Any) -> int:
    if leaf is None:
        return 0
    if isinstance(leaf, (bytes, bytearray)):
        return len(leaf)
    if isinstance(leaf, str):
        return len(leaf) if leaf.isascii() else len(leaf.encode(errors="replace"))
    if isinstance(leaf, bool):
        return 1
    if isinstance(leaf, _NUMBERS):
        return _NUMBER_BYTES
    if (framework := framework_of(leaf)) and (size := framework.size_bytes(leaf)) is not None:
        return size
    # Asking the value itself could run its `__getattr__`.
    if hasattr(type(leaf), "nbytes") or "nbytes" in getattr(leaf, "__dict__", ()):
        return int(leaf.nbytes)
    if hasattr(type(leaf), "getbands"):
        values = leaf.width * leaf.height * len(leaf.getbands())
        return int(values * _BYTES_PER_BAND.get(leaf.mode, 1))
    raise UnknownSizeError(type(leaf).__name__)
