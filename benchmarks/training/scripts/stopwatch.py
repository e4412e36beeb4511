"""A script's own clock, and its log. It knows nothing of feedrate."""

import json
import os
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import linear_regression

# By then the workers have started, and a buffer that filled during start-up has run down.
WARM_UP_SECONDS = 1.0


def tick_seconds(ticks, cycle):
    """The wall time from one tick to the next, over whole cycles.

    A slope through all cycles, since workers deliver in bursts, and the two ends alone would
    depend on where in a burst they fall.
    """
    ends = [tick - ticks[0] for tick in ticks[::cycle]]
    return linear_regression(range(len(ends)), ends).slope / cycle


@dataclass(frozen=True)
class Log:
    pid: int
    cycle: int
    ticks: list[float]

    @classmethod
    def read(cls, path):
        head, *ticks, _unfinished = Path(path).read_text().split("\n")
        return cls(**json.loads(head), ticks=list(map(float, ticks)))

    def between(self, start, end=float("inf")):
        return [tick for tick in self.ticks if start <= tick <= end]

    def steady_tick_seconds(self):
        return tick_seconds(self.between(self.ticks[0] + WARM_UP_SECONDS), self.cycle)


class Stopwatch:
    """The script's work repeats after `cycle` ticks: an epoch, or the steps between two syncs."""

    def __init__(self, cycle, seconds=None, until=None, log=None):
        self.cycle, self.seconds, self.until = cycle, seconds, until
        self.first, self.steady = None, []
        self.log = os.open(log or os.devnull, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
        os.write(self.log, f"{json.dumps({'pid': os.getpid(), 'cycle': cycle})}\n".encode())

    def tick(self):
        """Call it as a step begins. True when the script should end."""
        now = time.monotonic()
        os.write(self.log, f"{now:.6f}\n".encode())
        self.first = self.first or now
        if now < self.first + WARM_UP_SECONDS:
            return False
        self.steady.append(now)
        cycles, rest = divmod(len(self.steady) - 1, self.cycle)
        if rest or not cycles:
            return False
        is_late = self.seconds is not None and now >= self.steady[0] + self.seconds
        if is_late or (self.until is not None and os.path.exists(self.until)):
            milliseconds = 1000 * self.cycle * tick_seconds(self.steady, self.cycle)
            print(f"{milliseconds:.2f} ms a cycle, over {cycles} cycles", flush=True)
            return True
        return False
