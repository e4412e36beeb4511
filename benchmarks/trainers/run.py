"""For each trainer and loader library: feedrate's figures, and its fix applied as it is printed."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from statistics import fmean, linear_regression

HERE = Path(__file__).resolve().parent
NEWEST_PYTHON = HERE.parents[1] / ".venv-newest/bin/python"
FEEDRATE = [sys.executable, "-m", "feedrate"]
# Lightning's store and Ray listen on every interface, so every run gets a network of its own.
OWN_NETWORK = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
ENV = os.environ | {
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
    "TF_CPP_MIN_LOG_LEVEL": "2",
}

MOST_RATE_ERROR, MOST_STALL_ERROR, MOST_GAIN_ERROR = 0.05, 0.03, 0.1
TIMED_SECONDS = 12
# By then the workers have started, and what they made during start-up has been used.
WARM_UP_SECONDS = 3
HANG_SECONDS = 400

TRAINING_ARGUMENTS = (
    "--output_dir out --per_device_train_batch_size 12 --max_steps 100000 --report_to none "
    "--disable_tqdm true --use_cpu --no_remove_unused_columns"
)


@dataclass(frozen=True)
class Stack:
    name: str
    # A file in scripts/, and its own options.
    script: str
    python: Path | str = sys.executable
    loader: str | None = None
    # False where only the figures are checked.
    has_a_proof: bool = True


STACKS = [
    Stack("hf-trainer", "hf_trainer.py"),
    Stack("hf-stream", f"hf_stream.py {TRAINING_ARGUMENTS}"),
    Stack("accelerate", "accelerated.py"),
    Stack("torchdata", "stateful.py"),
    Stack("litdata", "lit_data.py", NEWEST_PYTHON),
    Stack("webdataset", "web_loader.py"),
    Stack("timm", "timm_loader.py", NEWEST_PYTHON),
    Stack(
        "timm-multi-epochs",
        "timm_loader.py --use-multi-epochs-loader --pictures 600",
        NEWEST_PYTHON,
    ),
    Stack("keras-pydataset", "keras_pydataset.py"),
    Stack("lightning-ddp", "lightning_ddp.py"),
    Stack("get-batch", "get_batch.py", loader="get_batch.py:get_batch"),
    Stack("ray-data", "ray_batches.py"),
    Stack("keras-executions", "keras_executions.py", has_a_proof=False),
    Stack("new-iterator", "new_iterator.py", has_a_proof=False),
]

HEADING = (
    f"{'':28}{'records/s':>15}{'stall share':>26}{'gain':>19}\n"
    f"{'':8}{'stack':20}{'true':>7}{'watch':>8}{'true':>8}{'watch':>8}{'diagnose':>10}"
    f"{'promised':>11}{'real':>8}{'report':>8}  fix"
)


class RunError(Exception):
    pass


class Folder:
    """A copy of the scripts, in which one stack's commands run."""

    def __init__(self, stack, parent):
        self.stack, self.path = stack, parent / stack.name
        shutil.rmtree(self.path, ignore_errors=True)
        shutil.copytree(HERE / "scripts", self.path)
        self.command = [stack.python, *stack.script.split()]

    def run(self, label, words, **variables):
        """Returns the times of the script's steps, and their records."""
        log, output = self.path / f"{label}.steps", self.path / f"{label}.txt"
        with output.open("w") as file:
            done = subprocess.run(
                ["timeout", "-k", "10", str(HANG_SECONDS), *OWN_NETWORK, *words],
                cwd=self.path,
                env=ENV | {"STOPWATCH_LOG": str(log), **variables},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
            )
        if done.returncode or not log.exists():
            last_lines = output.read_text().splitlines()[-8:]
            raise RunError(
                "\n        | ".join([f"{label}: exit code {done.returncode}", *last_lines])
            )
        return [tuple(map(float, line.split())) for line in log.read_text().splitlines()]

    def rate(self, label, flag=(), **variables):
        """By the script's own stopwatch. A slope, since workers deliver in bursts."""
        seconds = str(WARM_UP_SECONDS + TIMED_SECONDS)
        steps = self.run(label, [*self.command, *flag], STOPWATCH_SECONDS=seconds, **variables)
        times, records = zip(
            *(e for e in steps if e[0] > steps[0][0] + WARM_UP_SECONDS), strict=True
        )
        since = [each - times[0] for each in times]
        return fmean(records) / linear_regression(range(len(since)), since).slope

    def feedrate(self, label, *options):
        """The run, and the seconds from the first step to its report."""
        saved = self.path / f"{label}.json"
        named = ["--loader", self.stack.loader] if self.stack.loader else []
        words = [*FEEDRATE, label, "--stop", "-o", saved, *named, *options, "--", *self.command]
        first_step_at = self.run(label, words)[0][0] + time.time() - time.monotonic()
        return json.loads(saved.read_text()), saved.stat().st_mtime - first_step_at

    def apply(self, finding):
        """As a user would. Returns the fix in short."""
        patch = self.path / "fix.diff"
        has_patch = patch.exists() and "\n@@ " in patch.read_text()
        if has_patch and subprocess.run(["git", "apply", patch], cwd=self.path).returncode:
            raise RunError("the patch does not apply")
        return "; ".join(filter(None, [" ".join(finding["flag"] or ()), "patch" * has_patch]))


