"""Put another machine's times on this one's clock, without assuming that the two agree."""

from collections import deque

# About ten seconds of exchanges, over which a clock drifts by under a millisecond.
KEPT_EXCHANGES = 100


class RemoteClock:
    """A reading was taken after it was asked for and before it came, whatever the network did."""

    def __init__(self) -> None:
        self._exchanges: deque[tuple[float, float]] = deque(maxlen=KEPT_EXCHANGES)

    def add(self, asked_at: float, reading: float, came_at: float) -> None:
        self._exchanges.append(((came_at - asked_at) / 2, (asked_at + came_at) / 2 - reading))

    @property
    def offset_seconds(self) -> float:
        """What to add to one of its readings, going by the quickest exchange."""
        return min(self._exchanges)[1]

    @property
    def error_seconds(self) -> float:
        return min(self._exchanges)[0]
