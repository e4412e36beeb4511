"""How true `feedrate watch` is, what it costs, and whether `diagnose --` proves a fix."""

import argparse
import functools
import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean, stdev

import feedrate
from feedrate.timing.intervals import t_quantile

HERE = Path(__file__).resolve().parent
FEEDRATE = [sys.executable, "-m", "feedrate"]
TORCH, KERAS, GRAIN, BUSY = (
    [sys.executable, str(HERE / f"{name}_script.py")]
    for name in ("torch", "keras", "grain", "busy")
)
# torchrun's own store listens on every interface, so the ranks get a network of their own.
TORCHRUN = [
    *("unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"),
    *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"),
    *("--master-addr=127.0.0.1", TORCH[1]),
]
# Each with the file that holds its slow line.
SCRIPTS = {
    "PyTorch, no workers": (TORCH, "timing.py"),
    "PyTorch, fork": ([*TORCH, "--workers=1", "--start=fork"], "timing.py"),
    "PyTorch, spawn": ([*TORCH, "--workers=1", "--start=spawn"], "timing.py"),
    "torchrun, two ranks": (TORCHRUN, "timing.py"),
    "Keras fit": (KERAS, "keras_script.py"),
    "Grain": (GRAIN, "timing.py"),
}
ENV = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "TF_CPP_MIN_LOG_LEVEL": "2"}


def report(text, met):
    print(f"{'met   ' if met else 'MISSED'}  {text}", flush=True)
    return met


def run_of(words, command):
    """The saved run, and what the script printed."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.json")
        line = [*FEEDRATE, *words, "-o", path, "--", *command]
        done = subprocess.run(line, env=ENV, capture_output=True, text=True, timeout=600)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return feedrate.load(path), done.stdout


def slow_line(name):
    lines = (HERE / name).read_text().splitlines()
    return f"{HERE / name}:{next(n for n, line in enumerate(lines, 1) if '# the slow' in line)}"


def check_accuracy():
    met = True
    for name, (command, home) in SCRIPTS.items():
        run, output = run_of(["watch"], command)
        for own in map(json.loads, output.splitlines()):
            rank = own["rank"] and int(own["rank"])
            seen = next(r for r in run.results if r.loop.rank == rank and not r.loop.evaluating)
            label = name if rank is None else f"{name}, rank {rank}"
            text = f"{label}: waits {seen.stall_share:.1%}, and by its own clock"
            is_near = abs(seen.stall_share - own["stall_share"]) <= 0.05
            met &= report(f"{text} {own['stall_share']:.1%}", is_near)
        named = [finding.where for finding in run.diagnosis.findings]
        met &= report(f"{name}: a finding names the slow line", slow_line(home) in named)
    return met


def slowdown(workers, seconds, cores, measure):
    """The two sides run at once, so that the machine's swings hit both.

    The watched side's core also runs `feedrate watch` itself.
    """
    command = [*BUSY, str(workers), str(seconds)]
    sides = [
        subprocess.Popen(
            ["taskset", "-c", str(core), *prefix, *command],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        for core, prefix in zip(cores, ([], [*FEEDRATE, "watch", "--"]), strict=True)
    ]
    plain, watched = (json.loads(side.communicate(timeout=seconds + 300)[0]) for side in sides)
    return math.log(watched[measure] / plain[measure])


def check_overhead(pairs, seconds, measure, worker_counts):
    """Time needs a quiet core for each side. CPU time is taken on one core, and bears a load."""
    met, cores = True, sorted(os.sched_getaffinity(0))[:2]
    cores = cores if measure == "time" else cores[:1] * 2
    for workers in worker_counts:
        logs = [slowdown(workers, seconds, cores[:: (-1) ** n], measure) for n in range(pairs)]
        centre, error = fmean(logs), t_quantile(0.975, pairs - 1) * stdev(logs) / math.sqrt(pairs)
        value, low, high = map(math.expm1, (centre, centre - error, centre + error))
        text = f"{workers} workers, {measure} an item: {value:+.1%} ({low:+.1%} to {high:+.1%})"
        met &= report(f"{text}; the whole interval at most +2%", high <= 0.02)
    return met


def check_proofs():
    met = True
    for name, command in (("PyTorch", TORCH), ("Keras", KERAS)):
        run, _ = run_of(["diagnose"], [*command, "--epochs=100"])
        proven = [finding for finding in run.diagnosis.findings if finding.proof]
        text = "nothing proven"
        if proven:
            text = f"{proven[0].settings} is {proven[0].proof.speedup.value:.2f}x faster"
        met &= report(f"diagnose -- {name}: {text}", bool(proven))
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["accuracy", "overhead", "cpu", "proofs"])
    parser.add_argument("--pairs", type=int, default=6)
    parser.add_argument("--seconds", type=float, default=32.0, help="32 holds a sampled window")
    parser.add_argument("--workers", type=int, nargs="+", default=[0, 1])
    options = parser.parse_args()
    paired = functools.partial(check_overhead, options.pairs, options.seconds)
    checks = {
        "accuracy": check_accuracy,
        "overhead": lambda: paired("time", options.workers),
        "cpu": lambda: paired("CPU time", options.workers),
        "proofs": check_proofs,
    }
    results = [check() for name, check in checks.items() if options.only in (None, name)]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
