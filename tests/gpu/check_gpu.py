"""Check feedrate's command line on a real GPU, against a synchronised stopwatch.

A job's true stall share is the part of its time that goes away when one batch is repeated in place
of its loader. Exit code 1 is a miss, and 2 is no GPU.
"""

import argparse
import functools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

JOB = Path(__file__).with_name("job.py")
MOST_SHARE_ERROR = 0.03
MOST_GAIN_ERROR = 0.10
# A job that loses less than this gets no proof.
LEAST_SHARE_TO_FIX = 0.03
# Twice what a diagnosis may take, with the job's start-up.
TIMEOUT_SECONDS = 150

JOBS = {
    # The host is in `next` for 2/3 of the time, and the device idles only after each sync.
    "device-bound": ["--load-ms", 20, "--device-ms", 30, "--sync-every", 40],
    "input-bound": ["--load-ms", 30, "--device-ms", 10, "--sync-every", 10],
    "large-batches": ["--batch-mb", 32, "--device-ms", 5, "--settings", '{"num_workers": 2}'],
}
# Whole cycles between syncs, and several seconds of each job.
TIMED_STEPS = 200
WATCHED_STEPS = 440
# About a minute of the input-bound job, so that it trains through the experiments.
SEEDED_STEPS = 1800


class Row(NamedTuple):
    what: str
    found: str
    wanted: str
    is_met: bool


class CommandError(Exception):
    pass


