"""A copy of feedrate with one more file and one more line, as a contributor would add them."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import feedrate


class Extended:
    def __init__(self, folder):
        self.folder = folder
        self.package = folder / "src" / "feedrate"
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(feedrate.__file__).parent, self.package, ignore=ignored)

    def add_file(self, name, text):
        with (self.package / name).open("x") as file:
            file.write(textwrap.dedent(text))

    def add_line(self, name, after, line):
        """Put `line` below the one line of the file that begins with `after`."""
        assert "\n" not in line
        lines = (self.package / name).read_text().splitlines()
        (index,) = [number for number, each in enumerate(lines) if each.strip().startswith(after)]
        lines.insert(index + 1, line)
        (self.package / name).write_text("\n".join(lines) + "\n")

    def python(self, *arguments):
        return subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, "PYTHONPATH": str(self.package.parent)},
            capture_output=True,
            text=True,
            timeout=200,
        )

    def feedrate(self, *arguments):
        return self.python("-m", "feedrate", *arguments)


@pytest.fixture
def extended(tmp_path):
    return Extended(tmp_path)
