"""Remember things about the script's objects without touching them or keeping them alive."""

from __future__ import annotations

import weakref
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class SideTable(Generic[T]):
    """By identity, since a loader may have no hash. An attribute would be pickled with it."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Any], T]] = {}

    def get(self, owner: Any) -> T | None:
        entry = self._entries.get(id(owner))
        return entry[1] if entry else None

    def put(self, owner: Any, value: T) -> None:
        key, entries = id(owner), self._entries
        entries[key] = weakref.ref(owner, lambda _: entries.pop(key, None)), value

    def pop(self, owner: Any) -> T | None:
        entry = self._entries.pop(id(owner), None)
        return entry[1] if entry else None

    def values(self) -> list[T]:
        return [value for _, value in list(self._entries.values())]

    def clear(self) -> None:
        self._entries.clear()
