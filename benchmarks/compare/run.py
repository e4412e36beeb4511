"""Count false alarms and found slowdowns with real processes, beside pyperf's `compare_to`.

It is meant for a shared, noisy machine.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

from work import STEPS

import feedrate

WORK = Path(__file__).with_name("work.py")
SOURCE = f"{WORK}:source"
MOST_FALSE_ALARMS = 0.05
LEAST_FOUND = 0.8
FINDING_SECONDS = 30


def compare(budget, **options):
    began = time.monotonic()
    (found,) = feedrate.compare(SOURCE, SOURCE, budget=budget, **options).comparisons
    seconds = time.monotonic() - began
    print(
        f"  {found.verdict:13}{found.pairs:3} pairs {seconds:5.1f} s  {found.speedup}", flush=True
    )
    return found, seconds


def check_identical(repeats, budget, jobs):
    with ProcessPoolExecutor(jobs) as pool:
        found, seconds = zip(*pool.map(compare, [budget] * repeats), strict=True)
    verdicts = Counter(each.verdict for each in found)
    alarms = verdicts["faster"] + verdicts["slower"]
    print(f"Identical code: {alarms} false alarms in {repeats}. {dict(verdicts)}")
    # One that never got an interval could raise no alarm, and so proves nothing.
    judged = sum(bool(each.speedup and each.speedup.low) for each in found)
    pairs = median(each.pairs for each in found)
    print(f"{judged} had an interval. Median time {median(seconds):.1f} s, median pairs {pairs:g}.")
    return judged > 0 and alarms <= MOST_FALSE_ALARMS * judged


def check_slowdown(repeats):
    slower = {"STEPS": str(STEPS * 11 // 10)}
    tries = [compare(FINDING_SECONDS, candidate_env=slower) for _ in range(repeats)]
    hits = [time for found, time in tries if found.verdict == "slower" and time <= FINDING_SECONDS]
    print(f"A 10% slowdown: found {len(hits)} times in {repeats} within {FINDING_SECONDS} s.")
    if hits:
        print(f"Median time {median(hits):.1f} s, longest {max(hits):.1f} s.")
    return len(hits) >= LEAST_FOUND * repeats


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
    parser.add_argument("--repeats", type=int, help="default: 100, 10 and 20")
    parser.add_argument("--budget", default="30s", help="for each comparison of identical code")
    parser.add_argument("--jobs", type=int, default=1, help="run so many of those at once")
    parser.add_argument(
        "--pyperf",
        default="--processes 6 --min-time 0.05",
        help="pyperf's options. The default is shorter than its own",
    )
    options = parser.parse_args()
    met = True
    if options.part in (None, "slowdown"):
        met &= check_slowdown(options.repeats or 10)
    if options.part in (None, "identical"):
        met &= check_identical(options.repeats or 100, options.budget, options.jobs)
    if options.part in (None, "pyperf"):
        count_pyperf(options.repeats or 20, options.pyperf.split())
    print(f"Load average: {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores.")
    print("Targets met." if met else "TARGET MISSED.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
