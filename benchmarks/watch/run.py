"""How true `feedrate watch` is, and what it costs."""

import argparse
import functools
import itertools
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
TORCH, KERAS, GRAIN, BUSY, WINDOW = (
    [sys.executable, str(HERE / f"{name}_script.py")]
    for name in ("torch", "keras", "grain", "busy", "window")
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
STEPS = ["sleep", "python", "torch"]
ENV = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "TF_CPP_MIN_LOG_LEVEL": "2"}


def report(text, met):
    print(f"{'met   ' if met else 'MISSED'}  {text}", flush=True)
    return met


def watch(command):
    """The saved run, and what the script printed."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.json")
        line = [*FEEDRATE, "watch", "-o", path, "--", *command]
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
        run, output = watch(command)
        owns = {own["rank"]: own["stall_share"] for own in map(json.loads, output.splitlines())}
        # A job waits for as long as its slowest rank does.
        shares = {name: (run.diagnosis.stall_share, max(owns.values()))}
        ranks = {str(each.rank): each.stall_share for each in run.diagnosis.ranks or ()}
        for rank in sorted(filter(None, owns)):
            shares[f"{name}, rank {rank}"] = ranks[rank], owns[rank]
        for label, (seen, own) in shares.items():
            text = f"{label}: waits {seen:.1%}, and by its own clock {own:.1%}"
            met &= report(text, abs(seen - own) <= 0.03)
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
        text, high = change(logs)
        text = f"{workers} workers, {measure} an item: {text}"
        met &= report(f"{text}; the whole interval at most +2%", high <= 0.02)
    return met


def check_windows(windows, steps, worker_counts):
    """Each sampled window against the gaps on either side of it, in one process."""
    met = True
    for step, workers in itertools.product(steps, worker_counts):
        stretches = json.loads(watch([*WINDOW, step, str(workers), str(windows)])[1])
        gaps, sampled = stretches[::2], stretches[1::2]
        for part in ("step", "loop"):
            logs = [
                math.log(window[part] / math.sqrt(before[part] * after[part]))
                for window, (before, after) in zip(sampled, itertools.pairwise(gaps), strict=True)
            ]
            text, high = change(logs)
            usual_ms = 1000 * fmean(gap[part] for gap in gaps)
            text = f"{step}, {workers} workers, a {part} of {usual_ms:.1f} ms in a window: {text}"
            met &= report(f"{text}; the whole interval at most +10%", high <= 0.10)
    return met


def change(logs):
    """The mean of some log ratios with its 95% interval, in words, and that interval's top."""
    centre, pairs = fmean(logs), len(logs)
    error = t_quantile(0.975, pairs - 1) * stdev(logs) / math.sqrt(pairs)
    value, low, high = map(math.expm1, (centre, centre - error, centre + error))
    return f"{value:+.1%} ({low:+.1%} to {high:+.1%})", high


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["accuracy", "windows", "overhead", "cpu"])
    parser.add_argument("--pairs", type=int, default=6)
    parser.add_argument("--seconds", type=float, default=32.0, help="32 holds a sampled window")
    parser.add_argument("--workers", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--windows", type=int, default=60, help="half a second each")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    options = parser.parse_args()
    paired = functools.partial(check_overhead, options.pairs, options.seconds)
    checks = {
        "accuracy": check_accuracy,
        "windows": lambda: check_windows(options.windows, options.steps, options.workers),
        "overhead": lambda: paired("time", options.workers),
        "cpu": lambda: paired("CPU time", options.workers),
    }
    results = [check() for name, check in checks.items() if options.only in (None, name)]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
