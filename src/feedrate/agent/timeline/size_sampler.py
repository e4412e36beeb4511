"""Size some of the items: sizing all of a fast source's would slow what is being timed."""

import random
from collections.abc import Callable
from typing import Any

from ..items.sizes import UnknownSizeError

# The share of the time that sizing may take.
COST_SHARE = 0.003
LONGEST_STRIDE = 16_384


class SizeSampler:
    """Picks items by count. Picking by time would favour slow items, which are the big ones."""

    def __init__(self, now: Callable[[], float]) -> None:
        self.items_until_next = 1
        self.sized_bytes = 0.0
        self.sized_records = 0.0
        self.unsized: str | None = None
        self._now = now
        self._stride = 1
        self._last_at = now()
        self._random = random.Random(0)

    def size(self, item: Any, records: int, size_bytes: Callable[[Any], int]) -> None:
        began = self._now()
        try:
            self.sized_bytes += self._stride * size_bytes(item)
            self.sized_records += self._stride * records
        except UnknownSizeError as error:
            self.unsized = str(error)
        ended = self._now()
        gap_seconds = max((began - self._last_at) / self._stride, 1e-9)
        # The stride at most doubles, so that one slow sizing cannot end the sampling.
        affordable = min((ended - began) / COST_SHARE / gap_seconds, 2 * self._stride + 2)
        # A random stride cannot lock on to a cycle.
        stride = round(affordable * self._random.uniform(0.5, 1.5))
        self.items_until_next = self._stride = min(max(stride, 1), LONGEST_STRIDE)
        self._last_at = ended
