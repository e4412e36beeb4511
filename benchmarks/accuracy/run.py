"""Measure sources of known rate in real processes, and compare with the truth."""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from schedules import BATCH, SCHEDULES

import feedrate

SOURCES = Path(__file__).with_name("schedules.py")
TOLERANCE = 0.03
LEAST_COVERAGE = 0.9
NOISE = 0.04


def measure(function, **options):
    result = feedrate.measure(f"{SOURCES}:{function}", **options).results[0]
    if result.status != "ok":
        raise RuntimeError(result.reason)
    return result


def check_traps(pool):
    jobs = {name: pool.submit(measure, "source", args={"trap": name}) for name in SCHEDULES}
    jobs["lazy-items"] = pool.submit(measure, "lazy_items")
    slowing = pool.submit(measure, "slowing_down")
    stepped = pool.submit(measure, "free", step_time="500us", records_per_item=BATCH)
    truths = {name: schedule.rate for name, schedule in SCHEDULES.items()}
    truths |= {"lazy-items": truths["constant"], "short-step": BATCH / 500e-6}
    print(f"{'source':18}{'truth':>9}{'measured':>10}{'error':>8}{'trials':>8}  warnings")
    errors = []
    for name, job in {**jobs, "short-step": stepped}.items():
        result = job.result()
        errors.append(result.rate.value / truths[name] - 1)
        codes = ", ".join(warning.code for warning in result.warnings)
        print(
            f"{name:18}{truths[name]:9,.0f}{result.rate.value:10,.0f}{errors[-1]:+8.2%}"
            f"{len(result.trials):8}  {codes}"
        )
    unsteady = "not-steady" in [warning.code for warning in slowing.result().warnings]
    print(f"A free source makes a 500 us step wait {stepped.result().stall_share:.1%} of the time.")
    print(f"A source that keeps slowing down is reported as not steady: {unsteady}")
    return max(map(abs, errors)) <= TOLERANCE and unsteady


def check_coverage(pool, repeats, budget):
    names = [list(SCHEDULES)[index % len(SCHEDULES)] for index in range(repeats)]
    jobs = [
        pool.submit(measure, "source", args={"trap": name, "noise": NOISE}, budget=budget)
        for name in names
    ]
    misses = []
    for name, job in zip(names, jobs, strict=True):
        rate = job.result().rate
        if rate.low is None or not rate.low <= SCHEDULES[name].rate <= rate.high:
            misses.append(name)
    print(f"Intervals that hold the truth: {repeats - len(misses)} of {repeats}. Missed: {misses}")
    return 1 - len(misses) / repeats >= LEAST_COVERAGE


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["traps", "coverage"])
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--budget", default="20s", help="for each of the coverage's repeats")
    parser.add_argument("--jobs", type=int, default=1, help="the sources sleep, so several fit")
    options = parser.parse_args()
    met = True
    with ProcessPoolExecutor(options.jobs) as pool:
        if options.part != "coverage":
            met &= check_traps(pool)
        if options.part != "traps":
            met &= check_coverage(pool, options.repeats, options.budget)
    print("Targets met." if met else "TARGET MISSED.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