class Runner:
    def __init__(self, python, folder):
        self.python, self.folder = python, folder
        self.device = []
        self.stopwatch = functools.cache(self.alone)

    def command(self, job, *words):
        options = [*JOBS.get(job, []), *self.device, *words]
        return [self.python, JOB, "--result", self.folder / "job.json", *options]

    def alone(self, job, *words, steps=TIMED_STEPS):
        return self.run(self.command(job, "--steps", steps, *words), "job.json")

    def feedrate(self, name, *words):
        line = [sys.executable, "-m", "feedrate", name, "-o", self.folder / "run.json", *words]
        return self.run(line, "run.json")

    def true_share(self, job):
        free, own = self.stopwatch(job, "--free-data"), self.stopwatch(job)
        return 1 - free["step_seconds"] / own["step_seconds"]

    def run(self, line, output):
        (self.folder / output).unlink(missing_ok=True)
        log = self.folder / "log.txt"
        with log.open("w") as file:
            process = subprocess.Popen(list(map(str, line)), stdout=file, stderr=file)
        try:
            code = process.wait(TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            # Not a kill, so that feedrate can end its job too.
            process.terminate()
            code = f"{process.wait()}, ended after {TIMEOUT_SECONDS} s"
        if code:
            tail = "\n".join(log.read_text(errors="replace").splitlines()[-6:])
            raise CommandError(f"{tail}\n(exit code {code})")
        return self.read(output)

    def read(self, output):
        return json.loads((self.folder / output).read_text())


def share_row(answer, truth):
    share = answer["stall_share"]
    is_met = share is not None and abs(share - truth) <= MOST_SHARE_ERROR
    found = "none" if share is None else f"{share:.1%}"
    return Row("stall share", found, f"{truth:.1%} +- {100 * MOST_SHARE_ERROR:.0f}", is_met)


def device_row(answer):
    bound = answer["upper_bound"]
    return Row("sees the device", f"no: {bound}" if bound else "yes", "yes", bound is None)


def stopwatch(runner, job):
    """A job that is not what its name says would let a wrong clock pass."""
    truth, in_next = runner.true_share(job), runner.stopwatch(job)["share_in_next"]
    yield Row("time in next", f"{in_next:.1%}", "over 50%", in_next > 0.5)
    if job == "device-bound":
        wanted, is_met = f"under {LEAST_SHARE_TO_FIX:.0%}", truth < LEAST_SHARE_TO_FIX
    else:
        wanted, is_met = "over 50%", truth > 0.5
    yield Row("true stall share", f"{truth:.1%}", wanted, is_met)


def watch(runner, job):
    run = runner.feedrate("watch", "--", *runner.command(job, "--steps", WATCHED_STEPS))
    yield share_row(run["diagnosis"], runner.true_share(job))
    yield device_row(run["diagnosis"])


def trace(runner, job):
    path = runner.folder / f"{job}.json"
    runner.alone(job, "--profile", path)
    summary = runner.feedrate("trace", path)["trace"]
    yield share_row(summary, runner.true_share(job))
    yield device_row(summary)


def diagnose(runner, job):
    diagnosis = runner.feedrate("diagnose", "--stop", "--", *runner.command(job))["diagnosis"]
    yield share_row(diagnosis, runner.true_share(job))
    proven = [each for each in diagnosis["findings"] if each["proof"]]
    if job == "device-bound":
        yield Row("proofs", str(len(proven)), "0", not proven)
        return
    yield Row("proofs", str(len(proven)), "1 or more", bool(proven))
    for finding in proven:
        place, promised = finding["proof"]["measured_in"], finding["proof"]["speedup"]["value"]
        yield Row("proof measured in", place, "training", place == "training")
        settings = json.dumps(finding["settings"])
        fixed = runner.alone(job, "--settings", settings, steps=WATCHED_STEPS)
        gain = runner.stopwatch(job)["step_seconds"] / fixed["step_seconds"]
        is_met = abs(promised / gain - 1) <= MOST_GAIN_ERROR
        wanted = f"{gain:.2f}x +- {MOST_GAIN_ERROR:.0%}"
        yield Row("gain", f"{promised:.2f}x with {settings}", wanted, is_met)


def pinning(runner, job):
    diagnosis = runner.feedrate("diagnose", "--stop", "--", *runner.command(job))["diagnosis"]
    # A finding without a proof is only advice.
    tried = [*(each for each in diagnosis["findings"] if each["proof"]), *diagnosis["tried"]]
    is_tried = any((each["settings"] or {}).get("pin_memory") for each in tried)
    yield Row("pin_memory tried", "yes" if is_tried else "no", "yes", is_tried)


def weights(runner, job):
    run = runner.feedrate("diagnose", "--", *runner.command(job, "--steps", SEEDED_STEPS))
    diagnosed = runner.read("job.json")["weights"]
    findings, tried = run["diagnosis"]["findings"], run["diagnosis"]["tried"]
    count = len(tried) + sum(bool(each["proof"]) for each in findings)
    yield Row("changes tried meanwhile", str(count), "1 or more", count > 0)
    alone = runner.alone(job, steps=SEEDED_STEPS)["weights"]
    yield Row("hash of the weights", diagnosed, alone, diagnosed == alone)


BOTH = ["device-bound", "input-bound"]
CHECKS = {
    stopwatch: BOTH,
    watch: BOTH,
    trace: BOTH,
    diagnose: BOTH,
    pinning: ["large-batches"],
    weights: ["input-bound"],
}


def show(result, check, job, what, wanted, found):
    print(f"{result:8}{check:11}{job:15}{what:25}{wanted:15}{found}", flush=True)


def misses(runner, check, job):
    count = 0
    try:
        for what, found, wanted, is_met in check(runner, job):
            show("met" if is_met else "MISSED", check.__name__, job, what, wanted, found)
            count += not is_met
    except CommandError as error:
        show("FAILED", check.__name__, job, "", "", f"\n{error}")
        count += 1
    return count


def main():
    names = [check.__name__ for check in CHECKS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="one with PyTorch for CUDA")
    parser.add_argument("--stand-in", action="store_true", help="use a queue in place of a GPU")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    options = parser.parse_args()
    began, missed = time.perf_counter(), 0
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(options.python, Path(folder))
        device = "a stand-in, which says nothing about a GPU"
        if not options.stand_in:
            try:
                gpu = runner.alone(None, "--describe-gpu")
            except (CommandError, OSError) as error:
                print(f"No GPU, so nothing was checked.\n{error}", file=sys.stderr)
                print("Name another interpreter: make check-gpu GPU_PYTHON=PATH", file=sys.stderr)
                return 2
            device, runner.device = gpu["name"], ["--cycles-per-ms", gpu["cycles_per_ms"]]
        show("", "check", "job", "figure", "wanted", "found")
        for check, jobs in CHECKS.items():
            if check.__name__ not in options.only:
                continue
            if check is pinning and options.stand_in:
                show("not run", check.__name__, *jobs, "", "", "only a GPU can pin memory")
            else:
                missed += sum(misses(runner, check, job) for job in jobs)
    print(f"{missed} missed, in {time.perf_counter() - began:.0f} s, on {device}.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
