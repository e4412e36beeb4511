"""Count the verdicts on identical code and on more work, beside pyperf's `compare_to`.

It needs the machine to itself.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from statistics import median

import feedrate

WORK = Path(__file__).with_name("work.py")
LOADERS = Path(__file__).with_name("pipelines.py")
PLAIN = [f"{WORK}:source", f"{LOADERS}:no_workers"]
WITH_WORKERS = [
    f"{LOADERS}:{name}"
    for name in ("photos", "short_epochs", "slow_storage", "long_epochs", "persistent")
]
LEAST_SAME = 0.8
MOST_FALSE_ALARMS = 0.02
LEAST_FOUND = 0.8


def sources(repeats):
    """In turn, so that a spell of noise falls on all of them. Every second one has workers."""
    pairs = zip(itertools.cycle(WITH_WORKERS), itertools.cycle(PLAIN))
    return itertools.islice(itertools.chain.from_iterable(pairs), repeats)


def count_verdicts(repeats, **options):
    outcomes = defaultdict(list)
    for source in sources(repeats):
        name, began = source.rpartition(":")[2], time.monotonic()
        (found,) = feedrate.compare(source, source, **options).comparisons
        seconds = time.monotonic() - began
        outcomes[name].append((found.verdict, seconds))
        print(
            f"  {name:13}{found.verdict:13}{found.design:7}{found.pairs:3} pairs "
            f"{seconds:5.1f} s  {found.speedup}",
            flush=True,
        )
    for name, each in outcomes.items():
        verdicts, seconds = zip(*each, strict=True)
        print(f"{name:13}{dict(Counter(verdicts))}, in a median of {median(seconds):.0f} s")
    return Counter(verdict for each in outcomes.values() for verdict, _ in each)


def check_identical(repeats):
    verdicts = count_verdicts(repeats)
    alarms = verdicts["faster"] + verdicts["slower"]
    print(f"Identical code: {verdicts['same']} same and {alarms} false alarms in {repeats}.")
    return verdicts["same"] >= LEAST_SAME * repeats and alarms <= MOST_FALSE_ALARMS * repeats


def check_slowdown(repeats):
    verdicts = count_verdicts(repeats, candidate_env={"WORK": "1.1"})
    wrong = verdicts["same"] + verdicts["faster"]
    print(f"A tenth more work: {verdicts['slower']} slower and {wrong} wrong in {repeats}.")
    return verdicts["slower"] >= LEAST_FOUND * repeats and not wrong


def pyperf_claims_a_change(folder, options):
    files = [folder / "baseline.json", folder / "candidate.json"]
    for file in files:
        file.unlink(missing_ok=True)
        command = [sys.executable, WORK, "--quiet", "-o", file, *options]
        subprocess.run(command, check=True, capture_output=True, timeout=600)
    command = [sys.executable, "-m", "pyperf", "compare_to", *files]
    said = subprocess.run(command, check=True, capture_output=True, text=True, timeout=60).stdout
    print(f"  {said.strip()}", flush=True)
    return "faster" in said or "slower" in said


def count_pyperf(repeats, options):
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        alarms = sum(pyperf_claims_a_change(Path(folder), options) for _ in range(repeats))
    seconds = (time.monotonic() - began) / repeats
    print(f"pyperf, identical code: {alarms} false alarms in {repeats}, {seconds:.1f} s each.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["identical", "slowdown", "pyperf"])
    parser.add_argument("--repeats", type=int, help="default: 100, 20 and 20")
    parser.add_argument(
        "--pyperf",
        default="--processes 6 --min-time 0.05",
        help="pyperf's options. The default is shorter than its own",
    )
    options = parser.parse_args()
    met = True
    if options.part in (None, "slowdown"):
        met &= check_slowdown(options.repeats or 20)
    if options.part in (None, "identical"):
        met &= check_identical(options.repeats or 100)
    if options.part in (None, "pyperf"):
        count_pyperf(options.repeats or 20, options.pyperf.split())
    print(f"Load average: {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores.")
    print("Targets met." if met else "TARGET MISSED.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
