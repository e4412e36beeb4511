"""For `diagnose`: time a few steps with the loader at rest.

A slow loader's threads and workers take cores, caches and the GIL from the step, which so looks
longer than it will be once the loader is mended. A pause before a step lets them fill their
buffers and stop. The script gets the same items as ever.
"""

from __future__ import annotations

from time import perf_counter, sleep

# In the loop's usual time for an item, so that each pause adds two items to the buffers.
PAUSE_ITEMS = 3
MOST_STEPS = 40
FEWEST_STEPS = 6
MOST_SECONDS = 4.0


class Solo:
    def __init__(self, item_seconds: float) -> None:
        self._pause_seconds = PAUSE_ITEMS * item_seconds
        fitting = int(MOST_SECONDS / (self._pause_seconds + item_seconds))
        self._count = min(fitting, MOST_STEPS) if fitting >= FEWEST_STEPS else 0
        self._steps: list[float] = []
        self._began: float | None = None

    @property
    def is_done(self) -> bool:
        return len(self._steps) >= self._count

    @property
    def step_seconds(self) -> float | None:
        """Of the later half, by when the buffers are full."""
        later = self._steps[len(self._steps) // 2 :]
        return sum(later) / len(later) if len(self._steps) >= FEWEST_STEPS else None

    def begin_step(self) -> None:
        if not self.is_done:
            sleep(self._pause_seconds)
            self._began = perf_counter()

    def end_step(self, counts: bool) -> None:
        """One that ends with its epoch may hold a validation, and does not count."""
        if self._began is not None and counts:
            self._steps.append(perf_counter() - self._began)
        self._began = None
