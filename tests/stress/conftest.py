import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

import feedrate
from tests.cli.conftest import Shell

# Plain Python, as a framework takes seconds to import.
SOURCES = """
    import itertools, os, subprocess, sys, time

    def numbers():
        for number in itertools.count():
            time.sleep(0.001)
            yield number

    def third_waits():
        '''The third trial makes a mess, says who it is, and goes on once it is told to.'''
        with open("trials", "a") as log:
            log.write("x")
        if os.path.getsize("trials") == 3:
            subprocess.Popen(["sleep", "600"])
            wait()
        return numbers()

    def wait():
        with open("draft", "w") as file:
            file.write(str(os.getpid()))
        os.rename("draft", "waiting")
        while not os.path.exists("go"):
            time.sleep(0.01)
"""


class StressedShell(Shell):
    @contextlib.contextmanager
    def held(self, *arguments):
        """The command in a group of its own, and the process in it that has called `wait`."""
        with self.start(*arguments, start_new_session=True) as process:
            try:
                file = self.folder / "waiting"
                self.wait_until(lambda: file.exists() or process.poll() is not None)
                assert file.exists(), process.communicate()
                yield process, psutil.Process(int(file.read_text()))
            finally:
                (self.folder / "go").touch()
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    def in_third_trial(self):
        options = ("--steps", 30, "--budget", "100s", "-o", "run.json")
        return self.held("measure", "pipe.py:third_waits", *options)

    def saved(self):
        return feedrate.load(self.folder / "run.json")

    def after(self, prelude, *arguments):
        """Run the command after a line of shell, whose mounts no one else sees."""
        private = ["unshare", "--map-root-user", "--mount"] if "mount" in prelude else []
        if private and subprocess.run([*private, "true"], timeout=60).returncode:
            pytest.skip("needs a private mount namespace")
        command = [*private, "sh", "-c", f'{prelude} && exec "$@"', "sh"]
        command += [sys.executable, "-m", "feedrate", *map(str, arguments)]
        done = subprocess.run(
            command, cwd=self.folder, env=self.env, text=True, capture_output=True, timeout=100
        )
        assert self.leftovers() == []
        return done


@pytest.fixture
def shell(tmp_path):
    with tempfile.TemporaryDirectory() as temporary:
        shell = StressedShell(tmp_path, Path(temporary))
        shell.write("pipe.py", SOURCES)
        yield shell
