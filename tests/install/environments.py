"""Clean environments outside the checkout, made with uv."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
LIMIT_SECONDS = 1800
# Nothing of the checkout or of CI may reach in, and nothing is compiled twice.
_LEFT_OUT = ("CI", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "VIRTUAL_ENV")


def output_of(*command, code=0, env=None, **options):
    own = {name: value for name, value in os.environ.items() if name not in _LEFT_OUT}
    done = subprocess.run(
        list(map(str, command)),
        env=own | {"UV_PYTHON_DOWNLOADS": "never"} if env is None else env,
        capture_output=True,
        text=True,
        timeout=LIMIT_SECONDS,
        **options,
    )
    assert done.returncode == code, done.stdout[-8000:] + done.stderr
    return done


def uv(*words):
    return output_of(shutil.which("uv") or Path(sys.executable).with_name("uv"), *words)


class Environment:
    def __init__(self, folder, python=sys.executable):
        self.folder = folder
        self.python = folder / "venv/bin/python"
        uv("venv", "--no-project", "--python", python, folder / "venv")

    def install(self, *words):
        uv("pip", "install", "--python", self.python, *words)
        return self

    def pip_install(self, *words):
        """Unlike uv, pip can be set up to find a CPU build of PyTorch."""
        output_of(
            sys.executable, "-m", "pip", "--python", self.python, "install", "--no-compile", *words
        )
        return self

    def write(self, name, text):
        (self.folder / name).write_text(textwrap.dedent(text))

    def feedrate(self, *words, **options):
        done = output_of(self.python.with_name("feedrate"), *words, cwd=self.folder, **options)
        assert "Traceback" not in done.stderr
        return done

    def rated(self, *words, **options):
        """The run of a command in which no case failed, and some case has a rate."""
        run = json.loads(self.feedrate(*words, "--json", **options).stdout)
        assert any(result["rate"] for result in run["results"]), run["results"]
        return run
