"""`feedrate micro` against pyperf, and the default runs of `micro` and `cores`."""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, median

import pyperf
from default_runs import check_agreement, check_width, default_run, figures_of, report, upper_share
from functions import FUNCTIONS

FILE = str(Path(__file__).with_name("functions.py").resolve())
FEEDRATE = [sys.executable, "-m", "feedrate"]
TOLERANCE = 0.10
TIME_SHARE = 1 / 3
MOST_SECONDS = {"micro": 120, "cores": 60}


def timed(command):
    began = time.perf_counter()
    done = subprocess.run(command, check=True, capture_output=True, text=True, timeout=600)
    return done.stdout, time.perf_counter() - began


def by_feedrate(name):
    """Seconds per call, and the seconds that the whole command took."""
    output, seconds = timed([*FEEDRATE, "micro", f"{FILE}:{name}", "--json"])
    return 1 / json.loads(output)["results"][0]["rate"]["value"], seconds


def by_pyperf(name):
    with tempfile.TemporaryDirectory() as folder:
        saved = f"{folder}/values.json"
        _, seconds = timed([sys.executable, FILE, name, "--quiet", "--output", saved])
        return pyperf.Benchmark.load(saved).mean(), seconds


def one_round(name):
    """feedrate runs before pyperf and after it, so that a drift of the machine hits both alike."""
    before, theirs, after = by_feedrate(name), by_pyperf(name), by_feedrate(name)
    return fmean([before[0], after[0]]), theirs[0], fmean([before[1], after[1]]), theirs[1]


def check_function(name, rounds):
    rows = [one_round(name) for _ in range(rounds)]
    ours, theirs, our_seconds, their_seconds = map(fmean, zip(*rows, strict=True))
    error = ours / theirs - 1
    share = median(row[2] / row[3] for row in rows)
    text = (
        f"{name}: {ours * 1e6:,.2f} us, pyperf {theirs * 1e6:,.2f} us, {error:+.1%}; "
        f"in {our_seconds:.1f} s against {their_seconds:.1f} s, {share:.0%}"
    )
    return report(text, abs(error) <= TOLERANCE and share <= TIME_SHARE)


def check_default_run(command, count):
    if command == "micro":
        return default_run(command, MOST_SECONDS[command])[1]
    runs, outcomes = [], []
    for _ in range(count):
        run, met = default_run(command, MOST_SECONDS[command])
        shares = [upper_share(each) for each in figures_of(run)["speed-ups"].values()]
        widest = max(shares, default=math.inf)
        runs.append(run)
        outcomes += [met, check_width(f"the widest of {len(shares)} speed-ups", widest)]
    return all([*outcomes, count < 2 or check_agreement(runs)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="micro, cores, or how functions' names begin")
    parser.add_argument("--rounds", type=int, default=1, help="for each function")
    parser.add_argument("--runs", type=int, default=2, help="of cores")
    arguments = parser.parse_args()
    known = [*FUNCTIONS, "micro", "cores"]
    chosen = [name for name in known if name.startswith(tuple(arguments.parts) or "")]
    if not chosen:
        parser.error(f"the parts are: {', '.join(known)}")
    outcomes = [
        check_function(name, arguments.rounds)
        if name in FUNCTIONS
        else check_default_run(name, max(arguments.runs, 1))
        for name in chosen
    ]
    sys.exit(0 if all(outcomes) else 1)