def check(stack, parent):
    """Whether its targets are met, and its row."""
    folder = Folder(stack, parent)
    rate = folder.rate("written")
    stall_share = 1 - rate / folder.rate("free", FREE_DATA="1")
    watched, _ = folder.feedrate("watch", "--for", f"{WARM_UP_SECONDS + TIMED_SECONDS}s")
    diagnosed, seconds = folder.feedrate("diagnose", "-v", "--patch", "fix.diff")
    rates = [(run["results"][0]["rate"] or {}).get("value", 0.0) for run in (watched, diagnosed)]
    shares = [run["diagnosis"]["stall_share"] or 0.0 for run in (watched, diagnosed)]
    is_met = all(abs(each / rate - 1) <= MOST_RATE_ERROR for each in rates)
    is_met &= all(abs(each - stall_share) <= MOST_STALL_ERROR for each in shares)
    row = f"{rate:7.1f}{rates[0]:8.1f}{stall_share:8.1%}{shares[0]:8.1%}{shares[1]:10.1%}"
    if finding := next((e for e in diagnosed["diagnosis"]["findings"] if e["proof"]), None):
        fix, promised = folder.apply(finding), finding["proof"]["speedup"]["value"]
        gain = folder.rate("fixed", finding["flag"] or ()) / rate
        is_met &= abs(gain / promised - 1) <= MOST_GAIN_ERROR
        return is_met, f"{row}{promised:10.2f}x{gain:7.2f}x{seconds:6.0f} s  {fix}"
    return is_met and not stack.has_a_proof, f"{row}{'-':>11}{'-':>8}{seconds:6.0f} s  no proof"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], help="stacks, or patterns such as 'hf*'")
    parser.add_argument("--folder", type=Path, help="keep the runs and their output here")
    parser.add_argument("--jobs", type=int, default=1, help="stacks to run at once")
    options = parser.parse_args()
    stacks = [each for each in STACKS if any(fnmatch(each.name, name) for name in options.names)]
    if not stacks:
        parser.error(f"No stack matches. There are: {' '.join(each.name for each in STACKS)}")

    def report(stack):
        try:
            is_met, row = check(stack, parent)
        except RunError as error:
            is_met, row = False, str(error)
        print(f"{'met' if is_met else 'MISSED':8}{stack.name:20}{row}", flush=True)
        return is_met

    print(HEADING, flush=True)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        parent = (options.folder or Path(scratch)).resolve()
        return 0 if all(list(pool.map(report, stacks))) else 1


if __name__ == "__main__":
    sys.exit(main())
