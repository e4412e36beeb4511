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

    Its time runs from the end of the first step, which may compile, to the report.
    """

    def __init__(self):
        self.began, self.waited = None, 0.0

    def start(self):
        self.began = self.began or time.perf_counter()

    def note_wait(self, asked, arrived):
        if self.began:
            self.waited += arrived - asked

    def over(self, loader):
        """Opening the loader is a wait, and so is hearing that it has ended."""
        asked = time.perf_counter()
        for item in loader:
            self.note_wait(asked, time.perf_counter())
            yield item
            self.start()
            asked = time.perf_counter()
        self.note_wait(asked, time.perf_counter())

    def report(self):
        stall_share = self.waited / (time.perf_counter() - self.began)
        own = {"rank": os.environ.get("RANK"), "stall_share": stall_share}
        os.write(1, f"{json.dumps(own)}\n".encode())
