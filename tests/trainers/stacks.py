"""What the tests of each library share: running a script under feedrate, and checking records."""

import json
import shutil
import subprocess
from pathlib import Path

from feedrate.agent.case import Case
from feedrate.agent.loaders import pipeline
from feedrate.agent.trial.sources import LiveSource
from feedrate.diagnosis.fixes import Change
from feedrate.diagnosis.record_check import RecordCheck
from feedrate.diagnosis.trials import Trials
from feedrate.runners.inline import InlineRunner
from feedrate.timing.observer import Observer

SCRIPTS = Path(__file__).parents[2] / "benchmarks/trainers/scripts"
# A proof ends when it is narrow enough, which on a busy machine may be only with the budget.
BUDGET = "--budget=90s"

# A job that goes on until its report is saved, and is then run alone for as many epochs.
HARNESS = """
import json, multiprocessing, os, sys, time

ALONE = len(sys.argv) > 1
# Python 3.14 would have each worker import PyTorch, which is slow on a busy machine.
multiprocessing.set_start_method("fork", force=True)

def pause(seconds):
    time.sleep(0 if ALONE else seconds)

def epochs(log):
    number = 0
    while number < int(sys.argv[1]) if ALONE else not os.path.exists("run.json"):
        yield number
        number += 1
    with open("alone.json" if ALONE else "diagnosed.json", "w") as file:
        json.dump({"epochs": number, "log": log}, file)
"""


def saved(shell, name="run.json"):
    return json.loads((shell.folder / name).read_text())


def watched(shell, *command, steps=12):
    done = shell.run(
        "watch", "--steps", steps, "--stop", "-o", "run.json", "--", shell.python, *command
    )
    assert done.returncode == 0, done.stderr
    return saved(shell)


def records_per_item(result):
    return round(result["rate"]["value"] / result["items_per_second"], 3)


def proven(run):
    finding = next((each for each in run["diagnosis"]["findings"] if each["proof"]), None)
    assert finding, run["diagnosis"]
    assert finding["proof"]["measured_in"] == "training"
    return finding


def with_scripts(shell):
    """The benchmark's, which mostly sleep."""
    shutil.copytree(SCRIPTS, shell.folder, dirs_exist_ok=True)
    return shell


def diagnosed(shell, *command):
    """The proven finding. Its patch, if it has one, has been applied."""
    options = ("--stop", BUDGET, "--patch", "fix.diff")
    done = shell.run("diagnose", *options, "-o", "run.json", "--", shell.python, *command)
    assert done.returncode == 0, done.stderr
    finding = proven(saved(shell))
    if not finding["flag"]:
        subprocess.run(["git", "apply", "fix.diff"], cwd=shell.folder, check=True)
    return finding


def diagnosed_unharmed(shell, script):
    """The run of a script that uses the harness, whose log is the same without feedrate."""
    shell.write("harness.py", HARNESS)
    shell.write("train.py", script)
    done = shell.run("diagnose", BUDGET, "-o", "run.json", "--", shell.python, "train.py")
    assert done.returncode == 0, done.stderr
    seen = saved(shell, "diagnosed.json")
    command = [shell.python, "train.py", str(seen["epochs"])]
    subprocess.run(command, cwd=shell.folder, check=True, timeout=120, capture_output=True)
    assert seen == saved(shell, "alone.json")
    return saved(shell)


def judged(source, epoch_seconds=0.0, kind="processes", **settings):
    """With no time, four items of an epoch are compared."""
    runner = InlineRunner(lambda case: pipeline.build(source, {}, case))
    trials = Trials(Case("x", LiveSource(None)), 600.0, runner, Observer())
    check = RecordCheck(trials, None, False)
    check._epoch_seconds = epoch_seconds
    return check.judge(Change(settings, kinds=frozenset([kind])))
