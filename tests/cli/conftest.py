import json
import os
import subprocess
import sys
import tempfile
import textwrap
import time
import uuid
from pathlib import Path

import psutil
import pytest


class Shell:
    """Runs the real command in an empty folder, with a temporary folder of its own."""

    python = sys.executable
    # The frameworks' own: PyTorch never removes its folder, nor a killed TensorFlow its code.
    theirs = ("torchinductor_", "__autograph_generated_file")

    def __init__(self, folder, temporary):
        self.folder, self.temporary = folder / "work", temporary
        self.folder.mkdir()
        self.mark = uuid.uuid4().hex
        self.env = {**os.environ, "TMPDIR": str(self.temporary), "FEEDRATE_TEST_MARK": self.mark}

    def write(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(textwrap.dedent(text))

    def start(self, *arguments, **options):
        command = [sys.executable, "-m", "feedrate", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        return subprocess.Popen(command, cwd=self.folder, env=self.env, text=True, **pipes)

    def run(self, *arguments):
        with self.start(*arguments) as process:
            try:
                output = process.communicate(timeout=200)
            finally:
                process.kill()
        assert self.leftovers() == []
        return subprocess.CompletedProcess(process.args, process.returncode, *output)

    def json(self, *arguments, code=0):
        done = self.run(*arguments, "--json")
        assert done.returncode == code, done.stderr
        return json.loads(done.stdout)

    def result(self, *arguments, code=0):
        (result,) = self.json("measure", *arguments, code=code)["results"]
        return result

    def leftovers(self):
        """The processes and temporary files that a command has left."""
        processes = [
            process.info["cmdline"]
            for process in psutil.process_iter(["environ", "cmdline"])
            if (process.info["environ"] or {}).get("FEEDRATE_TEST_MARK") == self.mark
        ]
        files = [each for each in self.temporary.iterdir() if not each.name.startswith(self.theirs)]
        return processes + files

    def wait_until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, "waited for a minute"
            time.sleep(0.02)


@pytest.fixture
def shell(tmp_path):
    # Not below tmp_path, which is so long that feedrate would look for a shorter place.
    with tempfile.TemporaryDirectory() as temporary:
        yield Shell(tmp_path, Path(temporary))
