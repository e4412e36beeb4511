"""What feedrate itself costs, each figure beside its yardstick."""

import argparse
import json
import subprocess
import sys
import time
import timeit
from pathlib import Path
from statistics import median

import psutil
import sources

from feedrate.agent.case import Case, Process
from feedrate.agent.loaders import pipeline
from feedrate.agent.timeline.emulated_step import Clock
from feedrate.agent.timeline.marks import Go, Length
from feedrate.agent.timeline.timing_loop import TimingLoop
from feedrate.agent.trial.sources import NamedSource
from feedrate.runners.local import LocalRunner
from feedrate.timing.timeline import Timeline

SOURCES = str(Path(__file__).with_name("sources.py").resolve())
FEEDRATE = str(Path(sys.executable).with_name("feedrate"))
ITEMS = 3_000_000


def report(text, met):
    print(f"{'met   ' if met else 'MISSED'}  {text}")
    return met


def loop_seconds(make):
    """All that the loop does for an item: the reading, the reduction and the messages' arrays."""
    loop = TimingLoop(pipeline.build(make, {}, Case("", None)), None, Clock())
    timeline = Timeline()
    for chunk in loop.run(Go(Length(items=ITEMS), 0.25)):
        timeline.add(chunk)
    return timeline.seconds / timeline.items


def timeit_seconds(make):
    iterator = make()
    return timeit.timeit(lambda: next(iterator), number=ITEMS) / ITEMS


def check_loop():
    met = True
    for make in (sources.generator, sources.built_in):
        pairs = [(loop_seconds(make), timeit_seconds(make)) for _ in range(15)]
        ours, theirs = (median(side) for side in zip(*pairs, strict=True))
        ratio = median(a / b for a, b in pairs)
        text = f"loop on a {make.__name__}: {ours * 1e9:.0f} ns an item, timeit {theirs * 1e9:.0f}"
        met &= report(f"{text}: {ratio:.2f}x (at most 1.3x)", ratio <= 1.3)
    return met


def start_seconds(runner, fork):
    case = Case(str(fork), NamedSource(SOURCES, "tf_data", True), process=Process(fork=fork))
    began = time.perf_counter()
    with runner.start(case, 120) as trial:
        trial.prepare()
        list(trial.run(Go(Length(items=1), 0.25)))
        return time.perf_counter() - began


def check_start():
    with LocalRunner() as runner:
        start_seconds(runner, fork=True)  # the first trial pays for the import
        pairs = [(start_seconds(runner, True), start_seconds(runner, False)) for _ in range(3)]
    forked, fresh = (median(side) for side in zip(*pairs, strict=True))
    text = f"TensorFlow's first item: forked {forked:.2f} s, fresh interpreter {fresh:.2f} s"
    return report(f"{text}: {fresh / forked:.0f}x sooner (at least 10x)", fresh >= 10 * forked)


def peak_bytes(steps):
    """The controller's peak resident size, and the trials' peak PSS."""
    command = [FEEDRATE, "measure", f"{SOURCES}:generator", "--json", "--steps", str(steps)]
    with subprocess.Popen([*command, "--budget", f"{steps / 1e6}s"], stdout=subprocess.PIPE) as run:
        controller, output = 0, None
        while output is None:
            controller = max(controller, psutil.Process(run.pid).memory_info().rss)
            try:
                output, _ = run.communicate(timeout=0.02)
            except subprocess.TimeoutExpired:
                continue
    (result,) = json.loads(output)["results"]
    if len(result["trials"]) < 2:  # a single trial needs no statistics, and so less memory
        raise RuntimeError("The machine was too slow for two trials to fit in the budget.")
    return controller, result["peak_memory_bytes"]


def check_memory():
    met = True
    names = ("controller", "trial")
    for name, short, long in zip(names, peak_bytes(4 * 10**6), peak_bytes(4 * 10**7), strict=True):
        text = f"{name}'s memory: {short / 1e6:.1f} MB, and {long / 1e6:.1f} MB at 10x the length"
        met &= report(f"{text} (the same, within 5%)", long <= 1.05 * short)
    return met


def check_help():
    def run():
        subprocess.run([FEEDRATE, "--help"], check=True, capture_output=True, timeout=60)

    seconds = median(timeit.repeat(run, number=1, repeat=9))
    return report(f"feedrate --help: {seconds:.2f} s (under 0.5 s)", seconds < 0.5)


CHECKS = {"loop": check_loop, "start": check_start, "memory": check_memory, "help": check_help}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=CHECKS)
    part = parser.parse_args().part
    outcomes = [check() for name, check in CHECKS.items() if part in (None, name)]
    sys.exit(0 if all(outcomes) else 1)
