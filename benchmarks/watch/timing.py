"""What the scripts here share: a record with a planted slow line, and a loop's own clock."""

import json
import os
import time


def load(index, milliseconds=2.0):
    until = time.thread_time() + milliseconds / 1000
    total = sum(range(200))
    total += sum(iter(lambda: time.thread_time() < until, False))  # the slow line
    return index


class OwnClock:
    """Times steps and waits as a careful user would. The wait for a later epoch counts."""

    def __init__(self):
        self.waits, self.steps = [], []
        self.asked = self.step = None

    def over(self, loader):
        for item in loader:
            arrived = time.perf_counter()
            if self.step is not None:
                self.waits.append(arrived - self.asked)
                self.steps.append(self.step)
            self.away = 0.0
            yield item
            self.asked = time.perf_counter()
            self.step = self.asked - arrived - self.away

    def report(self):
        """The first step, which may compile, is left out too."""
        waited, stepped = sum(self.waits[1:]), sum(self.steps[1:])
        own = {"rank": os.environ.get("RANK"), "stall_share": waited / (waited + stepped)}
        own["items_per_second"] = (len(self.waits) - 1) / (waited + stepped)
        os.write(1, f"{json.dumps(own)}\n".encode())
