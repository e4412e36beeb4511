"""Run a case's command, by itself or under `feedrate diagnose`, and read what it leaves."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
import zlib

import psutil
from cases import SCRIPTS
from scripts.stopwatch import Log

FEEDRATE = [sys.executable, "-m", "feedrate"]
ENV = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "TF_CPP_MIN_LOG_LEVEL": "2"}
HANG_SECONDS = 600
POLL_SECONDS = 0.2
TIMED_SECONDS = 4
# The cores' speed swings, and tf.data takes up to two seconds to close one epoch in three.
COMPUTING_SECONDS = 15


class RunError(Exception):
    pass


class Command:
    """One run, in a folder of its own. Its processes do not outlast the `with` block."""

    def __init__(self, case, folder, label, options=(), diagnose=None, seconds=HANG_SECONDS):
        self.home = folder / case.name / label
        shutil.rmtree(self.home, ignore_errors=True)
        self.home.mkdir(parents=True)
        words = [*case.command(folder), *options, f"--seconds={seconds}"]
        words += ["--ticks=ticks.txt", "--until=end"]
        if diagnose is not None:
            words = [*FEEDRATE, "diagnose", *diagnose, "-v", "-o", "run.json", "--", *words]
        with open(self.home / "output.txt", "w") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            self.process = psutil.Popen([*case.prefix, *words], cwd=self.home, env=ENV, **streams)
        self.deadline = time.monotonic() + HANG_SECONDS

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if self.process.poll() is None:
            for process in [self.process, *self.process.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            self.process.wait()

    def error(self, what):
        last_lines = (self.home / "output.txt").read_text().splitlines()[-8:]
        return RunError("\n        | ".join([f"{self.home.name}: {what}", *last_lines]))

    def wait_until(self, condition, what):
        while True:
            code = self.process.poll()
            if condition():
                return
            if code is not None:
                raise self.error(f"exit code {code} before {what}")
            if time.monotonic() > self.deadline:
                raise self.error(f"{HANG_SECONDS} s passed before {what}")
            time.sleep(POLL_SECONDS)

    def run_until(self, moment):
        self.wait_until(lambda: time.monotonic() >= moment, "it was timed")

    def wait_for_report(self):
        """When it came, on the stopwatch's clock."""
        self.wait_until(self.has_reported, "a report")
        return time.monotonic()

    def has_reported(self):
        return (self.home / "run.json").exists()

    def wait(self):
        self.wait_until(lambda: self.process.poll() is not None, "its end")
        if self.process.returncode:
            raise self.error(f"exit code {self.process.returncode}")

    def end(self):
        """The script ends by itself, as if its training were done."""
        (self.home / "end").touch()
        self.wait()

    def log(self):
        path = self.home / "ticks.txt"
        if not path.exists() or not (log := Log.read(path)).ticks:
            raise self.error("the script made no step")
        return log

    def diagnosis(self):
        diagnosis = json.loads((self.home / "run.json").read_text())["diagnosis"]
        if diagnosis is None:
            raise self.error("the run has no diagnosis")
        return diagnosis


def generate(kind, folder):
    if not (folder / kind).exists():
        subprocess.run(
            [*FEEDRATE, "generate", kind, folder / kind], check=True, capture_output=True
        )


def separate_run(case, folder, label, options=(), reuse=False):
    """The seconds between two ticks of the script, with no feedrate around it."""
    sources = [path.read_text() for path in sorted(SCRIPTS.glob("*.py"))]
    key = zlib.crc32(json.dumps([case.script, options, sources]).encode())
    kept = folder / case.name / f"{label}.{key:08x}.seconds"
    if not (reuse and kept.exists()):
        seconds = COMPUTING_SECONDS if case.computes else TIMED_SECONDS
        with Command(case, folder, label, options, seconds=seconds) as command:
            command.wait()
        kept.write_text(str(command.log().steady_tick_seconds()))
    return float(kept.read_text())
