"""Default runs of a runtime command: their time and length, and how honest their intervals are."""

import itertools
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import feedrate
from feedrate.model.result import Estimate

TIMEOUT_SECONDS = 600
MOST_LINES = 40
WIDEST_SHARE = 0.15
# 95% are expected. The rest is for chance, over the few figures of two runs.
LEAST_AGREEING_SHARE = 0.8


def report(text, met):
    print(f"{'met   ' if met else 'MISSED'}  {text}", flush=True)
    return met


def default_run(command, most_seconds):
    """The run, and whether it kept to its time and to one screen."""
    with tempfile.TemporaryDirectory() as folder:
        saved, began = Path(folder, "run.json"), time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-m", "feedrate", command, "-o", saved],
            check=True,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "COLUMNS": "80"},
            timeout=TIMEOUT_SECONDS,
        )
        seconds, lines = time.perf_counter() - began, len(done.stdout.splitlines())
        print(done.stdout)
        text = f"feedrate {command}: {seconds:.0f} s (at most {most_seconds}), {lines} lines"
        met = seconds <= most_seconds and lines <= MOST_LINES
        return feedrate.load(saved), report(f"{text} (at most {MOST_LINES})", met)


def upper_share(estimate):
    """The interval's longer side."""
    return math.inf if estimate.high is None else estimate.high / estimate.value - 1


def check_width(what, share):
    return report(f"{what}: ±{share:.0%} (at most ±{WIDEST_SHARE:.0%})", share <= WIDEST_SHARE)


def figures_of(run):
    """Every estimate that has an interval, by its kind and its case."""
    found = {"rates": {}, "shares of memcpy": {}, "speed-ups": {}}
    for result in run.results:
        if result.rate:
            found["rates"][result.name] = result.rate
        if (transfer := result.transfer) and result.rate and result.name != "memcpy":
            share = transfer.memcpy_share, transfer.memcpy_share_low, transfer.memcpy_share_high
            found["shares of memcpy"][result.name] = Estimate(*share)
        if (scaling := result.scaling) and result.settings["cores"] != scaling.base_cores:
            found["speed-ups"][result.name] = scaling.speedup
    found["speed-ups"] |= {each.candidate: each.speedup for each in run.comparisons or ()}
    return found


def agree(one, other):
    """Whether they differ by no more than their intervals allow. Overlapping would ask less."""
    allowed = math.hypot(*(math.log1p(upper_share(each)) for each in (one, other)))
    return abs(math.log(one.value / other.value)) <= allowed


def check_agreement(runs):
    verdicts = [
        agree(estimate, other[kind][name])
        for one, other in itertools.combinations(map(figures_of, runs), 2)
        for kind, estimates in one.items()
        for name, estimate in estimates.items()
    ]
    text = f"{sum(verdicts)} of {len(verdicts)} figures agree between two runs"
    return report(text, sum(verdicts) >= LEAST_AGREEING_SHARE * len(verdicts))
