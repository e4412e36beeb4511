"""Totals against known rates on a real Ray cluster on loopback, and the controller's load."""

import argparse
import contextlib
import json
import resource
import subprocess
import sys
import time
from pathlib import Path

import loopback
import sources

from feedrate.agent.case import Case
from feedrate.agent.loaders import pipeline
from feedrate.agent.loaders.loader import Layout
from feedrate.agent.messages import Ready
from feedrate.agent.timeline.emulated_step import Clock
from feedrate.agent.timeline.marks import Go, Length
from feedrate.agent.timeline.timing_loop import TimingLoop
from feedrate.agent.trial.sources import LiveSource
from feedrate.cluster.rank_groups import RankGroup
from feedrate.cluster.rounds import Rounds
from feedrate.runners.resources import Usage
from feedrate.timing.goal import Goal
from feedrate.timing.observer import Observer

SOURCES = str(Path(__file__).with_name("sources.py").resolve())
LOAD_BUDGET_SECONDS = 60.0


def report(text, met):
    print(f"{'met   ' if met else 'MISSED'}  {text}", flush=True)
    return met


def measure(cluster, name, *options):
    command = [sys.executable, "-m", "feedrate", "measure", f"{SOURCES}:{name}", "--json"]
    command = cluster.inside(*command, "--cluster", cluster.address, *options)
    return json.loads(subprocess.check_output(command, env=cluster.env, timeout=600))


def check_sum(cluster):
    run = measure(cluster, "known", "--nodes", "2")
    rate, truth = run["results"][0]["rate"], sum(sources.RATES)
    error = rate["value"] / truth - 1
    nodes = [round(each["rate"]["value"], 1) for each in run["cluster"]["spreads"][0]["nodes"]]
    text = f"two nodes: {nodes} make {rate['value']:.1f} records/s, truly {truth}"
    print(f"        clocks aligned to {run['cluster']['clock_error_seconds'] * 1e3:.1f} ms")
    return report(f"{text}: {error:+.2%} (within 5%)", abs(error) <= 0.05)


def check_curve(cluster):
    command = cluster.inside(sys.executable, SOURCES)
    with subprocess.Popen(command, env=cluster.env, stdout=subprocess.PIPE) as server:
        try:
            port = f"port={int(server.stdout.readline())}"
            # The largest size must ask for well over the bandwidth, or no level can show.
            sizes = ("--nodes", "1,2,4", "--per-node", "2")
            run = measure(cluster, "stored", "--arg", port, *sizes, "--budget", "10s")
        finally:
            server.kill()
    (curve,) = run["cluster"]["curves"]
    megabytes = sources.BLOB_BYTES / 1e6
    for point in curve["points"]:
        print(f"        {point['name']}: {point['rate']['value'] * megabytes:.2f} MB/s")
    if not curve["knee"]:
        return report("the curve did not level off", False)
    found, truth = curve["plateau_rate"] * megabytes, sources.BANDWIDTH_BYTES_PER_SECOND / 1e6
    text = f"levels off from {curve['knee']['nodes']} nodes at {found:.2f} MB/s of {truth:g}"
    return report(f"{text}: {found / truth - 1:+.2%} (within 10%)", abs(found / truth - 1) <= 0.1)


class Replayed:
    """A runner and its trial: a rank of 100 items a second, recorded once on a fake clock."""

    usage = Usage()

    def __init__(self, recorded=None):
        self.recorded = {} if recorded is None else recorded
        self.spent_seconds, self.paused = 0.0, False

    def start(self, case, allowance_seconds):
        return contextlib.nullcontext(Replayed(self.recorded))

    def prepare(self):
        return Ready("iterable", Layout(endless=True), False, 0.0, "node")

    def run(self, order):
        if order not in self.recorded:
            self.recorded[order] = record(order.tick_seconds)
        for chunk in self.recorded[order]:
            yield chunk
            self.spent_seconds += order.tick_seconds
            if self.paused:
                return

    def pause(self):
        self.paused = True


def record(tick_seconds):
    seconds = [0.0]

    def source():
        while True:
            seconds[0] += 0.01
            yield 0

    workload = pipeline.build(source, {}, Case("", LiveSource(None)))
    loop = TimingLoop(workload, None, Clock(lambda: seconds[0]))
    return list(loop.run(Go(Length(seconds=LOAD_BUDGET_SECONDS), tick_seconds)))


def show_load(sizes=(10, 100, 1000)):
    """The reducing process alone. Ray's own cost at these sizes needs the nodes."""
    for ranks in sizes:
        began = time.process_time()
        group = RankGroup(Case("", LiveSource(None)), ranks, ranks)
        rounds = Rounds(group, Goal(LOAD_BUDGET_SECONDS), Replayed(), Observer())
        while not rounds.done:
            rounds.run_trial()
        result, _ = rounds.outcome()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
        print(
            f"        {ranks:,} replayed ranks, {len(rounds.rounds)} rounds: "
            f"{time.process_time() - began:.1f} s of CPU, peak {peak:.0f} MB, "
            f"{result.rate.value:,.0f} records/s",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="some of: sum curve load")
    parts = parser.parse_args().parts or ["sum", "curve", "load"]
    met = True
    if {"sum", "curve"} & set(parts):
        if reason := loopback.why_unavailable():
            sys.exit(f"This benchmark {reason}.")
        with loopback.LoopbackCluster() as cluster:
            for _ in range(3 if "curve" in parts else 1):
                cluster.add_node()
            for name, check in (("sum", check_sum), ("curve", check_curve)):
                met &= check(cluster) if name in parts else True
    if "load" in parts:
        show_load()
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
