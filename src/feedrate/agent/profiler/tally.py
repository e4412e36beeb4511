"""Figures that add up over windows, threads and processes, in bounded memory."""

from __future__ import annotations

import random
from typing import Any

# Far more lines than hold any share of a cost.
_MOST_KEYS = 8192
_MOST_VALUES = 1024
MOST_SPANS = 40_000


class Tally:
    """A key is a tuple that starts with its kind, such as ("site", group, stage, where, name)."""

    def __init__(self) -> None:
        self.sums: dict[Any, dict[str, float]] = {}
        self.highs: dict[Any, dict[str, float]] = {}
        self.facts: dict[str, Any] = {}
        self.values: dict[str, list[float]] = {}
        self.spans: list[Any] = []
        self._offered: dict[str, int] = {}
        self._random = random.Random(0)

    def row(self, key: Any) -> dict[str, float]:
        return _row(self.sums, key)

    def add(self, key: Any, figures: dict[str, float]) -> None:
        row = self.row(key)
        for name, figure in figures.items():
            row[name] = row.get(name, 0.0) + figure

    def most(self, key: Any, figures: dict[str, float]) -> None:
        row = _row(self.highs, key)
        for name, figure in figures.items():
            row[name] = max(row.get(name, figure), figure)

    def fact(self, name: str, value: Any) -> None:
        self.facts[name] = value

    def offer(self, name: str, value: float) -> None:
        """Keep an even sample of the values of that name."""
        kept = self.values.setdefault(name, [])
        offered = self._offered[name] = self._offered.get(name, 0) + 1
        if len(kept) < _MOST_VALUES:
            kept.append(value)
        elif (place := self._random.randrange(offered)) < _MOST_VALUES:
            kept[place] = value

    def span(self, name: str, rest: Any) -> None:
        """`rest` is the category, process, thread, start and length."""
        if len(self.spans) < MOST_SPANS:
            self.spans.append([name, *rest])

    def export(self) -> dict[str, Any]:
        """A copy that survives JSON."""
        return {
            "sums": [[key, dict(row)] for key, row in self.sums.items()],
            "highs": [[key, dict(row)] for key, row in self.highs.items()],
            "facts": dict(self.facts),
            "values": {name: list(values) for name, values in self.values.items()},
            "spans": list(self.spans),
        }

    def merge(self, raw: dict[str, Any]) -> None:
        for key, row in raw["sums"]:
            self.add(_hashable(key), row)
        for key, row in raw["highs"]:
            self.most(_hashable(key), row)
        self.facts.update(raw["facts"])
        for name, values in raw["values"].items():
            for value in values:
                self.offer(name, value)
        self.spans += raw["spans"][: MOST_SPANS - len(self.spans)]


class Tallies(dict):  # type: ignore[type-arg]
    """A tally for each loader, and one under None for what a process's loaders share."""

    def __missing__(self, loader: str | None) -> Tally:
        tally = self[loader] = Tally()
        return tally


def _row(table: dict[Any, dict[str, float]], key: Any) -> dict[str, float]:
    row = table.get(key)
    if row is None:
        row = {}
        if len(table) < _MOST_KEYS:
            table[key] = row
    return row


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, key)) if isinstance(key, (list, tuple)) else key
