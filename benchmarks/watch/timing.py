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
    """The share of a job's time that goes to waiting for any of its loaders, restarts included.

    Its time runs from the end of the first step, which may compile, to the end of the last.
    """

    def __init__(self):
        self.began, self.waited, self.stall_share = None, 0.0, None

    def note_step(self):
        if self.began:
            self.stall_share = self.waited / (time.perf_counter() - self.began)
        else:
            self.began = time.perf_counter()

    def note_wait(self, asked, arrived):
        if self.began:
            self.waited += arrived - asked

    def over(self, loader):
        """Opening the loader is a wait, and so is hearing that it has ended."""
        asked = time.perf_counter()
        for item in loader:
            self.note_wait(asked, time.perf_counter())
            yield item
            self.note_step()
            asked = time.perf_counter()
        self.note_wait(asked, time.perf_counter())

    def report(self):
        own = {"rank": os.environ.get("RANK"), "stall_share": self.stall_share}
        os.write(1, f"{json.dumps(own)}\n".encode())
