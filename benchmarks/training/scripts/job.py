"""The command line that the scripts share: as written, with a fix, or with free data."""

import argparse
import itertools
import json
import os

from stopwatch import Stopwatch


class Replay:
    """Free data: a few of a loader's batches, made beforehand, in epochs as long as its own."""

    def __init__(self, loader):
        self.length = len(loader) if hasattr(loader, "__len__") else None
        self.batches = list(itertools.islice(loader, 3))

    def __iter__(self):
        return itertools.islice(itertools.cycle(self.batches), self.length)


class Job:
    """`defaults` are the script's own options."""

    def __init__(self, **defaults):
        parser = argparse.ArgumentParser()
        parser.add_argument("--settings", type=json.loads, default={}, help="a fix, as JSON")
        parser.add_argument("--free", action="store_true", help="make the batches beforehand")
        parser.add_argument("--seconds", type=float, help="end after timing this long")
        parser.add_argument("--until", help="end once this file exists")
        parser.add_argument("--ticks", help="write the stopwatch's log here")
        for name, value in defaults.items():
            parser.add_argument(f"--{name.replace('_', '-')}", type=type(value), default=value)
        self.options = parser.parse_args()

    def stopwatch(self, cycle=1):
        log = self.options.ticks if os.environ.get("RANK", "0") == "0" else None
        return Stopwatch(cycle, self.options.seconds, self.options.until, log)

    def arguments(self, **written):
        """A constructor's arguments, with those that the fix changes."""
        return {name: self.options.settings.get(name, value) for name, value in written.items()}

    def finish(self, loader, applied=(), free=Replay):
        """The loader with the rest of the fix, which its constructor could not take."""
        if self.options.free:
            return free(loader)
        rest = {name: value for name, value in self.options.settings.items() if name not in applied}
        if not rest:
            return loader
        import feedrate

        return feedrate.configure(loader, rest)


def epochs(loader):
    """One epoch after another, without end."""
    while True:
        yield from loader
