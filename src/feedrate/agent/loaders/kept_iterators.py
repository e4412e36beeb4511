"""Shallow copies of a loader that keeps a DataLoader's iterator from one epoch to the next.

That iterator's workers are the original's. A copy that read from them would take its batches, and
one that ended them would end its epoch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

# For the profiler: this only passes on a request for an item.
DOES_LOADERS_WORK = True
# The attribute in which a DataLoader keeps the iterator of its persistent workers.
OWN = "_iterator"


class _Later:
    """An iterator that is made when its first item is asked for."""

    def __init__(self, start: Callable[[], Iterator[Any]]) -> None:
        self._start = start
        self._iterator: Iterator[Any] | None = None

    def __iter__(self) -> _Later:
        return self

    def __next__(self) -> Any:
        if self._iterator is None:
            self._iterator = self._start()
        return next(self._iterator)


def shallow_copy(value: Any) -> Any:
    """`copy.copy` asks the class, and some give a false one or the original's own attributes."""
    copied = object.__new__(type(value))
    vars(copied).update(vars(value))
    return copied


def kept_by(loader: Any) -> list[str]:
    """The attributes that hold one. A DataLoader's own, for persistent workers, is not meant."""
    kept = (name for name, value in vars(loader).items() if is_loaders_iterator(value))
    return [name for name in kept if name != OWN or own_iterator(loader) is None]


def own_iterator(value: Any) -> Any:
    """None unless it is a DataLoader that has one."""
    return vars(value).get(OWN) if hasattr(type(value), "_get_iterator") else None


def renew(copied: Any, start: Callable[[], Iterator[Any]]) -> None:
    """Give a copy iterators of its own, which `start` makes."""
    vars(copied).update({name: _Later(start) for name in kept_by(copied)})


def is_loaders_iterator(value: Any) -> bool:
    return type(value) is _Later or hasattr(type(value), "_next_data")
