"""Follow each story in examples/, and check the promised gain against real training."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, geometric_mean

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"
PETASTORM_PYTHON = ROOT / ".venv-petastorm/bin/python"
MOST_ERROR = 0.2
HANG_SECONDS = 400


@dataclass(frozen=True)
class Promise:
    speedup: dict
    # The training command, and the words that apply the fix.
    before: list
    fix: list


class UnprovenError(Exception):
    pass


def output_of(*words):
    done = subprocess.run(
        list(map(str, words)), capture_output=True, text=True, timeout=HANG_SECONDS
    )
    if done.returncode:
        sys.exit(f"{' '.join(map(str, words))} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def feedrate(*words, python=sys.executable):
    return output_of(python, "-m", "feedrate", *words)


def diagnosed(train, run_file):
    feedrate("diagnose", "--stop", "-o", run_file, "--", *train)
    findings = json.loads(run_file.read_text())["diagnosis"]["findings"]
    for finding in findings:
        if finding["proof"]:
            fix = ["--settings", json.dumps(finding["settings"])]
            return Promise(finding["proof"]["speedup"], train, fix)
    raise UnprovenError(f"no fix was proven for {[each['cause'] for each in findings]}")


def image_classifier(data, run_file):
    if not data.exists():
        output_of(sys.executable, EXAMPLES / "image_classifier/make_data.py", data)
    return diagnosed([sys.executable, EXAMPLES / "image_classifier/train.py", data], run_file)


def sparse_keras(data, run_file):
    if not data.exists():
        feedrate("generate", "sparse-tfrecord", data)
    return diagnosed([sys.executable, EXAMPLES / "sparse_keras/train.py", data], run_file)


def petastorm_table(data, run_file):
    if not data.exists():
        feedrate("generate", "petastorm", data, "--rows", "scalars", "--records", 60_000)
    script = EXAMPLES / "petastorm_table/train.py"
    sides = [f"{script}:with_petastorm", f"{script}:with_feedrate", "--arg", f"folder={data}"]
    feedrate("compare", *sides, "--step", f"{script}:step", "-o", run_file, python=PETASTORM_PYTHON)
    (comparison,) = json.loads(run_file.read_text())["comparisons"]
    if comparison["verdict"] != "faster":
        raise UnprovenError(f"the verdict is {comparison['verdict']}")
    return Promise(
        comparison["speedup"], [PETASTORM_PYTHON, script, data], ["--reader", "feedrate"]
    )


STORIES = {story.__name__: story for story in (image_classifier, sparse_keras, petastorm_table)}


def epoch_seconds(train):
    """By the script's own clock. The first epoch also compiles the model, which no loader helps."""
    output = output_of(*train, "--epochs", 3)
    return fmean(map(float, re.findall(r"^epoch .* ([\d.]+) s$", output, re.M)[1:]))


def train_in_turn(promise, rounds):
    sides = [(promise.before, []), ([*promise.before, *promise.fix], [])]
    for number in range(rounds):
        for train, seconds in sides[:: -1 if number % 2 else 1]:
            seconds.append(epoch_seconds(train))
    return [geometric_mean(seconds) for _, seconds in sides]


def check(name, folder, rounds):
    try:
        promise = STORIES[name](folder / name, folder / f"{name}.json")
    except UnprovenError as error:
        print(f"MISSED  {name}: {error}")
        return False
    before, after = train_in_turn(promise, rounds)
    value, low, high = (promise.speedup[key] for key in ("value", "low", "high"))
    error = before / after / value - 1
    is_met = abs(error) <= MOST_ERROR
    print(f"{'met' if is_met else 'MISSED':8}{name}, with {' '.join(promise.fix)}")
    print(f"        promised {value:.2f}x ({low:.2f}-{high:.2f})")
    print(f"        trained  {before / after:.2f}x ({error:+.0%}): {before:.2f} s to {after:.2f} s")
    return is_met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of: {' '.join(STORIES)}")
    parser.add_argument("--rounds", type=int, default=3, help="times to train with and without")
    parser.add_argument("--folder", type=Path, help="keep the data and the runs here")
    options = parser.parse_args()
    if unknown := set(options.names) - set(STORIES):
        parser.error(f"There is no story {unknown.pop()}.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        met = [check(name, folder, options.rounds) for name in options.names or STORIES]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
