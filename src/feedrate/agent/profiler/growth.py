"""Whether memory goes on growing."""

from __future__ import annotations

from collections.abc import Sequence

# An allocator's arenas and a few batches in flight move a process's size by about this much.
NOISE_BYTES = 1 << 20


def lasting_slope(points: Sequence[tuple[int, float]]) -> float | None:
    """The least growth between (work done, bytes) points: 0 if any is no more than noise."""
    slopes = []
    for (done, size), (more_done, later_size) in zip(points, points[1:]):
        if later_size - size < NOISE_BYTES:
            return 0.0
        if more_done == done:
            return None
        slopes.append((later_size - size) / (more_done - done))
    return min(slopes)
