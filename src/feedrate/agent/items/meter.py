"""How to finish, count and size a workload's items, decided once from the first of them.

To finish an item is to wait for the work that it only promises, as a future or an image that was
only opened does. Timing the promise gives a fantasy rate.
"""

from __future__ import annotations

import mmap
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from ..loaders.framework import framework_of
from .counts import Batching, Count, RecordsRule, choose_count
from .leaves import leaves
from .sizes import size_bytes

# For the profiler: what an item had put off is the loader's cost.
DOES_LOADERS_WORK = True


@dataclass(frozen=True)
class Meter:
    rule: RecordsRule
    count: Count
    finish: Callable[[Any], Any] | None = None
    size_bytes: Callable[[Any], int] = size_bytes
    lazy_type: str | None = None


def meter_for(first: Any, records_per_item: int | None, batching: Batching | None) -> Meter:
    finish = finisher_for(first)
    if isinstance(first, Future):
        first = first.result()
    rule, count = choose_count(first, records_per_item, batching)
    return Meter(rule, count, finish, lazy_type=lazy_type(first))


def finisher_for(first: Any) -> Callable[[Any], Any] | None:
    """A function that returns an item with its work done, or None if this one needs nothing."""
    if isinstance(first, Future):
        return _finish
    return _finish if any(map(_action, leaves(first))) else None


def lazy_type(item: Any) -> str | None:
    """The type of a part that does its work only when used, in a way that cannot be forced."""
    for leaf in leaves(item):
        deferred = isinstance(leaf, (Iterator, Awaitable)) or hasattr(type(leaf), "__dask_graph__")
        if deferred or (callable(leaf) and not isinstance(leaf, type)):
            return type(leaf).__name__
    return None


def _finish(item: Any) -> Any:
    if isinstance(item, Future):
        item = item.result()
    for leaf in leaves(item):
        if action := _action(leaf):
            action(leaf)
    return item


def _action(leaf: Any) -> Callable[[Any], object] | None:
    if isinstance(leaf, Future):
        return _finish
    if (framework := framework_of(leaf)) and framework.is_asynchronous(leaf):
        return framework.wait
    if hasattr(leaf, "getbands") and getattr(leaf, "tile", None):
        return lambda image: image.load()  # Pillow has read only the header
    if hasattr(leaf, "__array_interface__") and _is_mapped(leaf):
        return _touch_pages
    return None


def _is_mapped(array: Any) -> bool:
    """Whether an array is a view of a file, whose pages are read only when touched."""
    base = array
    while (below := getattr(base, "base", None)) is not None:
        base = below
    return isinstance(base.obj if isinstance(base, memoryview) else base, mmap.mmap)


def _touch_pages(array: Any) -> None:
    array.reshape(-1)[:: max(1, mmap.PAGESIZE // max(1, array.itemsize))].copy()
