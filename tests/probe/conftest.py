import functools
from pathlib import Path

import pytest

from feedrate.executors.local import LocalExecutor
from feedrate.model.case import Case, NamedSource
from feedrate.model.tasks import ProfileTask

FOLDER = Path(__file__).resolve().parent


@pytest.fixture(scope="session")
def profile_of():
    """Profiles `file.py:name` in a trial, once."""
    with LocalExecutor() as executor:

        @functools.cache
        def profile(source, seconds=0.8, step_seconds=None, activity=False):
            file, name = source.split(":")
            named = NamedSource(str(FOLDER / file), name, is_file=True)
            task = ProfileTask(seconds, activity)
            with executor.start(
                Case(name, named, step_seconds=step_seconds, task=task), 200
            ) as trial:
                return trial.answer().profile

        yield profile


@pytest.fixture(scope="session")
def line():
    """The `path:line` that ends in a comment."""

    def find(file, comment):
        lines = enumerate((FOLDER / file).read_text().splitlines(), 1)
        (number,) = (number for number, text in lines if text.endswith(f"  # {comment}"))
        return f"{FOLDER / file}:{number}"

    return find
