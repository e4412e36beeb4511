"""How to treat a workload's items, decided once from the first of them."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from ..loaders.loader import Batching
from .counts import Count, RecordsRule, choose_count
from .lazy_values import finisher_for, lazy_type
from .sizes import size_bytes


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
