"""How many bytes an item delivers."""

from __future__ import annotations

import datetime
import decimal
from typing import Any

from ..loaders.table import adapter_for_value
from .leaves import leaves

# As the 64-bit values that they become in a tensor.
_NUMBERS = (int, float, decimal.Decimal, datetime.date, datetime.time, datetime.timedelta)
_NUMBER_BYTES = 8
_BYTES_PER_BAND = {"I": 4, "F": 4, "I;16": 2}


class UnknownSizeError(Exception):
    """Carries the name of a type whose size cannot be told."""


def size_bytes(item: Any) -> int:
    return sum(map(_leaf_bytes, leaves(item)))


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
    if (adapter := adapter_for_value(leaf)) and (size := adapter.size_bytes(leaf)) is not None:
        return size
    if hasattr(leaf, "nbytes"):
        holds_objects = getattr(getattr(leaf, "dtype", None), "kind", "") == "O"
        # An array of objects reports the size of its pointers.
        return size_bytes(leaf.tolist()) if holds_objects else int(leaf.nbytes)
    if hasattr(leaf, "getbands"):
        values = leaf.width * leaf.height * len(leaf.getbands())
        return int(values * _BYTES_PER_BAND.get(leaf.mode, 1))
    raise UnknownSizeError(type(leaf).__name__)
