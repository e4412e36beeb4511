"""Run the real command inside a loopback cluster, and see what it leaves there."""

import contextlib
import json
import subprocess
import sys
import time

import psutil

SOURCE = """
import json, os, time

def numbers(rank, world_size, log, hang=False):
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    with open(log, "a") as file:
        said = [rank, world_size, *(int(os.environ[name]) for name in names), __file__]
        print(json.dumps([*said, os.environ.get("OMP_NUM_THREADS")]), file=file)
    print("noise from the source")
    while world_size == 1 and not os.path.exists(log + ".go"):
        time.sleep(0.01)
    # A killed node's processes live on for a moment, in which a short round could end.
    hang = hang or (rank and os.path.exists(log + ".go"))
    while True:
        time.sleep(600 if hang else 0.002)
        yield rank
"""
# With few rounds, a budget can be long enough for the busiest machine and still cost no time.
TWO_ROUNDS = """
import functools, feedrate.api.measure as command
command.Goal = functools.partial(command.Goal, most_trials=2)
"""


class Client:
    def __init__(self, cluster, folder):
        self.cluster, self.folder = cluster, folder
        self.log = folder / "log"
        self.log.touch()
        (folder / "source.py").write_text(SOURCE)
        self.source = ["source.py:numbers", "--arg", f"log={self.log}"]

    @contextlib.contextmanager
    def started(self, *command):
        with subprocess.Popen(
            self.cluster.inside(*command),
            cwd=self.folder,
            env=self.cluster.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def command(self, *arguments):
        main = f"{TWO_ROUNDS}from feedrate.cli.main import main; main()"
        measure = [sys.executable, "-c", main, "measure", "--json"]
        return [*measure, "--cluster", self.cluster.address, *arguments]

    def finish(self, process, code=0):
        output, errors = process.communicate(timeout=200)
        assert process.returncode == code, errors
        wait_until(lambda: not self.leftovers())
        return json.loads(output) if output else errors

    def run(self, *command, code=0):
        with self.started(*command) as process:
            return self.finish(process, code)

    def measure(self, *arguments, code=0):
        return self.run(*self.command(*arguments), code=code)

    def said(self):
        return [json.loads(line) for line in self.log.read_text().splitlines()]

    def leftovers(self):
        found = []
        for process in self.cluster.processes():
            with contextlib.suppress(psutil.Error):
                words = " ".join(process.cmdline())
                found += [words] if "feedrate.runners" in words or "FeedrateActor" in words else []
        return found

    def privately(self, *command):
        """The command, with the folder's files copied to `private`, which no node can see."""
        (self.folder / "private").mkdir()
        script = 'mount -t tmpfs none private && cp -r *[!e] private && cd private && exec "$@"'
        return ["unshare", "--mount", "sh", "-c", script, "sh", *command]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "waited for two minutes"
        time.sleep(0.05)
