"""A folder with every file that the manual names, in which its commands are run briefly."""

import contextlib
import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from feedrate.agent.timeline.marks import Length
from feedrate.api.generate import generate
from feedrate.cli.app import app
from feedrate.runners.local import LocalRunner
from feedrate.timing.goal import Goal
from tests.docs.blocks import ROOT, words_of
from tests.report.stored import FOLDER

STAND_INS = Path(__file__).with_name("stand_ins.py")
CODE = ("train", "old", "new", "ops", "model", "benches", "old/benches", "new/benches")
# What the manual calls by these names is of another format than its data/train.
ELSEWHERE = {"file:///data/train": "pictures", "data/ ": "data/train "}


class Manual:
    def __init__(self, folder):
        self.folder = folder
        self.budget_seconds = 1.0

    def run(self, command):
        """The exit code and the output. Imports are made once, for those that run here."""
        for named, real in ELSEWHERE.items():
            command = command.replace(named, real)
        words = words_of(command)
        # A job, such as the demo's, needs real streams.
        is_plain = words == shlex.split(command) and "--" not in words and words[1:2] != ["demo"]
        if not (is_plain and words[0] == "feedrate" and words[1].isalpha()):
            return self._in_bash(command)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "argv", words)
            done = CliRunner().invoke(app, words[1:], catch_exceptions=False)
        return done.exit_code, done.output

    def execute(self, code):
        import pandas

        import feedrate

        for named, real in ELSEWHERE.items():
            code = code.replace(named, real)
        names = runpy.run_path(str(STAND_INS)) | {"feedrate": feedrate, "pandas": pandas}
        exec(code, names)

    def _in_bash(self, command):
        command = re.sub(r" --budget \S+", "", command)
        command = command.replace(" diagnose ", f" diagnose --budget {self.budget_seconds} ")
        env = {
            **os.environ,
            "PATH": os.pathsep.join(
                [f"{self.folder}/bin", os.path.dirname(sys.executable), os.environ["PATH"]]
            ),
            "HOME": str(self.folder),
            "GITHUB_STEP_SUMMARY": "summary.md",
        }
        # With a second command, bash stays the first one's parent, where completion looks for it.
        script = f"set -o pipefail; {command}; exit $?"
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(["bash", "-c", script], env=env, text=True, timeout=200, **pipes)
        return done.returncode, done.stdout


def _furnish(folder):
    for name in CODE:
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copy(STAND_INS, folder / f"{name}.py")
    for name in ("train", "tfrecords"):
        generate("sparse-tfrecord", folder / "data" / name, records=2000)
    generate("table-parquet", folder / "data/parquet", records=2000)
    generate("petastorm", folder / "pictures", records=40, image_size=16)
    for name in ("run", "before", "after"):
        shutil.copy(FOLDER / "measure.json", folder / f"{name}.json")
    step = {"ph": "X", "name": "ProfilerStep#1", "ts": 0, "dur": 10, "pid": 1, "tid": 1}
    (folder / "resnet50.pt.trace.json.gz").write_text(json.dumps([step]))
    (folder / "examples").symlink_to(ROOT / "examples")
    # The real torchrun listens on every interface.
    programs = {"next-venv/bin/python": '"$@"', "bin/torchrun": '"$3"'}
    for name, arguments in programs.items():
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_text(f"#!/bin/sh\nexec {shlex.quote(sys.executable)} {arguments}\n")
        (folder / name).chmod(0o755)


class _Kept(LocalRunner):
    """Outlives a command, so that each framework is imported once."""

    def __exit__(self, *_):
        pass


@pytest.fixture(scope="module")
def furnished(tmp_path_factory):
    _furnish(folder := tmp_path_factory.mktemp("manual"))
    manual, runner = Manual(folder), _Kept()

    def one_brief_trial(*_):
        return Goal(60.0, Length(seconds=manual.budget_seconds / 20), most_trials=1)

    with contextlib.ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        stack.callback(LocalRunner.__exit__, runner)
        patch.chdir(folder)
        for module in (
            "timing.experiment",
            "microbench.cores.cores_benchmark",
            "microbench.transfer.transfer_benchmark",
        ):
            patch.setattr(f"feedrate.{module}.LocalRunner", lambda _: runner)
        patch.setattr("feedrate.model.values.budget_seconds", lambda *_: manual.budget_seconds)
        patch.setattr("feedrate.api.measure.Goal", one_brief_trial)
        patch.setattr("feedrate.microbench.runtime.goal", one_brief_trial)
        patch.setattr("feedrate.api.cores.DEFAULT_SIZE", 64)
        patch.setattr("feedrate.compat.petastorm.throughput._SHORTEST_SECONDS", 0.5)
        yield manual


@pytest.fixture
def manual(furnished):
    """What one block writes is gone before the next."""
    before = set(furnished.folder.iterdir())
    yield furnished
    for path in set(furnished.folder.iterdir()) - before:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
