"""What can be changed about a DataLoader, and the edit that each change stands for."""

from __future__ import annotations

from typing import Any

from ...profile import Tunable, TunableKind
from . import rewrites

_ARGUMENTS: tuple[tuple[TunableKind, str, bool | None], ...] = (
    ("processes", "num_workers", None),
    ("prefetch", "prefetch_factor", None),
    ("persistence", "persistent_workers", True),
    ("unordered", "in_order", False),
)
_FETCH_BATCHES = "DataLoader(dataset, sampler=loader.batch_sampler, batch_size=None, ...)"


def tunables(loader: Any) -> list[Tunable]:
    found = [
        Tunable(
            kind=kind,
            setting=name,
            now=getattr(loader, name),
            to=to,
            call="DataLoader",
            copies_source=kind == "processes" and not rewrites.is_indexed(loader),
            code=f"DataLoader(..., {name}={'{}' if to is None else to})",
        )
        for kind, name, to in _ARGUMENTS
        if hasattr(loader, name)
    ]
    if rewrites.can_fetch_batches(loader):
        code = _FETCH_BATCHES
        found.append(
            Tunable(kind="batch-first", setting="fetch_batches", now=False, to=True, code=code)
        )
    if rewrites.is_indexed(loader):
        code = "dataset = [dataset[i] for i in range(len(dataset))]"
        found.append(Tunable(kind="cache", setting="cache", now=False, to=True, code=code))
    return found
